package inbox

import (
	"fmt"

	"github.com/edgepost/edgepost/store"
)

// quota keeps one route within its share of Config.Quota. Half of the quota is
// reserved in equal parts, so that a stuck route cannot stop the rest.
type quota struct {
	t      *txn
	routes *registry
	// share is the quota less what the other routes hold or have reserved, and
	// atBest is what the share would be if they held no messages.
	share, atBest, reserved uint64
	// withheld is what has been taken off the share, since it must stay free.
	withheld uint64
}

func (q *quota) withhold(bytes uint64) {
	q.withheld += bytes
	subtract(&q.share, bytes)
}

// measureQuota works out a route's share from the other routes' stored counters.
func measureQuota(t *txn, routes *registry) quota {
	all, total := routes.all(), uint64(t.route.env.cfg.Quota)
	var active uint64
	for _, r := range all {
		if r.mode != unregistered {
			active++
		}
	}
	q := quota{t: t, routes: routes, share: total, atBest: total, reserved: total / 2 / max(active, 1)}
	for _, r := range all {
		if r.number == t.route.number {
			continue
		}
		var other counters
		value, _, _ := t.keys.get(keyspace{route: r.number}.key(tagCounters, r.cfg.Name))
		if other.decode(value) != nil {
			other = counters{}
		}
		subtract(&q.share, max(other.bytes(), q.reservedFor(r)))
		subtract(&q.atBest, max(other.memory.bytes, q.reservedFor(r)))
	}
	return q
}

func (q *quota) reservedFor(r *route) uint64 {
	if r.mode == unregistered {
		return 0
	}
	return q.reserved
}

// large reports whether a message's own size can be why it does not fit. A small
// one waits, however little is left of the share.
func (q *quota) large(need uint64) bool { return need > q.reserved/2 }

// roomFor returns the bytes that a message needs with its guard records.
func roomFor(value []byte) uint64 {
	const records = 600 // This is the most that an event ID and a range can cost.
	return messageCost(value) + records
}

// tooLarge returns an error for a message that no waiting will make room for.
func (q *quota) tooLarge(value []byte) error {
	r, mem, need, most := q.t.route, &q.t.counts.memory, roomFor(value), q.atBest
	subtract(&most, mem.bytes-min(mem.eventBytes, mem.bytes))
	if value == nil || need <= most || !q.large(need) {
		return nil
	}
	return fmt.Errorf("the message is %w: it needs %d bytes, and route %s can have at most %d of the inbox's quota of %d; raise the quota",
		store.ErrTooLarge, need, r.cfg.Name, most, r.env.cfg.Quota)
}

// makeRoom fails unless a message and its guard records fit into the share.
// Expired dead letters give way first. Then event IDs that take up over half of
// the share are forgotten early, the oldest first: the route's status shows how
// far back it remembers, whereas a route full of nothing but memory would stand
// still for weeks.
func (q *quota) makeRoom(value []byte) error {
	t, mem, need := q.t, &q.t.counts.memory, roomFor(value)
	for t.counts.bytes()+need > q.share {
		switch now := t.route.now(); {
		case evictExpired(t):
		case q.evictOthersExpired():
			withheld := q.withheld
			*q = measureQuota(t, q.routes)
			q.withhold(withheld)
		case (mem.eventBytes > q.share/2 || q.onlyEventsInTheWay(need)) && t.memory.prune(kindEvent, now, 16):
		case mem.ranges*recordCost(kindRange) > q.share/4 && t.memory.prune(kindRange, now, 16):
		default:
			return fmt.Errorf("the inbox is %w: route %s holds %d bytes, needs %d more and may have %d of the quota of %d; %s",
				store.ErrFull, t.route.cfg.Name, t.counts.bytes(), need, q.share, t.route.env.cfg.Quota, remedy(&t.counts))
		}
	}
	return nil
}

// onlyEventsInTheWay reports whether a large message can fit in no other way
// than by forgetting event IDs.
func (q *quota) onlyEventsInTheWay(need uint64) bool {
	c := &q.t.counts
	total := c.bytes() + need
	return q.large(need) && c.log.stored() == 0 && q.atBest < total && total <= q.share+c.memory.eventBytes
}

func remedy(c *counters) string {
	switch log, mem := &c.log, &c.memory; {
	case mem.bytes-min(mem.eventBytes, mem.bytes) > c.bytes()/2:
		return "most of that is what it remembers of keys, so give it a key retention, or raise the quota"
	case log.in[dead] > 0:
		return fmt.Sprintf("retry or drop its %d dead letters, or raise the quota", log.in[dead])
	case log.stored() > 0:
		return "settle its messages or raise the quota"
	}
	return "it holds no messages, so settle those of other routes or raise the quota"
}

// evictExpired deletes a route's oldest expired dead letter, and reports whether
// the index had one.
func evictExpired(t *txn) bool {
	if t.counts.log.in[dead] == 0 {
		return false
	}
	e, ok := t.keys.first(t.keys.key(tagExpired, ""))
	if !ok {
		return false
	}
	t.keys.delete(e.Key)
	if it := t.log.find(fromEnd(e.Key, 0)); it != nil && it.state() == Expired {
		t.settler.discard(it)
		t.counts.totals.evicted++
		t.route.warnEvicted.Do(func() {
			t.route.warn("the inbox is full, so a route's expired dead letters give way to new messages")
		})
	}
	return true
}

// evictOthersExpired calls evictExpired for another route that holds more than
// is reserved for it.
func (q *quota) evictOthersExpired() bool {
	for _, r := range q.routes.all() {
		// A route whose handler or hook is running would write its counters over those saved here.
		if r.number == q.t.route.number || r.callsOut.Load() > 0 || q.t.keys.err != nil {
			continue
		}
		other := begin(r, q.t.data)
		if other.counts.bytes() > q.reservedFor(r) && evictExpired(other) {
			q.t.keys.check(other.counters.save())
			q.t.keys.wrote = true
			return q.t.keys.err == nil
		}
	}
	return false
}

// evictExcess keeps a route within its share after messages have expired. A
// dead letter is larger than the message that room was made for.
func evictExcess(t *txn, routes *registry) {
	for share := measureQuota(t, routes).share; t.counts.bytes() > share; {
		if !evictExpired(t) {
			return
		}
	}
}
