package inbox

import (
	"context"
	"fmt"

	"github.com/edgepost/edgepost/store"
)

// One transaction of a bulk call takes at most bulkLetters dead letters, and
// none after bulkBytes, since the application's writes wait for it.
const (
	bulkLetters = 256
	bulkBytes   = 4 << 20
)

// RetryDead gives a dead letter a fresh set of attempts, ahead of the messages
// that wait behind it. One that had expired no longer does.
func (in *Inbox[Tx]) RetryDead(ctx context.Context, route string, seq uint64) error {
	return in.withDead(ctx, route, seq, (*txn).retry)
}

// DropDead deletes a dead letter, and lets the messages behind it go on. Its ID
// stays remembered, and under [Strict] its version counts as passed.
func (in *Inbox[Tx]) DropDead(ctx context.Context, route string, seq uint64) error {
	return in.withDead(ctx, route, seq, (*txn).drop)
}

// DeadOptions pick the dead letters of a bulk call. By default that is all.
type DeadOptions struct {
	// Expired picks only those that expired.
	Expired bool
}

// RetryAllDead is [Inbox.RetryDead] for the letters that are dead when it is
// called. Those that RetryDead would refuse stay as they are, and count as
// refused. It uses many transactions, so the counts hold after an error too.
func (in *Inbox[Tx]) RetryAllDead(ctx context.Context, route string, opts DeadOptions) (retried, refused int, err error) {
	return in.withAllDead(ctx, route, opts, (*txn).retry)
}

// DropAllDead is [Inbox.DropDead] for the letters that are dead when it is
// called. It uses many transactions, so the count holds after an error too.
func (in *Inbox[Tx]) DropAllDead(ctx context.Context, route string, opts DeadOptions) (dropped int, err error) {
	dropped, _, err = in.withAllDead(ctx, route, opts, (*txn).drop)
	return dropped, err
}

// retry writes nothing if it refuses.
func (t *txn) retry(it *item) error {
	switch {
	case it.damaged:
		return fmt.Errorf("%w: message %d of route %s is damaged, and can only be dropped", store.ErrCorrupt, it.Seq, t.Name)
	case it.emptied:
		return fmt.Errorf("%w: message %d of route %s can only be dropped: %s", store.ErrConflict, it.Seq, t.Name, it.fault)
	}
	id := it.ID
	if it.fault != "" && t.kind != unregistered {
		// The route's functions may have been mended since.
		deadline := it.deadline
		t.identify(it, 0)
		if it.deadline = deadline; it.fault != "" {
			return fmt.Errorf("%w: message %d of route %s would fail as before: %s", store.ErrInvalid, it.Seq, t.Name, it.fault)
		}
	}
	if it.expired && t.versioned(it) && t.stale(it, t.lastVersion(it)) {
		return fmt.Errorf("%w: route %s has gone past version %d of its key, so message %d can only be dropped", store.ErrConflict, t.Name, it.Version, it.Seq)
	}
	if it.idSpelling.written == id {
		it.ID = id // An inherited route remembers it so.
	}
	if it.ID != id {
		if earlier := t.noteEvent(it, it.Seq); earlier.found {
			t.remove(it)
			t.forgetRepeats(it.Seq)
			t.release(it)
			t.skipRepeat(it, earlier)
			return nil
		}
	}
	if it.expired {
		it.expired, it.deadline = false, 0
	}
	it.failures, it.crashes, it.strikes = 0, 0, 0
	it.boot, it.until = t.boot, 0
	t.move(it, due)
	return nil
}

func (t *txn) drop(it *item) error {
	t.discard(it)
	return nil
}

// discard deletes a dead letter. Its sender had the receipt when it died.
func (t *txn) discard(it *item) {
	t.remove(it)
	t.forgetRepeats(it.Seq)
	if it.holds {
		t.passOver(it)
	}
}

func (in *Inbox[Tx]) withDead(ctx context.Context, route string, seq uint64, fn func(*txn, *item) error) error {
	r, err := in.named(route)
	if err != nil {
		return err
	}
	return in.update(ctx, r, func(t *txn) error {
		switch it := t.find(seq); {
		case it == nil:
			return r.notFound(seq)
		case it.phase != dead:
			return fmt.Errorf("%w: message %d of route %s is %s, and not a dead letter", store.ErrConflict, seq, route, it.state())
		default:
			return fn(t, it)
		}
	})
}

// withAllDead goes once through a route's dead letters, in the order of Seq.
// It leaves alone those that die meanwhile: the caller has not seen them, and
// one that dies again after each retry would keep it going for ever.
func (in *Inbox[Tx]) withAllDead(ctx context.Context, route string, opts DeadOptions, fn func(*txn, *item) error) (done, refused int, err error) {
	r, err := in.named(route)
	if err != nil {
		return 0, 0, err
	}
	began := r.clock.Now()
	picks := func(it *item) bool {
		diedSince := it.boot == r.boot && it.since > began
		return it.phase == dead && !diedSince && (it.expired || !opts.Expired)
	}
	var end uint64
	for from := uint64(1); from != 0; {
		var page bulkPage
		err := in.update(ctx, r, func(t *txn) error {
			if end == 0 {
				end = t.end
			}
			page = t.bulkPage(from, end, picks, fn)
			return nil
		})
		if err != nil {
			return done, refused, fmt.Errorf("go through the dead letters of route %s, after %d of them: %w", route, done, err)
		}
		from, done, refused = page.next, done+page.done, refused+page.refused
	}
	return done, refused, nil
}

// bulkPage is what one transaction of a bulk call did.
type bulkPage struct {
	done, refused int
	// next is the Seq to go on from, or 0 at the end.
	next uint64
}

func (t *txn) bulkPage(from, end uint64, picks func(*item) bool, fn func(*txn, *item) error) (page bulkPage) {
	var size uint64
	for _, seq := range t.page(from, bulkLetters, true) {
		if seq < from || seq >= end || size > bulkBytes || t.steps >= maxSteps {
			break
		}
		page.next = seq + 1
		it := t.find(seq)
		if it == nil {
			continue
		}
		if size += it.cost; !picks(it) {
			continue
		}
		if refusal := fn(t, it); refusal != nil {
			page.refused++
		} else {
			page.done++
		}
	}
	return page
}
