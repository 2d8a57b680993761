package jetstream

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"sync/atomic"

	"github.com/nats-io/nats.go"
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
	if err := opts.settle(); err != nil {
		return nil, invalid(err)
	}
	opts.InboxPrefix = cmp.Or(opts.InboxPrefix, nc.Opts.InboxPrefix)
	w := &wrapper{link: newLink(opts, "a wrapped connection"), nc: nc}
	nc.SetErrorHandler(chain(func(nc *nats.Conn, sub *nats.Subscription, err error) {
		if s := w.latest.Load(); s != nil {
			s.notice(nc, sub, err)
		}
	}, nc.ErrorHandler()))
	go w.link.run(w.connect)
	return w.link, nil
}

// wrapper cuts the life of a user's connection into sessions.
type wrapper struct {
	link   *Link
	nc     *nats.Conn
	latest atomic.Pointer[session]
}

// connect leaves all calls on the connection to a goroutine, since any of
// them may wait behind a blocked write.
func (w *wrapper) connect() (*session, error) {
	s := newSession(w.link, "")
	ready := make(chan struct{})
	go w.follow(s, ready)
	select {
	case <-ready:
		w.latest.Store(s)
		return s, nil
	case <-s.ctx.Done():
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
		} else if err := closeReason(w.nc); err != nil {
			w.link.set(nil, fmt.Errorf("the wrapped connection is down: %w", err))
		}
		select {
		case <-changes:
		case <-s.ctx.Done():
			return
		}
	}
	s.attach(w.nc)
	if u, err := url.Parse(w.nc.ConnectedUrl()); err == nil {
		s.server = display(u)
	}
	close(ready)
	select {
	case <-changes:
		s.end(fmt.Errorf("lost the connection to %s", s.server))
	case <-s.ctx.Done():
		if errors.Is(s.down(), errStalled) {
			_ = w.nc.ForceReconnect() // fails only if closed, which the next session sees
		}
	}
}
