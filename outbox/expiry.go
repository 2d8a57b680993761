package outbox

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

// errNothingToWrite rolls a transaction back, which costs no sync.
var errNothingToWrite = errors.New("nothing to write")

// expiry drops pending messages whose TTL has run out, so that they free their
// room while the link is down. The relay checks each message again itself.
type expiry struct {
	storage   *storage
	control   *control
	next      atomic.Int64  // no pending message expires before this running time
	restUntil time.Duration // no sweep starts before this; only upkeep uses it
}

// watch makes sure that a sweep comes in time for the new message e.
func (x *expiry) watch(t *txn, e *entry) {
	if e.msg.TTL > 0 && x.lowerNext(e.deadline()) {
		t.data.Notify(x.control.wakeUpkeep)
	}
}

func (x *expiry) lowerNext(to time.Duration) (lowered bool) {
	for next := x.next.Load(); next > int64(to); next = x.next.Load() {
		if x.next.CompareAndSwap(next, int64(to)) {
			return true
		}
	}
	return false
}

func (x *expiry) due() time.Duration { return max(x.restUntil, time.Duration(x.next.Load())) }

// sweep drops all that has expired, if a sweep is due.
func (x *expiry) sweep(ctx context.Context) error {
	start := x.storage.clock.now()
	if x.due() > start {
		return nil
	}
	// The reset happens under the store's write lock, so that each message is
	// either seen below or lowers the time again.
	err := x.storage.update(ctx, func(*txn) error {
		x.next.Store(int64(never))
		return errNothingToWrite
	})
	if !errors.Is(err, errNothingToWrite) {
		return err
	}
	for _, ln := range x.storage.lanes {
		for from := uint64(1); from != 0 && !ln.holdsCopies(); {
			if from, err = x.sweepStep(ctx, ln, from); err != nil {
				x.lowerNext(0)
				return err
			}
		}
	}
	// A sweep reads the backlog, so a long sweep is followed by a long rest.
	end := x.storage.clock.now()
	x.restUntil = end + min(10*time.Minute, max(time.Second, 50*(end-start)))
	return nil
}

// sweepStep returns the sequence to go on from, or 0 at the end of the lane.
func (x *expiry) sweepStep(ctx context.Context, ln *lane, from uint64) (next uint64, err error) {
	var expired []uint64
	err = x.storage.view(ctx, inLane(ln.number, func(t *txn, lt *laneTxn) error {
		var step step
		for e, err := range lt.log.Scan(max(from, lt.state.firstDroppable())) {
			if err != nil || e.Seq > lt.state.expiring {
				return err
			}
			if !step.take(e.Value) {
				next = e.Seq
				break
			}
			switch head := peek(e.Value); {
			case e.Damaged || head.msg.TTL <= 0:
			case head.expired(t.now):
				expired = append(expired, e.Seq)
			default:
				x.lowerNext(head.deadline())
			}
		}
		return nil
	}))
	if err != nil || len(expired) == 0 {
		return next, err
	}
	defer x.control.announce()
	return next, x.storage.update(ctx, inLane(ln.number, func(_ *txn, lt *laneTxn) error {
		for _, seq := range expired {
			e, err := lt.entry(seq)
			if e.whole() && seq >= lt.state.firstDroppable() {
				err = lt.drop(&e, &lt.state.dropped.Expired)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}))
}
