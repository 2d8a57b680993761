package outbox

import "context"

const (
	// maxChunk bounds one read of a lane, and so how long other lanes wait.
	maxChunk = 256 << 10
	// maxCleanups bounds the commits that one fill makes while the link waits.
	maxCleanups = 4
)

// reader fills windows from the store. On its way it removes what must not be
// sent, and protects what a policy could otherwise drop while the link has it.
type reader struct {
	storage *storage
	control *control
	retry   *window // that of the retry lane
	entries []entry // a buffer that each read uses again
}

// chunk is the result of one read.
type chunk struct {
	window          *window
	items           []item
	end             cursor
	more            bool         // the limit cut the read short
	unsendable      []unsendable // must be removed before any of the items is sent
	needsProtection bool         // a policy could drop one of the items
}

// unsendable is something pending that the relay removes and does not send.
// Unless it is expired, lost or damaged, it has to wait for a dead letter.
type unsendable struct {
	entry   entry
	expired bool
	lost    uint64 // how many records are absent, from entry.seq on
}

// fill reads about limit bytes of messages into the window's queue. If it finds
// none, more says whether to try again at once.
func (r *reader) fill(ctx context.Context, w *window, limit int, hasStream func(*item) bool) (more bool, err error) {
	for range maxCleanups {
		var c chunk
		err := r.storage.view(ctx, func(t *txn) error {
			lt, err := t.storedLane(w.lane)
			if err == nil {
				c, err = r.read(t, lt, w, limit)
			}
			return err
		})
		size := limit
		switch {
		case err != nil:
			return false, err
		case len(c.unsendable) > 0:
			size = maxChunk // One unsendable record is usually followed by more.
		case c.needsProtection && !hasStream(&c.items[0]):
			return false, nil // Protection is for good, so none is given to what has nowhere to go.
		}
		if len(c.unsendable) > 0 || c.needsProtection {
			// The lane may have changed since the snapshot, so it is read again.
			err := r.storage.update(ctx, inLane(w.lane.number, func(t *txn, lt *laneTxn) (err error) {
				if c, err = r.read(t, lt, w, size); err != nil {
					return err
				}
				return c.commit(t, lt)
			}))
			if err != nil {
				return false, err
			}
		}
		if len(c.unsendable) == 0 {
			w.load(c.items, c.end)
			return c.more, nil
		}
		r.control.announce()
	}
	return true, nil
}

// read returns what follows the window, without changing the store.
func (r *reader) read(t *txn, lt *laneTxn, w *window, limit int) (chunk, error) {
	c := chunk{window: w, end: w.read}
	r.entries = r.entries[:0]
	defer func() { clear(r.entries) }()
	var step step
	for stored, err := range lt.log.Scan(w.read.seq + 1) {
		if err != nil {
			return c, err
		}
		if limit <= 0 || !step.take(stored.Value) {
			c.more = true
			break
		}
		r.entries = append(r.entries, decodeEntry(stored))
		if e := &r.entries[len(r.entries)-1]; e.whole() && !e.expired(t.now) {
			limit -= wireSize(t.cfg, e)
		}
	}

	c.items = make([]item, 0, len(r.entries))
	for i := range r.entries {
		e := &r.entries[i]
		// An earlier message of the key may still be waiting in the retry lane.
		if e.msg.Key != "" && lt.state.retrying > r.retry.handed.seq {
			c.more = false
			return c, nil
		}
		if err := c.passHole(lt, e.seq-1); err != nil {
			return c, err
		}
		if err := c.add(t, lt, e); err != nil {
			return c, err
		}
	}
	if c.more {
		return c, nil
	}
	return c, c.passHole(lt, lt.state.last)
}

// wireSize estimates what a message takes on the link.
func wireSize(cfg *Config, e *entry) int { return int(e.cost) + len(cfg.Prefix) + 40 + timeLineSize }

// passHole moves the chunk's end over absent records, up to the sequence through.
func (c *chunk) passHole(lt *laneTxn, through uint64) error {
	s, first := &lt.state, c.end.seq+1
	if through < first {
		return nil
	}
	// The counts say how many records were removed on purpose. Any more that
	// are absent were lost to damage.
	accounted := less(less(s.last, s.sent), s.pending)
	passed := less(c.end.seq-s.sent, c.end.messages)
	c.end.seq = through
	if lost := less(through-first+1, less(accounted, passed)); lost > 0 {
		c.unsendable = append(c.unsendable, unsendable{entry: entry{seq: through - lost + 1}, lost: lost})
		c.end.messages += lost
		return nil
	}
	list, err := lt.series()
	c.end.untold = list.withHole(c.end.untold, first, through)
	return err
}

func (c *chunk) add(t *txn, lt *laneTxn, e *entry) (err error) {
	c.end.seq = e.seq
	if e.stub {
		return nil
	}
	c.end.messages++
	var earlierDead uint64
	if lt.state.dead > 0 || lt.lane.holdsCopies() {
		if earlierDead, err = deadBefore(t, e); err != nil {
			return err
		}
	}
	droppable := e.seq >= lt.state.firstDroppable() && !lt.lane.holdsCopies()
	if expired := droppable && e.expired(t.now); expired || !e.whole() || earlierDead != 0 {
		c.unsendable = append(c.unsendable, unsendable{entry: *e, expired: expired})
		return nil
	}
	c.needsProtection = c.needsProtection || droppable && (e.msg.TTL > 0 || e.msg.KeepLatest || lt.lane.cfg.DropOldest)
	it := item{window: c.window, msg: e.msg, id: e.id, replay: e.replay, stamp: e.stamp, deadline: e.deadline(), size: wireSize(t.cfg, e), untold: c.end.untold}
	it.slot = e.slot()
	it.birth = t.lives.birthOf(t.cfg, e, e.seq < lt.lane.unseen || lt.lane.holdsCopies())
	if t.cfg.Readdress != nil {
		it.msg.Subject = t.cfg.Readdress(e.id.String(), e.msg.Subject)
	}
	c.end.untold = nil
	it.after = c.end
	c.items = append(c.items, it)
	return nil
}

// commit removes what is unsendable or, if nothing is, protects the items.
func (c *chunk) commit(t *txn, lt *laneTxn) (err error) {
	for _, u := range c.unsendable {
		switch {
		case u.lost > 0:
			err = writeOff(t, lt, u.entry.seq, min(u.lost, stepRecords))
		case u.expired:
			err = lt.drop(&u.entry, &lt.state.dropped.Expired)
		case !u.entry.whole():
			err = park(t, lt, u.entry, causeDamaged)
		default:
			err = parkBehind(t, lt, u.entry)
		}
		if err != nil {
			return err
		}
	}
	if len(c.unsendable) > 0 {
		return nil
	}
	for _, it := range c.items {
		lt.state.protected = max(lt.state.protected, it.after.seq)
		if err := lt.unindexLatest(it.slot, it.after.seq); err != nil {
			return err
		}
	}
	return nil
}

// writeOff reports records that are absent with no drop to account for them.
// Stubs replace them, so that no receiver is told that they were dropped.
func writeOff(t *txn, lt *laneTxn, first, count uint64) error {
	for seq := first; seq < first+count; seq++ {
		if err := lt.log.Put(seq, stub); err != nil {
			return err
		}
		lt.state.bytes += cost(stub)
	}
	lt.state.pending = less(lt.state.pending, count)
	list, err := lt.series()
	if err != nil {
		return err
	}
	return noteGap(t, Gap{
		Lane: lt.lane.cfg.Name, First: list.id(first).String(), Last: list.id(first + count - 1).String(), Count: count,
		Cause: "the store was damaged before they were sent",
	})
}
