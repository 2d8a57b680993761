package outbox

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/store"
)

// The copies of a message that fans out are messages like any other, side by side in
// one lane. So the span of their IDs names them all, and needs no record of its own.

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
	rec := Record{ID: span.String(), Copies: make([]Copy, span.Count)}
	for i := range rec.Copies {
		rec.Copies[i] = Copy{ID: span.At(i).String(), State: Dropped}
		if first+uint64(i) <= lt.state.removed {
			rec.Copies[i].State = Confirmed
		}
	}
	var sample *entry
	held, madeUp := false, false
	err = eachHeld(t, lt, first, last, func(seq uint64, _ *laneTxn, e *entry) {
		c := &rec.Copies[seq-first]
		c.To, c.State, c.Error = addressee(e.msg.Subject), e.state, e.cause
		held = true
		if e.whole() {
			sample = cmp.Or(sample, e)
			madeUp = madeUp || !e.fannedWith(sample)
		}
	})
	if err != nil || madeUp || !held && last <= lt.state.removed {
		return Record{}, cmp.Or(err, notFound(rec.ID))
	}
	if sample != nil {
		rec.Message, rec.Enqueued = sample.published(), sample.date()
	}
	rec.Lane = lt.lane.cfg.Name
	progress := []State{Dead, Dropped, Pending, Sent, Confirmed}
	least := slices.MinFunc(rec.Copies, func(a, b Copy) int { return slices.Index(progress, a.State) - slices.Index(progress, b.State) })
	rec.State, rec.Error = least.State, least.Error
	return rec, nil
}

// fannedWith reports whether e and other look like copies of one message.
func (e *entry) fannedWith(other *entry) bool {
	return e.fannedFrom != "" && e.at == other.at && e.msg.Key == other.msg.Key && e.published().Subject == other.published().Subject
}

// eachHeld calls fn for what the outbox holds of a lane's messages from first through
// last, in one pass over each place. Of two calls for one message, the later one counts.
func eachHeld(t *txn, lt *laneTxn, first, last uint64, fn func(seq uint64, holder *laneTxn, e *entry)) error {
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
			fn(e.origin.seq, retries, &e)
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
			fn(e.seq, lt, &e)
		}
	}
	for stored, err := range lt.scanDead(first) {
		if err != nil || seqOf(stored.Key) > last {
			return err
		}
		e := decodeDead(stored)
		fn(e.seq, lt, &e)
	}
	return nil
}

// parkSpan parks those copies of a message that are pending, and logs only the first.
func parkSpan(t *txn, span ids.Span, cause string) error {
	if _, err := lookupSpan(t, span); err != nil {
		return err
	}
	home, first, err := locate(t, span.First.String())
	if err != nil {
		return err
	}
	// One pass finds them all. A search for each would scan the retry lane once for each.
	type place struct {
		lane *laneTxn
		seq  uint64
	}
	var pending []place
	err = eachHeld(t, home, first, first+uint64(span.Count)-1, func(_ uint64, holder *laneTxn, e *entry) {
		if e.state == Pending {
			pending = append(pending, place{holder, e.seq})
		}
	})
	if err != nil || len(pending) == 0 {
		return cmp.Or(err, fmt.Errorf("%w: no copy of message %v is pending, and only a pending one can be parked", store.ErrConflict, span))
	}
	for i, p := range pending {
		e, err := p.lane.entry(p.seq)
		if err == nil {
			err = makeDead(t, p.lane, e, cause, i == 0)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (o *Outbox[Tx]) retrySpan(ctx context.Context, span ids.Span) error {
	return o.releaseSpan(ctx, span, func(t *txn, lt *laneTxn, d *entry) error {
		if err := checkRetryNow(t, lt, d); err != nil {
			return err
		}
		return o.revive(t, lt, d)
	})
}

// releaseSpan applies fn to each dead copy of a message, and only then revives what waited
// behind them: a copy that is to be dropped must not be sent as the follower of another.
// It commits in steps, and should that be cut short, the rest stay dead letters.
func (o *Outbox[Tx]) releaseSpan(ctx context.Context, span ids.Span, fn func(*txn, *laneTxn, *entry) error) error {
	if err := o.control.lockForOperator(ctx); err != nil {
		return err
	}
	defer o.control.unlockForOperator()
	var ln *lane
	var key string
	var first uint64
	err := o.storage.update(ctx, func(t *txn) error {
		rec, err := lookupSpan(t, span)
		if err != nil || rec.State != Dead {
			return cmp.Or(err, fmt.Errorf("dead letter %v %w", span, store.ErrNotFound))
		}
		lt, seq, err := locate(t, span.First.String())
		if err != nil {
			return err
		}
		ln, key, first = lt.lane, rec.Key, seq
		return parkHeldCopies(t)
	})
	end := first + uint64(span.Count)
	for from := first; err == nil && from < end; {
		var seqs []uint64
		seqs, _, err = o.stepOfDead(ctx, ln, from, func(t *txn, lt *laneTxn, d *entry) (bool, error) {
			if d.seq >= end {
				return false, nil
			}
			return true, fn(t, lt, d)
		})
		if len(seqs) == 0 {
			break
		}
		from = seqs[len(seqs)-1] + 1
	}
	if err != nil {
		return err
	}
	return o.reviveAllFollowers(ctx, span.String(), ln.number, key)
}
