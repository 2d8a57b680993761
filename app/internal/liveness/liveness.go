// Package liveness decides whether a node's process is worth leaving alone, for
// /healthz and for systemd's watchdog alike. It knows neither of the two.
package liveness

import (
	"context"
	"errors"
	"time"

	"github.com/edgepost/edgepost/app"
)

// hung is how long a transaction of the process may stay open. It is twice the
// time that a handler has by default.
const hung = time.Minute

// Check fails if the store cannot be read, or if the process is stuck in a
// write. It writes nothing. What a restart cannot heal is no failure: a link
// that is down, a full disk, or a lock that another program holds.
func Check[Tx any](ctx context.Context, node *app.Node[Tx]) error {
	s, err := node.Status(ctx)
	if err == nil && s.Store.WritingSeconds >= hung.Seconds() {
		return errors.New(s.Store.Stalled)
	}
	return err
}
