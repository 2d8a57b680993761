// Package liveness decides whether a node's process is worth leaving alone, for
// /healthz and for systemd's watchdog alike. It knows neither of the two.
package liveness

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/edgepost/edgepost/app"
)

// hung is how long a transaction of the process may stay open. It is twice the
// time that a handler has by default.
const hung = time.Minute

// ErrServer is the failure of a server in the process.
var ErrServer = errors.New("the embedded server does not recover")

// Check fails if the store cannot be read, if the process is stuck in a write, or
// if its own server cannot be brought back. It writes nothing. What a restart
// cannot heal is no failure: a link that is down, a full disk, or a lock that
// another program holds.
func Check[Tx any](ctx context.Context, node *app.Node[Tx]) error {
	s, err := node.Status(ctx)
	switch {
	case err != nil:
		return err
	case s.Store.WritingSeconds >= hung.Seconds():
		return errors.New(s.Store.Stalled)
	case s.Link.Failed:
		return fmt.Errorf("%w (%s)", ErrServer, s.Link.Error)
	}
	return nil
}
