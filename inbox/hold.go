package inbox

import (
	"maps"
	"slices"
	"strings"

	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

// hold records that a route's reader passes over one sender's messages, which
// stay in the stream until the backfill has room for them.
type hold struct {
	sender string
	// pos is how far the sender's messages are taken, and need is the room that
	// the next one needs.
	pos  transport.Position
	need uint64
	// passed has the stream sequences of the latest that were passed over.
	passed marks
	// early is the stream sequence of the latest urgent message that the reader has
	// taken all the same. It has taken all urgent ones between pos and there.
	early uint64
}

// cutAt makes the hold cover nothing beyond a sequence.
func (h *hold) cutAt(seq uint64) {
	h.passed, h.early = marks{min(h.passed.any, seq), min(h.passed.urgent, seq), min(h.passed.keyed, seq)}, min(h.early, seq)
}

func (h *hold) end() { h.cutAt(0) }

// stopBefore sets the hold at a message that has no room, and that follows pos.
func (h *hold) stopBefore(pos transport.Position, next *item, need uint64) {
	h.pos, h.need = pos, need
	h.pos.Scanned = 0
	if next.streamSeq > pos.Seq+1 {
		h.pos.Scanned, h.pos.ScannedAt = next.streamSeq-1, next.msg.Time
	}
}

// isOver reports whether all that was passed over is taken.
func (h *hold) isOver() bool { return max(h.pos.Seq, h.pos.Scanned) >= h.passed.any }

// senderFilter narrows a route's filter, which has no prefix, to one sender.
func senderFilter(filter, sender string) string {
	first, rest, _ := strings.Cut(filter, ".")
	switch {
	case first == ">":
		return sender + ".>"
	case rest == "":
		return sender
	}
	return sender + "." + rest
}

// canHold reports whether the backfill would find an item again.
func canHold(r *route, it *item) bool {
	return subject.CheckName(it.msg.Sender) == nil && subject.Match(senderFilter(r.cfg.Subject, it.msg.Sender), it.msg.Subject)
}

// holds owns the holds under one prefix of a route. It keeps those that it has
// looked up until flush is called, with nil for a sender that has none.
type holds struct {
	t       *txn
	sub     *subscription
	known   map[string]*hold
	changed map[string]*hold
	// begun lists the senders whose hold is new.
	begun []string
}

func openHolds(t *txn, sub *subscription) *holds {
	return &holds{t: t, sub: sub, known: map[string]*hold{}, changed: map[string]*hold{}}
}

// key puts a space between the two, which no subject has.
func (hs *holds) key(sender string) []byte { return hs.t.keys.key(tagHold, hs.sub.prefix+" "+sender) }

// of returns a sender's hold, or nil.
func (hs *holds) of(sender string) *hold {
	if hs.t.counts.holds == 0 || len(sender) > subject.MaxNameLen {
		return nil
	}
	h, known := hs.known[sender]
	if known {
		return h
	}
	if value, found, damaged := hs.t.keys.get(hs.key(sender)); found {
		h = hs.decode(store.Entry{Key: hs.key(sender), Value: value, Damaged: damaged})
	}
	hs.known[sender] = h
	return h
}

// list returns up to limit holds, or with -1 all, of the senders that sort after one.
func (hs *holds) list(after string, limit int) (all []*hold) {
	if hs.t.counts.holds == 0 {
		return nil
	}
	for _, e := range hs.t.keys.scanFrom(hs.key(""), append(hs.key(after), 0), limit) {
		all = append(all, hs.decode(e))
	}
	return all
}

func (hs *holds) decode(e store.Entry) *hold {
	h, r := &hold{sender: string(e.Key[len(hs.key("")):])}, record.Read(e.Value)
	h.pos = readPosition(r)
	h.pos.Scanned, h.pos.ScannedAt, h.need = r.Uint(), instant(r.Int()), r.Uint()
	h.passed, h.early = marks{r.Uint(), r.Uint(), r.Uint()}, r.Uint()
	if e.Damaged || r.Err() != nil {
		// Nothing is skipped, and the guards drop the repeats.
		c, _ := loadCheckpoint(&hs.t.keys, hs.sub.prefix)
		return &hold{sender: h.sender, passed: marks{c.pos.Seq, c.pos.Seq, c.pos.Seq}}
	}
	return h
}

// save stores a hold, or deletes it if it is over.
func (hs *holds) save(h *hold) {
	if h.isOver() {
		hs.t.keys.delete(hs.key(h.sender))
		subtract(&hs.t.counts.holds, 1)
		return
	}
	var w record.Writer
	writePosition(&w, h.pos)
	w.Uint(h.pos.Scanned)
	w.Int(nanos(h.pos.ScannedAt))
	for _, n := range []uint64{h.need, h.passed.any, h.passed.urgent, h.passed.keyed, h.early} {
		w.Uint(n)
	}
	hs.t.keys.put(hs.key(h.sender), w)
}

// covers reports whether an item must wait behind what was passed over of its sender.
func (hs *holds) covers(it *item) bool {
	h := hs.of(it.msg.Sender)
	if h == nil || !canHold(hs.t.route, it) {
		return false
	}
	return !it.urgent() || !h.passed.lets(it, h.pos.Seq+1)
}

// noteTaken keeps the backfill from fetching an item that the reader has taken.
func (hs *holds) noteTaken(it *item) {
	if h := hs.of(it.msg.Sender); h != nil && it.urgent() && h.passed.urgent <= h.pos.Seq {
		h.early, hs.changed[h.sender] = max(h.early, it.streamSeq), h
	}
}

// passOver leaves an item, which follows pos, to the backfill.
func (hs *holds) passOver(it *item, pos transport.Position, need uint64) {
	h := hold{sender: it.msg.Sender}
	h.stopBefore(pos, it, need)
	h.passed.note(it, it.streamSeq)
	hs.extend(h)
}

// extend adds what more covers to its sender's hold, or begins one with it.
func (hs *holds) extend(more hold) {
	h := hs.of(more.sender)
	if h == nil {
		h = new(more)
		hs.known[h.sender] = h
		hs.begun = append(hs.begun, h.sender)
		hs.t.counts.holds++
		hs.t.data.Notify(hs.sub.held)
		hs.t.data.Notify(hs.sub.heldRoom)
	}
	was, now := h.passed, more.passed
	h.passed = marks{max(was.any, now.any), max(was.urgent, now.urgent), max(was.keyed, now.keyed)}
	hs.changed[h.sender] = h
}

// resetTo fits the holds to a reader that starts again at pos, after a rewind or
// because its stream was re-created or rolled back. What follows pos will come by
// that reader.
func (hs *holds) resetTo(pos transport.Position) {
	hs.flush()
	defer clear(hs.known)
	for _, h := range hs.list("", -1) {
		if h.pos.Stream != "" && !sameStream(h.pos, pos) {
			h.end()
		}
		h.cutAt(pos.Seq)
		hs.save(h)
	}
}

// flush stores the holds that were extended, and returns the senders of those that
// are not new.
func (hs *holds) flush() []string {
	senders := slices.Sorted(maps.Keys(hs.changed))
	for _, sender := range senders {
		hs.save(hs.changed[sender])
	}
	clear(hs.changed)
	return slices.DeleteFunc(senders, func(sender string) bool { return slices.Contains(hs.begun, sender) })
}
