package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/nats-io/nats.go"
)

// Dial returns a link to the servers at urls, which commas separate. It does
// not wait for a connection, and so fails only for options that cannot work.
func Dial(urls string, opts Options) (*Link, error) {
	if err := opts.settle(); err != nil {
		return nil, invalid(err)
	}
	first, client, err := newTarget(urls, opts)
	if err != nil {
		return nil, invalid(err)
	}
	opts.InboxPrefix = client.InboxPrefix
	l := newLink(opts, first.shown)
	l.target = first
	go l.run(l.dialAny)
	return l, nil
}

// dialAny tries each server once, and reports every failure.
func (l *Link) dialAny() (s *session, failures error) {
	l.mu.Lock()
	to := l.target
	l.mu.Unlock()
	client, err := to.opts.ClientOptions()
	if err != nil {
		return nil, err
	}
	// One connection is one session, and the session watches its progress.
	client.AllowReconnect, client.RetryOnFailedConnect = false, false
	client.PingInterval, client.FlusherTimeout = 0, 0
	client.SkipHostLookup = true
	for _, u := range to.servers {
		s := newSession(l, display(u))
		if !l.beginDial(s, to) {
			s.end(errReloaded)
			return nil, errReloaded
		}
		switch err := s.dial(forServer(client, u)); {
		case err == nil:
			return s, nil
		case failures == nil:
			failures = fmt.Errorf("connect to %s: %w", display(u), err)
		default:
			failures = fmt.Errorf("%s; to %s: %w", failures.Error(), display(u), err)
		}
	}
	return nil, failures
}

// beginDial puts s where Reload can end it, unless the target has changed.
func (l *Link) beginDial(s *session, to *target) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.dialed = s
	return l.target == to
}

func (s *session) dial(client nats.Options) error {
	s.login = loginOf(client)
	d := &dialer{session: s, client: client}
	client.CustomDialer = d
	if client.InProcessServer != nil {
		client.InProcessServer = d
		s.server = "embedded"
	}
	client.AsyncErrorCB = chain(s.notice, client.AsyncErrorCB)
	client.ClosedCB = func(nc *nats.Conn) {
		s.end(fmt.Errorf("lost the connection to %s: %w", s.server, cmp.Or(closeReason(nc), io.EOF)))
		if d.client.ClosedCB != nil {
			d.client.ClosedCB(nc)
		}
	}
	nc, err := client.Connect()
	if err != nil {
		s.end(err)
		if errors.Is(context.Cause(s.ctx), errReloaded) {
			return errReloaded
		}
		return cmp.Or(d.err, err)
	}
	s.peer, _ = nc.TLSConnectionState() // fails without TLS
	s.attach(nc)
	s.release = nc.Close
	return nil
}

// closeReason passes over a denial, which is remembered but closes nothing.
func closeReason(nc *nats.Conn) error {
	if err := nc.LastError(); !errors.Is(err, nats.ErrPermissionViolation) {
		return err
	}
	return nil
}

func chain(first, second nats.ErrHandler) nats.ErrHandler {
	return func(nc *nats.Conn, sub *nats.Subscription, err error) {
		first(nc, sub, err)
		if second != nil {
			second(nc, sub, err)
		}
	}
}

// dialer gives a session its socket.
type dialer struct {
	session *session
	client  nats.Options // as the user set them
	err     error        // kept because nats.go hides a refusal
}

func (d *dialer) Dial(network, address string) (net.Conn, error) {
	if d.client.CustomDialer != nil {
		return d.open(func() (net.Conn, error) { return d.client.CustomDialer.Dial(network, address) })
	}
	// Keep-alives would cost more than all else on an idle link.
	plain := net.Dialer{Timeout: d.client.Timeout, KeepAlive: -1}
	if d.client.Dialer != nil {
		plain = *d.client.Dialer
	}
	return d.open(func() (net.Conn, error) { return plain.DialContext(d.session.ctx, network, address) })
}

func (d *dialer) InProcessConn() (net.Conn, error) {
	return d.open(d.client.InProcessServer.InProcessConn)
}

// SkipTLSHandshake passes on the wish of a dialer that does TLS itself.
func (d *dialer) SkipTLSHandshake() bool {
	custom, ok := d.client.CustomDialer.(interface{ SkipTLSHandshake() bool })
	return ok && custom.SkipTLSHandshake()
}

// open does not wait for a dial once the session has ended, and closes the
// socket when it does, which frees whatever is blocked on it.
func (d *dialer) open(dial func() (net.Conn, error)) (net.Conn, error) {
	s := d.session
	var conn net.Conn
	done := make(chan error, 1)
	go func() {
		opened, err := dial()
		if err == nil {
			conn = opened
			context.AfterFunc(s.ctx, func() { opened.Close() })
		}
		done <- err
	}()
	select {
	case d.err = <-done:
	case <-s.ctx.Done():
		d.err = s.ctx.Err()
	}
	if d.err != nil {
		return nil, d.err
	}
	s.socket = &socket{Conn: conn, traffic: &s.link.traffic}
	return s.socket, nil
}
