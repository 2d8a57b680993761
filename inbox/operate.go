package inbox

import (
	"cmp"
	"context"
	"fmt"

	"github.com/edgepost/edgepost/store"
)

// Record is a stored message, as an operator sees it.
type Record struct {
	Route string `json:"route"`
	Message
	State State `json:"state"`
	// Waits says what a pending message waits for, besides its turn.
	Waits string `json:"waits,omitempty"`
	// Attempts counts those that were made.
	Attempts int `json:"attempts"`
	// Errors holds the first error and the latest four, in order.
	Errors []string `json:"errors,omitempty"`
	// Size is the length of the payload.
	Size int `json:"size"`
}

// ListOptions pick a page of a route's messages.
type ListOptions struct {
	// After is the last Seq of the page before.
	After uint64
	// Limit is 100 by default, and at most 1,000.
	Limit int
	// Dead lists only dead letters.
	Dead bool
}

// List returns a page of a route's stored messages in the order of Seq,
// without their payloads. An empty page is the end.
func (in *Inbox[Tx]) List(ctx context.Context, route string, opts ListOptions) ([]Record, error) {
	r, err := in.named(route)
	if err != nil {
		return nil, err
	}
	if err := notNegative("Limit", opts.Limit); err != nil {
		return nil, fmt.Errorf("%w: a listing of route %s: %w", store.ErrInvalid, route, err)
	}
	limit, page := min(cmp.Or(opts.Limit, 100), 1000), []Record{}
	err = in.look(ctx, r, func(t *txn) error {
		if opts.After >= t.end {
			return nil
		}
		for _, seq := range t.page(opts.After+1, limit, opts.Dead) {
			if e, ok := t.entry(seq); ok {
				e.Data = nil
				page = append(page, e)
			}
		}
		return nil
	})
	return page, err
}

func (t *txn) page(from uint64, limit int, onlyDead bool) (seqs []uint64) {
	if onlyDead {
		for _, e := range t.scan(t.key(tagDead, ""), t.key(tagDead, "", from), limit) {
			seqs = append(seqs, fromEnd(e.Key, 0))
		}
		return seqs
	}
	for e, err := range t.log.Scan(from) {
		if t.check(err); err != nil || len(seqs) == limit {
			break
		}
		seqs = append(seqs, e.Seq)
	}
	return seqs
}

// Lookup returns one stored message with its payload.
func (in *Inbox[Tx]) Lookup(ctx context.Context, route string, seq uint64) (e Record, err error) {
	r, err := in.named(route)
	if err != nil {
		return e, err
	}
	err = in.look(ctx, r, func(t *txn) error {
		var ok bool
		if e, ok = t.entry(seq); !ok {
			return r.notFound(seq)
		}
		return nil
	})
	return e, err
}

func (r *route) notFound(seq uint64) error {
	return fmt.Errorf("message %d of route %s was %w", seq, r.Name, store.ErrNotFound)
}

func (t *txn) entry(seq uint64) (Record, bool) {
	it := t.find(seq)
	if it == nil {
		if it, _ = t.read(seq); it == nil { // Else a wreck that is yet to be set aside.
			return Record{}, false
		}
	}
	e := Record{Route: t.Name, Message: it.message(), State: it.state(), Attempts: int(it.tries), Errors: it.errors, Size: len(it.Data)}
	if e.Attempt = 0; it.damaged && len(e.Errors) == 0 {
		e.Errors = []string{errDamaged.Error()}
	}
	switch {
	case it.phase == due && it.boot == t.boot && it.until > t.clock.Now():
		e.Waits = "the end of its backoff"
	case it.phase == untimed:
		e.Waits = "the broker's time"
	case it.phase == waiting && t.has(t.key(tagGap, it.line)):
		e.Waits = "a missing version"
	case it.phase == waiting:
		e.Waits = "an earlier message"
	}
	return e, true
}

func (it *item) state() State {
	switch {
	case it.phase == leased, it.phase == handed:
		return Processing
	case it.phase != dead:
		return Pending
	case it.expired:
		return Expired
	}
	return Dead
}

// StepOver gives up on the versions that a key waits for, as named by a
// [MissingVersion], and goes on with the lowest that has come. If a missing
// one comes after all, it is skipped.
func (in *Inbox[Tx]) StepOver(ctx context.Context, route, sender, key string) error {
	r, err := in.named(route)
	if err != nil {
		return err
	}
	if r.Global {
		sender = ""
	}
	return in.update(ctx, r, func(t *txn) error {
		line := t.aggregate(&item{Message: Message{Sender: sender, Key: key}})
		e, ok := t.first(t.key(tagWaiting, line))
		if !ok || !t.has(t.key(tagGap, line)) {
			return fmt.Errorf("a missing version of key %q from sender %q was %w in route %s", key, sender, store.ErrNotFound, route)
		}
		t.passVersions(line, fromEnd(e.Key, 1)-1)
		t.advance(line)
		return nil
	})
}
