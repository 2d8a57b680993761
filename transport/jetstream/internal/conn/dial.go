package conn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/nats-io/nats.go"
)

// Dial connects c to the one server that opts name, and ends c if it fails.
// Errors that the server sends outside any reply go to onError.
func Dial(c *Conn, opts nats.Options, onError func(error)) error {
	d, client := &dialer{conn: c, opts: opts}, opts
	// A Conn is one connection, and its own watchdog sees to its progress.
	client.AllowReconnect, client.RetryOnFailedConnect = false, false
	client.PingInterval, client.FlusherTimeout = 0, 0
	client.SkipHostLookup, client.CustomDialer = true, d
	if opts.InProcessServer != nil {
		client.InProcessServer, c.Server = d, "embedded"
	}
	client.AsyncErrorCB = func(nc *nats.Conn, sub *nats.Subscription, err error) {
		onError(err)
		if opts.AsyncErrorCB != nil {
			opts.AsyncErrorCB(nc, sub, err)
		}
	}
	client.ClosedCB = func(nc *nats.Conn) {
		c.End(fmt.Errorf("lost the connection to %s: %w", c.Server, cmp.Or(CloseReason(nc), io.EOF)))
		if opts.ClosedCB != nil {
			opts.ClosedCB(nc)
		}
	}
	nc, err := client.Connect()
	if err != nil {
		c.End(err)
		return cmp.Or(d.err, err)
	}
	c.Peer, _ = nc.TLSConnectionState() // fails unless nats.go has done TLS
	if d.upgrader != nil && d.upgrader.due {
		c.Peer = d.upgrader.peer
	}
	c.Attach(nc)
	return nil
}

// CloseReason returns the client's last error, unless that is a denial, which
// the client remembers although it closes nothing.
func CloseReason(nc *nats.Conn) error {
	if err := nc.LastError(); !errors.Is(err, nats.ErrPermissionViolation) {
		return err
	}
	return nil
}

// dialer is the hook through which nats.go gets the socket of a Conn.
type dialer struct {
	conn *Conn
	opts nats.Options // as the user set them
	err  error        // kept because nats.go hides a refusal

	upgrader *upgrader // nil with a server in this process
}

func (d *dialer) Dial(network, address string) (net.Conn, error) {
	socket, err := d.dial(network, address)
	if err != nil {
		return nil, err
	}
	host, _, _ := net.SplitHostPort(address) // the dial has taken it
	d.upgrader = &upgrader{Conn: socket, opts: d.opts, host: host, sessions: d.conn.Shared.Sessions}
	return d.upgrader, nil
}

func (d *dialer) dial(network, address string) (net.Conn, error) {
	if d.opts.CustomDialer != nil {
		return d.open(func() (net.Conn, error) { return d.opts.CustomDialer.Dial(network, address) })
	}
	// Keep-alives would cost more than all else on an idle link.
	plain := cmp.Or(d.opts.Dialer, &net.Dialer{Timeout: d.opts.Timeout, KeepAlive: -1})
	return d.open(func() (net.Conn, error) { return plain.DialContext(d.conn.Ctx, network, address) })
}

func (d *dialer) InProcessConn() (net.Conn, error) {
	return d.open(d.opts.InProcessServer.InProcessConn)
}

// SkipTLSHandshake keeps nats.go from starting TLS if the user's dialer has
// done so, or the upgrader will.
func (d *dialer) SkipTLSHandshake() bool {
	custom, ok := d.opts.CustomDialer.(interface{ SkipTLSHandshake() bool })
	if ok && custom.SkipTLSHandshake() {
		return true
	}
	return d.upgrader != nil && d.upgrader.takeOver()
}

// open does not wait for a dial once the Conn has ended. The end of the Conn
// closes the socket, which frees whatever is blocked on it.
func (d *dialer) open(dial func() (net.Conn, error)) (net.Conn, error) {
	c := d.conn
	var opened net.Conn
	done := make(chan error, 1)
	go func() {
		var err error
		if opened, err = dial(); err == nil {
			context.AfterFunc(c.Ctx, func() { opened.Close() })
		}
		done <- err
	}()
	select {
	case d.err = <-done:
	case <-c.Ctx.Done():
		d.err = c.Ctx.Err()
	}
	if d.err != nil {
		return nil, d.err
	}
	c.socket = &socket{Conn: opened, traffic: &c.Shared.Traffic}
	return c.socket, nil
}
