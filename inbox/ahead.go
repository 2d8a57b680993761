package inbox

import (
	"context"
	"time"
)

// In a backlog the store and the handler work at the same time. While a batch is out, the
// one before is recorded, and the next is chosen as if this one had succeeded. That choice
// is used only if it has, and so soon that no alarm, retry or expiry waits long for it.
const (
	aheadKeeps = 100 * time.Millisecond
	// aheadCost is about what that costs for each message. A quicker handler would gain nothing.
	aheadCost = 2 * time.Microsecond
)

// lookAhead starts that work for c. The runner's own state belongs to it until it has sent
// its choice, which may be empty.
func (b *bulkRunner[Tx]) lookAhead(ctx context.Context, c choice) <-chan choice {
	next, limit := make(chan choice, 1), b.sizer.limit()
	if !c.full || b.watch != trusted || b.sizer.doubt > 0 || b.sizer.each < aheadCost {
		close(next)
		return next
	}
	go func() {
		defer close(next)
		// A failure here is met again, and reported, when c is recorded.
		if b.record(ctx) != nil {
			return
		}
		var ahead choice
		err := b.w.db.update(ctx, b.w.route, func(t *txn) error {
			ahead = preview(t, c.steps, limit)
			return errNoChange
		})
		if err == nil {
			next <- ahead
		}
	}()
	return next
}

// runAhead handles the batch that was chosen ahead, unless that is too long ago.
func (b *bulkRunner[Tx]) runAhead(ctx context.Context) error {
	c := b.ahead
	b.ahead = choice{}
	leave := shareGate(b.w.route)
	defer leave()
	if time.Since(c.made) > aheadKeeps {
		return nil
	}
	return b.handle(ctx, c)
}
