// Package intake enqueues messages whose sender can no longer be told of a
// refusal, such as committed rows and MQTT messages. It knows no source.
package intake

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"time"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
)

// excerpt is what is kept of a payload that the quota could never hold.
const excerpt = 256

// WorthLogging is the number of failures in a row at which a source logs that it is
// stalled. A full outbox that is draining fails a few times between any two commits.
const WorthLogging = 6

// RetryDelay returns how long a source waits after so many failures in a row.
func RetryDelay(failures int) time.Duration {
	return backoff.Delay(failures, 20*time.Millisecond, time.Second)
}

// Enqueue adds m to tx, as a dead letter if the outbox can never take it. It
// returns the reason for that as refusal. After an error, roll tx back. copies is tx's own.
func Enqueue[Tx any](ctx context.Context, node *app.Node[Tx], tx Tx, copies *Copies, m outbox.Message) (refusal, err error) {
	if copies.Enough() {
		return nil, ErrEnough
	}
	id, err := node.Enqueue(ctx, tx, m)
	copies.Count(id, m)
	if wire.Unsendable(err) {
		return err, Bury(ctx, node, tx, m, err)
	}
	return nil, err
}

// Bury adds m to tx as a dead letter. If it is larger than the whole quota,
// only its start is kept, since it would otherwise block its source for good.
func Bury[Tx any](ctx context.Context, node *app.Node[Tx], tx Tx, m outbox.Message, cause error) error {
	_, err := node.Outbox().EnqueueDead(ctx, tx, m, cause)
	if !errors.Is(err, store.ErrTooLarge) {
		return err
	}
	start := Start(outbox.Message{Subject: m.Subject[:min(len(m.Subject), excerpt)], Data: m.Data}, len(m.Data))
	cause = fmt.Errorf("only the start of this message was kept, since all of it would not fit the quota: %.1000s", cause.Error())
	_, err = node.Outbox().EnqueueDead(ctx, tx, start, cause)
	return err
}

// Start cuts m's payload down to an excerpt, for a dead letter that stands for a
// payload of size bytes. It adds a header that no message may have, or a retry
// would send the excerpt as if it were the whole.
func Start(m outbox.Message, size int) outbox.Message {
	headers := map[string]string{"Edgepost-Truncated": strconv.Itoa(size)}
	maps.Copy(headers, m.Headers)
	m.Data, m.Headers = m.Data[:min(len(m.Data), excerpt)], headers
	return m
}

// Commit commits as many of up to limit items as go through, and returns their
// number. Fill works through the items in order, and returns how many it got
// through. If it fails part of the way, it is run again for just those, so an
// error from Commit is that of the first item or of the store.
func Commit[Tx any](ctx context.Context, db store.DB[Tx], limit int, fill func(tx Tx, limit int) (int, error)) (int, error) {
	for {
		n := 0
		err := db.Update(ctx, func(tx Tx) (err error) {
			n, err = fill(tx, limit)
			return err
		})
		switch {
		case err == nil:
			return n, nil
		case n == 0 || n >= limit || !errors.Is(err, store.ErrFull):
			return 0, err
		}
		limit = n
	}
}
