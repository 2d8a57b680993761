package jetstream

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/transport/jetstream/internal/conn"
)

// Wrap returns a link over a connection that the caller owns. The connection
// does its own reconnecting, so give it nats.MaxReconnects(-1),
// nats.RetryOnFailedConnect(true) and nats.ReconnectBufSize(-1). The link is
// closed when the connection is.
//
// Wrap adds to the connection's error handler, the only place where a denied
// subject shows, so set yours first. It forces a reconnect when the link stalls.
func Wrap(nc *nats.Conn, opts Options) (*Link, error) {
	if nc == nil || nc.IsClosed() {
		return nil, invalid(errors.New("the connection to wrap is nil or closed"))
	}
	if err := opts.normalize(); err != nil {
		return nil, invalid(err)
	}
	opts.InboxPrefix = cmp.Or(opts.InboxPrefix, nc.Opts.InboxPrefix)
	w := &wrapper{link: newLink(opts, "a wrapped connection"), nc: nc}
	previous := nc.ErrorHandler()
	nc.SetErrorHandler(func(nc *nats.Conn, sub *nats.Subscription, err error) {
		if router := w.latest.Load(); router != nil {
			router.HandleError(err)
		}
		if previous != nil {
			previous(nc, sub, err)
		}
	})
	go w.link.run(w.connect)
	return w.link, nil
}

// wrapper divides the life of a user's connection into sessions.
type wrapper struct {
	link   *Link
	nc     *nats.Conn
	latest atomic.Pointer[conn.Router] // of the latest session
}

// connect leaves all calls on the connection to a goroutine, since any of
// them may wait behind a blocked write.
func (w *wrapper) connect() (*session, error) {
	s := newSession(w.link, "")
	ready := make(chan struct{})
	go w.follow(s, ready)
	select {
	case <-ready:
		w.latest.Store(s.api.Router)
		return s, nil
	case <-s.Done():
		return nil, errConnecting
	}
}

// follow starts s once the connection is up, and ends it at the next change.
func (w *wrapper) follow(s *session, ready chan<- struct{}) {
	changes := w.nc.StatusChanged()
	defer w.nc.RemoveStatusListener(changes)
	for len(changes) > 0 || !w.nc.IsConnected() {
		if w.nc.IsClosed() {
			w.link.cancel()
		} else if err := conn.CloseReason(w.nc); err != nil {
			w.link.set(nil, fmt.Errorf("the wrapped connection is down: %w", err))
		}
		select {
		case <-changes:
		case <-s.Done():
			return
		}
	}
	s.conn.Attach(w.nc)
	s.leaf.detect()
	if u, err := url.Parse(w.nc.ConnectedUrl()); err == nil {
		s.conn.Server = display(u)
	}
	close(ready)
	select {
	case <-changes:
		s.conn.End(fmt.Errorf("lost the connection to %s", s.conn.Server))
	case <-s.Done():
		if errors.Is(s.conn.Down(), conn.ErrStalled) {
			_ = w.nc.ForceReconnect() // fails only if closed, which the next session sees
		}
	}
}
