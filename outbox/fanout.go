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

// maxFanOutBytes bounds what one call writes, which an engine may hold in memory.
const maxFanOutBytes = 64_000_000

// FanOut adds to tx one copy of m for each of the names, which must differ. The name
// takes the place of the first part of the subject. The lane and Config.Allow go by
// m's own subject. With KeepLatest, a copy replaces only a copy for the same name.
//
// It returns one ID for all the copies, ep.<series>.<first>-<last>, which [Outbox.Lookup],
// [Outbox.Park], [Outbox.RetryDead], [Outbox.DropDead] and a [Query] take. It fails as
// [Outbox.Enqueue] does, before it adds any copy. Together the copies may take 64 MB.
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
