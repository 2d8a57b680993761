package outbox

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/store"
)

// The copies of a message that fans out are messages like any other, side by side in
// one lane. So the span of their IDs names them all, and needs no record of its own.

// maxFanOutBytes bounds what one call writes, which an engine may hold in memory.
const maxFanOutBytes = 64_000_000

// FanOut adds to tx one copy of m for each of the names, which must differ. The name
// takes the place of the first part of the subject. The lane and Config.Allow go by
// m's own subject. With KeepLatest, a copy replaces only a copy for the same name.
//
// It returns one ID for all the copies, ep.<series>.<first>-<last>, which [Outbox.Lookup],
// [Outbox.Park] and a [Query] take. It fails as [Outbox.Enqueue] does, before it adds any
// copy. Together the copies may take 64 MB.
func (o *Outbox[Tx]) FanOut(ctx context.Context, tx Tx, m Message, names []string) (string, error) {
	if err := m.check(o.cfg); err != nil {
		return "", err
	}
	ln, err := o.laneFor(m)
	if err != nil {
		return "", err
	}
	if err := checkFanOut(ln.cfg, m.Subject, names); err != nil {
		return "", fmt.Errorf("%w message: %w", store.ErrInvalid, err)
	}
	first, err := o.add(ctx, tx, func(t *txn) (ids.ID, error) {
		t.data.Notify(o.control.wakeRelay)
		return o.appendFannedOut(t, ln, m, names)
	})
	if err != nil {
		return "", err
	}
	id, _ := ids.Parse(first) // The outbox made it.
	return ids.Span{First: id, Count: len(names)}.String(), nil
}

func checkFanOut(l Lane, subj string, names []string) error {
	switch {
	case l.Local:
		return fmt.Errorf("lane %s is local, and so makes no copies", l.Name)
	case len(names) == 0 || len(names) > ids.MaxSpan:
		return fmt.Errorf("it can have 1 to %d copies, and not %d", ids.MaxSpan, len(names))
	case len(slices.Compact(slices.Sorted(slices.Values(names)))) < len(names):
		return fmt.Errorf("a name is given twice among the %d for its copies", len(names))
	}
	for _, name := range names {
		if err := cmp.Or(subject.CheckName(name), subject.Check(readdressed(subj, name))); err != nil {
			return fmt.Errorf("the subject of a copy %w", err)
		}
	}
	return nil
}

// addressee returns the first part of a subject.
func addressee(subj string) string {
	first, _, _ := strings.Cut(subj, ".")
	return first
}

func readdressed(subj, to string) string { return to + subj[len(addressee(subj)):] }

// published returns the message as it was before it fanned out, if it did.
func (e *entry) published() Message {
	m := e.msg
	if e.fannedFrom != "" {
		m.Subject = readdressed(m.Subject, e.fannedFrom)
	}
	return m
}

// appendFannedOut makes room for all the copies before it writes one, and returns the first ID.
func (o *Outbox[Tx]) appendFannedOut(t *txn, ln *lane, m Message, names []string) (ids.ID, error) {
	if err := o.quota.checkCredit(t, ln); err != nil {
		return ids.ID{}, err
	}
	lt, err := t.lane(ln.number)
	if err != nil {
		return ids.ID{}, err
	}
	first := o.newEntry(t, ln, lt.state.last+1, m)
	copyFor := func(i int) *entry {
		e := first
		e.msg.Subject, e.fannedFrom = readdressed(m.Subject, names[i]), addressee(m.Subject)
		e.id.N, e.origin.seq = e.id.N+uint64(i), e.origin.seq+uint64(i)
		return &e
	}
	var need room
	for i := range names {
		e := copyFor(i)
		if err := need.add(lt, e, e.encode()); err != nil {
			return first.id, err
		}
		if need.bytes > maxFanOutBytes {
			return first.id, fmt.Errorf("message %w: its %d copies take more than the limit of %d bytes", store.ErrTooLarge, len(names), maxFanOutBytes)
		}
	}
	if err := o.quota.makeRoom(t, lt, need); err != nil {
		return first.id, fmt.Errorf("%d copies: %w", len(names), err)
	}
	for i := range names {
		e := copyFor(i)
		if err := o.write(t, lt, e, e.encode()); err != nil {
			return first.id, err
		}
	}
	return first.id, nil
}

// Copy is where one copy of a message that fanned out stands.
type Copy struct {
	ID string `json:"id"`
	// To is the name that it was made for. It is empty if the copy was dropped or damaged,
	// or has left history. A copy that has left history counts as confirmed.
	To    string `json:"to,omitempty"`
	State State  `json:"state"`
	// Error says why a dead letter is one.
	Error string `json:"error,omitempty"`
}

// lookupSpan returns a message that fanned out, in the state of its least advanced copy.
func lookupSpan(t *txn, span ids.Span) (Record, error) {
	lt, first, err := locate(t, span.First.String())
	if err != nil {
		return Record{}, err
	}
	_, last, err := locate(t, span.Last().String())
	if err != nil {
		return Record{}, err
	}
	rec := Record{ID: span.String(), Message: Message{Lane: lt.lane.cfg.Name}, Copies: make([]Copy, span.Count)}
	for i := range rec.Copies {
		rec.Copies[i] = Copy{ID: span.At(i).String(), State: Dropped}
		if first+uint64(i) <= lt.state.removed {
			rec.Copies[i].State = Confirmed
		}
	}
	held, foreign := false, false
	err = eachHeld(t, lt, first, last, func(seq uint64, e *entry) {
		c := &rec.Copies[seq-first]
		c.To, c.State, c.Error = addressee(e.msg.Subject), e.state, e.cause
		held, foreign = true, foreign || e.whole() && e.fannedFrom == ""
		if e.whole() && rec.Subject == "" {
			rec.Message, rec.Enqueued = e.published(), e.date()
			rec.Lane = lt.lane.cfg.Name
		}
	})
	if err != nil || foreign || !held && last <= lt.state.removed {
		return Record{}, cmp.Or(err, notFound(rec.ID))
	}
	progress := []State{Dead, Dropped, Pending, Sent, Confirmed}
	least := slices.MinFunc(rec.Copies, func(a, b Copy) int { return slices.Index(progress, a.State) - slices.Index(progress, b.State) })
	rec.State, rec.Error = least.State, least.Error
	return rec, nil
}

// eachHeld calls fn for what the outbox holds of a lane's messages from first through
// last, in one pass over each place. Of two calls for one message, the later one counts.
func eachHeld(t *txn, lt *laneTxn, first, last uint64, fn func(seq uint64, e *entry)) error {
	retries, err := t.lane(retryLog)
	if err != nil {
		return err
	}
	for stored, err := range retries.log.Scan(1) {
		if err != nil {
			return err
		}
		if e := decodeEntry(stored); e.whole() && e.origin.lane == lt.lane.number && first <= e.origin.seq && e.origin.seq <= last {
			e.state = retries.stateAt(e.seq)
			fn(e.origin.seq, &e)
		}
	}
	for stored, err := range lt.log.Scan(first) {
		if err != nil {
			return err
		}
		if stored.Seq > last {
			break
		}
		if e := decodeEntry(stored); !e.stub {
			e.state = lt.stateAt(e.seq)
			fn(e.seq, &e)
		}
	}
	for stored, err := range lt.scanDead(first) {
		if err != nil || seqOf(stored.Key) > last {
			return err
		}
		e := decodeDead(stored)
		fn(e.seq, &e)
	}
	return nil
}

// parkSpan parks those copies of a message that are pending, and logs only the first.
func parkSpan(t *txn, span ids.Span, cause string) error {
	rec, err := lookupSpan(t, span)
	if err != nil {
		return err
	}
	pending := slices.DeleteFunc(rec.Copies, func(c Copy) bool { return c.State != Pending })
	if len(pending) == 0 {
		return fmt.Errorf("%w: no copy of message %s is pending, and only a pending one can be parked", store.ErrConflict, rec.ID)
	}
	for i, c := range pending {
		lt, e, err := find(t, c.ID)
		if err == nil {
			err = makeDead(t, lt, *e, cause, i == 0)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
