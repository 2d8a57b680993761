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
	var latest atomic.Pointer[conn.Router]
	previous := nc.ErrorHandler()
	nc.SetErrorHandler(func(nc *nats.Conn, sub *nats.Subscription, err error) {
		if router := latest.Load(); router != nil {
			router.HandleError(err)
		}
		if previous != nil {
			previous(nc, sub, err)
		}
	})
	l := newLink(opts, "a wrapped connection")
	go l.run(func() (*session, error) {
		s, ready := newSession(l, ""), make(chan struct{})
		// Any call on nc may wait behind a blocked write, and Close must not.
		go follow(l, nc, s, ready)
		select {
		case <-ready:
			latest.Store(s.api.Router)
			return s, nil
		case <-s.Done():
			return nil, errConnecting
		}
	})
	return l, nil
}

// follow starts s once nc is up, and ends s when the status of nc next changes.
func follow(l *Link, nc *nats.Conn, s *session, ready chan<- struct{}) {
	changes := nc.StatusChanged()
	defer nc.RemoveStatusListener(changes)
	for len(changes) > 0 || !nc.IsConnected() {
		if nc.IsClosed() {
			l.cancel()
		} else if err := conn.CloseReason(nc); err != nil {
			l.set(nil, fmt.Errorf("the wrapped connection is down: %w", err))
		}
		select {
		case <-changes:
		case <-s.Done():
			return
		}
	}
	s.conn.Attach(nc)
	s.leaf.detect()
	if u, err := url.Parse(nc.ConnectedUrl()); err == nil {
		s.conn.Server = display(u)
	}
	close(ready)
	select {
	case <-changes:
		s.conn.End(fmt.Errorf("lost the connection to %s", s.conn.Server))
	case <-s.Done():
		if errors.Is(s.conn.Down(), conn.ErrStalled) {
			_ = nc.ForceReconnect() // fails only if closed, which the next session sees
		}
	}
}
