package outbox

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/store"
)

// State is where a message stands.
type State string

// The states of a message.
const (
	// Pending messages have not been acknowledged.
	Pending State = "pending"
	// Sent messages were acknowledged, but the broker may not have synced them.
	Sent State = "sent"
	// Confirmed messages are known to be kept by the broker. They are history.
	Confirmed State = "confirmed"
	// Dead messages wait for an operator.
	Dead State = "dead"
	// Dropped messages were dropped on purpose. Only their ID is left.
	Dropped State = "dropped"
)

// Record is a message that the outbox holds.
type Record struct {
	ID    string
	State State
	Message
	// Enqueued is by the node's clock, which may have been wrong.
	Enqueued time.Time
	// Error says why a dead letter is one.
	Error string
	// Copies is set for the ID of [Outbox.FanOut]. State and Error are then those of the
	// copy that is least far along: dead, dropped, pending, sent or confirmed.
	Copies []Copy
}

// Lookup returns the message with the given ID, or store.ErrNotFound.
func (o *Outbox[Tx]) Lookup(ctx context.Context, id string) (rec Record, err error) {
	err = o.storage.view(ctx, func(t *txn) error {
		if span, ok := ids.ParseSpan(id); ok {
			rec, err = lookupSpan(t, span)
			return err
		}
		lt, e, err := find(t, id)
		if err == nil {
			rec, err = newRecord(t, lt, e)
		}
		return err
	})
	return rec, err
}

// locate returns the lane and sequence that the message was enqueued at.
func locate(t *txn, id string) (*laneTxn, uint64, error) {
	parsed, ok := ids.Parse(id)
	if !ok {
		return nil, 0, fmt.Errorf("%w message ID %.80q: it should look like ep.<series>.<number>", store.ErrInvalid, id)
	}
	for _, ln := range t.lanes {
		list, err := readSeries(t.keys, ln.number)
		if err != nil {
			return nil, 0, err
		}
		if seq, ok := list.seq(parsed); ok {
			if lt, err := t.lane(ln.number); err != nil || seq <= lt.state.last {
				return lt, seq, err
			}
		}
	}
	if slices.ContainsFunc(t.cfg.Lanes, func(l Lane) bool { return l.Local }) {
		return nil, 0, fmt.Errorf("%w, or it went to local routes alone, so look in the inbox", notFound(id))
	}
	return nil, 0, notFound(id)
}

func notFound(id string) error {
	return fmt.Errorf("message %s %w: it was not enqueued here, or history no longer reaches it", id, store.ErrNotFound)
}

// find returns a message with its state, and the lane that has it now.
func find(t *txn, id string) (*laneTxn, *entry, error) {
	lt, seq, err := locate(t, id)
	if err != nil {
		return nil, nil, err
	}
	if d, err := lt.deadLetter(seq); err != nil || d != nil {
		return lt, d, err
	}
	if e, err := lt.entry(seq); err != nil || !e.stub {
		e.state = lt.stateAt(seq)
		return lt, &e, err
	}

	retries, err := t.lane(retryLog)
	if err != nil {
		return nil, nil, err
	}
	for stored, err := range retries.log.Scan(1) {
		if err != nil {
			return nil, nil, err
		}
		if e := decodeEntry(stored); e.origin == (address{lt.lane.number, seq}) {
			e.state = retries.stateAt(e.seq)
			return retries, &e, nil
		}
	}
	if seq <= lt.state.removed {
		return nil, nil, notFound(id)
	}
	return lt, &entry{seq: seq, stub: true, state: Dropped}, nil
}

func newRecord(t *txn, lt *laneTxn, e *entry) (Record, error) {
	rec := Record{ID: e.id.String(), State: e.state, Message: e.msg, Enqueued: e.date(), Error: e.cause}
	if e.whole() {
		rec.Lane = cmp.Or(laneNumbered(t.lanes, e.origin.lane), lt.lane).cfg.Name
		return rec, nil
	}
	list, err := lt.series()
	if err == nil {
		rec.ID, rec.Data, rec.Lane = list.id(e.seq).String(), e.damaged, lt.lane.cfg.Name
	}
	return rec, err
}

// Query selects messages. Its zero value selects all but dead letters.
type Query struct {
	// State is Pending, Sent, Confirmed or Dead.
	State State
	Lane  string
	// First and Last are IDs in one lane, and are included.
	First, Last string
	// Since is included and Until is not. Both are by the node's clock.
	Since, Until time.Time

	// Limit is the most that List returns. Default: 100.
	Limit int
	// After is the Next of the page before.
	After string
}

// Page is a part of a list.
type Page struct {
	Records []Record
	// Next is empty on the last page.
	Next string
}

// List returns the messages that q selects, lane by lane in commit order. A
// page of large messages may be shorter than the limit.
func (o *Outbox[Tx]) List(ctx context.Context, q Query) (Page, error) {
	var page Page
	if q.Limit < 0 {
		return page, fmt.Errorf("%w limit %d: it is negative", store.ErrInvalid, q.Limit)
	}
	room, size := cmp.Or(q.Limit, 100), 0
	addToPage := func(t *txn, lt *laneTxn, entries []entry) error {
		for _, e := range entries {
			if len(page.Records) == room || size > stepBytes {
				page.Next = fmt.Sprintf("%d-%d", lt.lane.number, e.seq)
				break
			}
			rec, err := newRecord(t, lt, &e)
			if err != nil {
				return err
			}
			page.Records, size = append(page.Records, rec), size+len(rec.Data)
		}
		return nil
	}
	left, err := queryRanges(ctx, o.storage, q)
	for err == nil && len(left) > 0 && page.Next == "" {
		err = o.storage.view(ctx, left.step(q, addToPage))
	}
	return page, err
}

// scanRanges is what a query has yet to read, in the order of the lanes.
type scanRanges []scanRange

type scanRange struct {
	lane        uint16
	first, last uint64
}

// queryRanges returns the ranges that q selects from. They end where the lanes do now.
func queryRanges(ctx context.Context, s *storage, q Query) (ranges scanRanges, err error) {
	switch q.State {
	case "", Pending, Sent, Confirmed, Dead:
	default:
		return nil, fmt.Errorf("%w state %q: use pending, sent, confirmed or dead", store.ErrInvalid, q.State)
	}
	var after address
	if q.After != "" {
		if _, err := fmt.Sscanf(q.After, "%d-%d", &after.lane, &after.seq); err != nil {
			return nil, fmt.Errorf("%w page mark %q: pass on what the page before gave", store.ErrInvalid, q.After)
		}
	}
	err = s.view(ctx, func(t *txn) error {
		only, first, last, err := queryBounds(t, q)
		if err != nil {
			return err
		}
		for _, ln := range t.lanes {
			// A replay is not a message of its own, so its lane is listed only by name.
			if ln != only && (only != nil || ln.number == replayLog) || ln.number < after.lane {
				continue
			}
			lt, err := t.lane(ln.number)
			if err != nil {
				return err
			}
			r := scanRange{ln.number, first, min(last, lt.state.last)}
			if ln.number == after.lane {
				r.first = max(r.first, after.seq)
			}
			switch q.State {
			case Pending:
				r.first = max(r.first, lt.acked()+1)
			case Sent:
				r.first, r.last = max(r.first, lt.state.confirmable+1), min(r.last, lt.acked())
			case Confirmed:
				r.last = min(r.last, lt.state.confirmable)
			}
			if r.first <= r.last {
				ranges = append(ranges, r)
			}
		}
		return nil
	})
	return ranges, err
}

// queryBounds returns the lane that q names, if any, and its range of sequences.
func queryBounds(t *txn, q Query) (only *lane, first, last uint64, err error) {
	for _, ln := range t.lanes {
		if ln.cfg.Name == q.Lane {
			only = ln
		}
	}
	if q.Lane != "" && only == nil {
		return nil, 0, 0, fmt.Errorf("lane %.80q %w", q.Lane, store.ErrNotFound)
	}
	ends := [2]uint64{1, 1 << 63}
	for i, id := range []string{q.First, q.Last} {
		if id == "" {
			continue
		}
		if span, ok := ids.ParseSpan(id); ok {
			id = [2]ids.ID{span.First, span.Last()}[i].String()
		}
		lt, seq, err := locate(t, id)
		if err != nil {
			return nil, 0, 0, err
		}
		if only != nil && only != lt.lane {
			return nil, 0, 0, fmt.Errorf("%w range: message %s is in lane %s, not %s", store.ErrInvalid, id, lt.lane.cfg.Name, only.cfg.Name)
		}
		only, ends[i] = lt.lane, seq
	}
	if ends[0] > ends[1] {
		return nil, 0, 0, fmt.Errorf("%w range: message %s comes after %s", store.ErrInvalid, q.First, q.Last)
	}
	return only, ends[0], ends[1], nil
}

// step returns the work of one transaction. It takes one step off the first
// range, and gives use the entries in it that q selects, which may be none.
func (left *scanRanges) step(q Query, use func(*txn, *laneTxn, []entry) error) func(*txn) error {
	r := &(*left)[0]
	return inLane(r.lane, func(t *txn, lt *laneTxn) error {
		records, decode := lt.log.Scan(r.first), decodeEntry
		if q.State == Dead {
			records, decode = lt.scanDead(r.first), decodeDead
		}
		var entries []entry
		var step step
		finished := true
		for stored, err := range records {
			if err != nil {
				return err
			}
			e := decode(stored)
			if e.seq > r.last || !step.take(stored.Value) {
				r.first, finished = e.seq, e.seq > r.last
				break
			}
			e.state = cmp.Or(e.state, lt.stateAt(e.seq))
			if q.selects(&e) {
				entries = append(entries, e)
			}
		}
		if finished {
			*left = (*left)[1:]
		}
		return use(t, lt, entries)
	})
}

func (q Query) selects(e *entry) bool {
	return !e.stub && (q.State == "" || q.State == e.state) &&
		(q.Since.IsZero() || !e.date().Before(q.Since.Truncate(time.Millisecond))) &&
		(q.Until.IsZero() || e.date().Before(q.Until))
}
