package inbox

import (
	"slices"
	"time"

	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/store"
)

// counters is the one record that sums up a route. Each transaction that changes
// the route writes it.
type counters struct {
	// lastBoot and lastClock are the boot and the running time of the last write.
	lastBoot  uint64
	lastClock time.Duration

	log         logCounters
	memory      memoryCounters
	repeatBytes uint64
	totals      totals

	accounts accountCounters
	turns    turnCounters
	// holds counts the senders that are held back, under all prefixes.
	holds uint64

	// rewinds tells a reader that its checkpoint was replaced.
	rewinds uint64
	// watched and suspects find a message that kills the process; see crash.go.
	watched  bool
	suspects uint64
	// behind is true for an inherited route until catchUp is done.
	behind bool
}

// totals count what has happened in a route's life, as [RouteStatus] describes.
type totals struct {
	done, duplicates, expired, evicted, damaged, removed, withoutField uint64
	missingField                                                       string
}

// bytes is what the route holds of the quota.
func (c *counters) bytes() uint64 { return c.log.bytes + c.repeatBytes + c.memory.bytes }

// numbers lists the plain numbers in their stored order.
func (c *counters) numbers() [16 + phases]*uint64 {
	log, mem, sum := &c.log, &c.memory, &c.totals
	return [...]*uint64{
		&c.lastBoot, &log.cursor, &log.end, &sum.done, &sum.duplicates, &sum.expired, &sum.damaged, &sum.removed,
		&log.bytes, &mem.bytes, &mem.eventBytes, &mem.ranges, &mem.latest.seq, &mem.horizon.seq, &c.rewinds, &c.suspects,
		&log.in[fresh], &log.in[due], &log.in[untimed], &log.in[waiting], &log.in[leased], &log.in[handed], &log.in[dead],
	}
}

// shareNumbers lists the numbers that share a route among senders, in their stored order.
func (c *counters) shareNumbers() []*uint64 {
	resident := c.accounts.resident.numbers()
	as, ts := &c.accounts, &c.turns
	return append(resident[:], &as.from, &as.bytes, &as.expired, &ts.past, &ts.used, &ts.next, &ts.crowdEnd, &c.holds)
}

func (c *counters) encode() []byte {
	w := make(record.Writer, 0, 160)
	for _, n := range c.numbers() {
		w.Uint(*n)
	}
	w.Int(int64(c.lastClock))
	w.Int(c.memory.latest.time)
	w.Int(c.memory.horizon.time)
	w.Bool(c.memory.forgetting)
	w.Bool(c.watched)
	w.Uint(c.totals.evicted)
	w.Uint(c.totals.withoutField)
	w.Text(c.totals.missingField)
	w.Uint(c.repeatBytes)
	w.Bool(c.memory.inherited)
	w.Bool(c.behind)
	w.Int(int64(c.memory.inheritedAt))
	w.Bool(c.accounts.bySender)
	w.Text(c.accounts.sender)
	for _, n := range c.shareNumbers() {
		w.Uint(*n)
	}
	return w
}

func (c *counters) decode(value []byte) error {
	r := record.Read(value)
	for _, n := range c.numbers() {
		*n = r.Uint()
	}
	c.lastClock, c.memory.latest.time, c.memory.horizon.time = time.Duration(r.Int()), r.Int(), r.Int()
	c.memory.forgetting, c.watched = r.Bool(), r.Bool()
	c.accounts.from = c.log.end // Earlier releases kept no accounts.
	if !r.More() {
		c.inherit()
		return r.Err()
	}
	c.totals.evicted, c.totals.withoutField, c.totals.missingField = r.Uint(), r.Uint(), r.Text()
	c.repeatBytes, c.memory.inherited, c.behind, c.memory.inheritedAt = r.Uint(), r.Bool(), r.Bool(), time.Duration(r.Int())
	if r.More() {
		c.accounts.bySender, c.accounts.sender = r.Bool(), r.Text()
		for _, n := range c.shareNumbers() {
			*n = r.Uint()
		}
	}
	return r.Err()
}

// inherit treats all that the route holds as written by an earlier release.
func (c *counters) inherit() {
	c.memory.inherited, c.behind, c.memory.inheritedAt = c.bytes() > 0, c.log.stored() > 0, c.lastClock
}

// counterStore loads and saves a route's counters in one transaction.
type counterStore struct {
	route *route
	data  store.Data
	keys  *keyspace
	log   *messageLog
	// now is what the transaction's parts change, and saved is what the store has.
	now   *counters
	saved counters
	// shared is true if the code that callOut runs may change the route.
	shared bool
}

func (s *counterStore) load() {
	value, found, damaged := s.keys.get(s.keys.key(tagCounters, s.route.cfg.Name))
	*s.now = counters{log: logCounters{cursor: 1, end: 1}}
	if !found {
		damaged = s.keys.has(s.keys.key(tagName, s.route.cfg.Name))
	} else if !damaged {
		damaged = s.now.decode(value) != nil
	}
	s.saved = *s.now
	if damaged {
		s.recount()
	}
}

// save writes the counters if anything changed, and has the commit wake those
// whom the change concerns.
func (s *counterStore) save() error {
	now, r := s.now, s.route
	if s.keys.err != nil || !s.keys.wrote && *now == s.saved {
		return s.keys.err
	}
	if s.saved.lastBoot == 0 {
		s.putName()
	}
	s.log.accounts.flush()
	now.lastBoot, now.lastClock = r.env.boot, r.now()
	s.keys.put(s.keys.key(tagCounters, r.cfg.Name), now.encode())
	if s.log.newWork {
		s.data.Notify(r.work)
	}
	if r.mode == claimed && now.log.mayHaveFollowers() {
		s.data.Notify(r.claims)
	}
	if now.log.backlog() < s.saved.log.backlog() || now.bytes() < s.saved.bytes() || now.totals.expired > s.saved.totals.expired {
		s.data.Notify(r.env.freed)
	}
	s.saved = *now
	return s.keys.err
}

func (s *counterStore) putName() { s.keys.put(s.keys.key(tagName, s.route.cfg.Name), nil) }

// callOut runs code that is not the inbox's. That code may change this very
// route in the same transaction, by enqueuing for it if it is local, or by
// settling one of its leases. The counters then have to pass through the store.
func (s *counterStore) callOut(fn func() error) error {
	s.log.flush()
	s.shared = s.route.cfg.Local || s.now.log.in[leased]+s.now.log.in[handed] > 0
	if s.shared {
		s.keys.check(s.save())
	}
	if s.keys.err != nil {
		return s.keys.err
	}
	s.route.callsOut.Add(1)
	defer s.route.callsOut.Add(-1)
	err := fn()
	if s.shared && err == nil {
		s.load()
	}
	return err
}

// callBack runs fn, which changes the route, for the code that callOut runs.
func (s *counterStore) callBack(fn func()) error {
	if !s.shared {
		fn()
		return s.keys.err
	}
	s.load()
	fn()
	return s.save()
}

// recount rebuilds damaged counters from the route's other records. The totals
// start again, and the route no longer vouches for its memory of the past.
func (s *counterStore) recount() {
	c := s.now
	*c = counters{log: logCounters{cursor: 1, end: 1}, totals: totals{damaged: 1}}
	leftLine := s.log.leftLine()
	for e, err := range s.log.records.Scan(1) {
		if err != nil {
			s.keys.check(err)
			return
		}
		if c.log.end == 1 {
			c.log.cursor = e.Seq
		}
		c.log.end = e.Seq + 1
		c.log.bytes += messageCost(e.Value)
		if it, err := decodeItem(e.Seq, e.Value); err == nil && !e.Damaged && it.phase != fresh {
			if _, byTurn := slices.BinarySearch(leftLine, e.Seq); !byTurn {
				c.log.cursor = e.Seq + 1
			}
			c.log.in[it.phase]++
			c.lastBoot = max(c.lastBoot, it.boot)
		}
	}
	c.log.in[fresh] = c.log.countFresh(leftLine)
	c.holds = s.keys.count(tagHold)
	s.keys.each(tagMemory, func(e store.Entry) {
		if len(e.Key) > keyHead {
			c.memory.charge(string(e.Key[keyHead:]))
		}
		if rec := decodeGuardRecord(e.Value, e.Damaged); !rec.damaged {
			c.memory.latest, c.lastClock = c.memory.latest.max(rec.pos), max(c.lastClock, rec.touched)
			if seq := highestSeq(e.Key, rec); seq >= c.log.end && c.log.in[fresh] == 0 {
				c.log.cursor, c.log.end = seq+1, seq+1 // No new message may get a Seq that a record names.
			}
		}
	})
	s.keys.each(tagRepeat, func(e store.Entry) { c.repeatBytes += messageCost(e.Value) })
	c.memory.horizon = c.memory.latest
	c.accounts.from = c.log.end
	c.inherit() // There is no telling which release wrote the records.
}
