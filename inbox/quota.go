package inbox

import (
	"fmt"

	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/store"
)

// share is the part of the quota that a route may hold. Half of the quota is
// reserved in equal parts, so that a stuck route cannot stop the rest.
type share struct {
	// now is the quota less what the other routes hold or have reserved, and
	// atBest is what it would be if they held no messages.
	now, atBest uint64
	reserved    uint64
}

func (t *txn) share() share {
	routes, quota := t.all(), uint64(t.cfg.Quota)
	var active uint64
	for _, r := range routes {
		if r.kind != unregistered {
			active++
		}
	}
	s := share{now: quota, atBest: quota, reserved: quota / 2 / max(active, 1)}
	for _, r := range routes {
		if r.number == t.number {
			continue
		}
		var other ledger
		if value, _, _ := t.get(r.key(tagLedger, r.Name)); other.decode(value) != nil {
			other = ledger{}
		}
		less(&s.now, max(other.bytes(), s.reservedFor(r)))
		less(&s.atBest, max(other.memoBytes, s.reservedFor(r)))
	}
	return s
}

func (s share) reservedFor(r *route) uint64 {
	if r.kind == unregistered {
		return 0
	}
	return s.reserved
}

// large reports whether a message's own size can be why it does not fit. A small
// one waits, however little is left of the share.
func (s share) large(need uint64) bool { return need > s.reserved/2 }

// roomFor returns the bytes that a message needs with its memos.
func roomFor(value []byte) uint64 {
	const memos = 600 // The most that an event ID and a span can cost.
	return messageCost(value) + memos
}

// tooLarge returns an error for a message that no waiting will make room for.
func (t *txn) tooLarge(s share, value []byte) error {
	need, most := roomFor(value), s.atBest
	less(&most, t.memoBytes-min(t.eventBytes, t.memoBytes))
	if value == nil || need <= most || !s.large(need) {
		return nil
	}
	return fmt.Errorf("the message is %w: it needs %d bytes, and route %s can have at most %d of the inbox's quota of %d; raise the quota",
		store.ErrTooLarge, need, t.Name, most, t.cfg.Quota)
}

// emptied returns what stands in for a message that is too large: a dead letter
// to be, without the payload. It has no version, so that to drop it does not
// make a strict route skip the message when it is read again.
func emptied(it *item, cause error) *item {
	short := func(s string) string { return s[:min(len(s), 256)] }
	left := &item{source: fromPlace, streamSeq: it.streamSeq, emptied: true}
	left.ID, left.Subject, left.Sender, left.Time = short(it.ID), short(it.Subject), short(it.Sender), it.Time
	if short(it.Key) == it.Key {
		left.Key = it.Key
	}
	if to, asked := it.addressee(); asked {
		left.MessageID, left.Headers = to.messageID, map[string]string{wire.ID: to.messageID, wire.Receipt: "1"}
	}
	left.fault = fmt.Sprintf("%v, drop this dead letter, which has no payload, and rewind the route to sequence %d", cause, it.streamSeq)
	return left
}

// makeRoom fails unless a message and its memos fit into the route's share.
// Expired dead letters give way first. Then event IDs that take up over half of
// the share are forgotten early, the oldest first: the route's status shows how
// far back it remembers, whereas a route full of nothing but memory would stand
// still for weeks.
func (t *txn) makeRoom(s *share, value []byte) error {
	need := roomFor(value)
	for t.bytes()+need > s.now {
		switch now := t.clock.Now(); {
		case t.evictExpired():
		case t.evictOthersExpired(*s):
			*s = t.share()
		case (t.eventBytes > s.now/2 || t.onlyEventsInTheWay(*s, need)) && t.prune(memoEvent, now, 16):
		case t.spans*memoCost(memoSpan) > s.now/4 && t.prune(memoSpan, now, 16):
		default:
			return fmt.Errorf("the inbox is %w: route %s holds %d bytes, needs %d more and may have %d of the quota of %d; %s",
				store.ErrFull, t.Name, t.bytes(), need, s.now, t.cfg.Quota, t.remedy())
		}
	}
	return nil
}

// onlyEventsInTheWay reports whether a large message can fit in no other way
// than by forgetting event IDs.
func (t *txn) onlyEventsInTheWay(s share, need uint64) bool {
	total := t.bytes() + need
	return s.large(need) && t.stored() == 0 && s.atBest < total && total <= s.now+t.eventBytes
}

func (t *txn) remedy() string {
	switch {
	case t.count[dead] > 0:
		return fmt.Sprintf("retry or drop its %d dead letters, or raise the quota", t.count[dead])
	case t.stored() > 0:
		return "settle its messages or raise the quota"
	}
	return "it holds no messages, so settle those of other routes or raise the quota"
}

// evictExpired deletes the oldest expired dead letter, and reports whether the
// index had one.
func (t *txn) evictExpired() bool {
	if t.count[dead] == 0 {
		return false
	}
	e, ok := t.first(t.key(tagExpired, ""))
	if !ok {
		return false
	}
	t.delete(e.Key)
	if it := t.find(fromEnd(e.Key, 0)); it != nil && it.state() == Expired {
		t.discard(it)
		t.evicted++
		t.warnings.evicted.Do(func() {
			t.cfg.Logger.Warn("the inbox is full, so a route's expired dead letters give way to new messages", "route", t.Name)
		})
	}
	return true
}

// evictExcess keeps the route within its share after messages have expired. A
// dead letter is larger than the message that room was made for.
func (t *txn) evictExcess() {
	for most := t.share().now; t.bytes() > most; {
		if !t.evictExpired() {
			return
		}
	}
}

// evictOthersExpired is evictExpired for a route that holds more than is
// reserved for it.
func (t *txn) evictOthersExpired(s share) bool {
	for _, r := range t.all() {
		// One whose handler has called us would write its own ledger over ours.
		if r.number == t.number || r.callsOut.Load() > 0 || t.err != nil {
			continue
		}
		other := r.begin(t.data)
		if other.bytes() > s.reservedFor(r) && other.evictExpired() {
			t.check(other.save())
			t.wrote = true
			return t.err == nil
		}
	}
	return false
}
