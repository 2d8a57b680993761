package rabbitmq

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// A broker is given up once it has been silent for one and a half heartbeats.
	heartbeat = 20 * time.Second
	// dialTimeout covers the connection, TLS and the login.
	dialTimeout = 20 * time.Second
	// closeTimeout is how long a broker gets to agree to a close.
	closeTimeout = time.Second
)

// connection is one to a broker. It does not mend itself: dial again.
//
// No call of the client obeys a context, and a broker under an alarm reads nothing.
// So a call is ended by cutting the socket, which fails all that use the connection.
type connection struct {
	amqp   *amqp.Connection
	stream *steadyStream
	// socket lies below TLS, whose own Close would write.
	socket net.Conn
	gate   *gate
	broker string
}

// dial connects and logs in. ctx covers only that. The broker's tools show the
// connection under name.
func (a address) dial(ctx context.Context, name string) (*connection, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, dialTimeout, fmt.Errorf("no answer within %v", dialTimeout))
	defer cancel()
	c, err := a.connect(ctx, name)
	if err == nil {
		return c, nil
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return nil, fmt.Errorf("connect to RabbitMQ at %s: %w", a.hostPort(), err)
}

func (a address) connect(ctx context.Context, name string) (*connection, error) {
	login, err := a.login()
	if err != nil {
		return nil, err
	}
	var secure *tls.Config
	if a.tls {
		secure, err = a.endpoint.TLS(a.host)
		if err != nil {
			return nil, err
		}
	}
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", a.hostPort())
	if err != nil {
		return nil, err
	}
	c := &connection{socket: socket, gate: newGate(), broker: a.hostPort()}
	release := c.cutWhenDone(ctx)
	err = c.open(ctx, secure, amqp.Config{
		SASL: login, Vhost: a.vhost, Heartbeat: heartbeat, Locale: "en_US",
		Properties: amqp.Table{"product": "edgepost", "connection_name": name},
	})
	if !release() && err == nil {
		err = ctx.Err()
	}
	if err != nil {
		c.cut()
		return nil, a.explainRefusal(err)
	}
	return c, nil
}

// login returns the ways to log in, the best first.
func (a address) login() ([]amqp.Authentication, error) {
	guest := &amqp.PlainAuth{Username: "guest", Password: "guest"}
	switch {
	case a.user == "" && a.endpoint.CertFile != "":
		return []amqp.Authentication{&amqp.ExternalAuth{}, guest}, nil
	case a.user == "":
		return []amqp.Authentication{guest}, nil
	}
	password, err := a.endpoint.Password(a.password)
	return []amqp.Authentication{&amqp.PlainAuth{Username: a.user, Password: password}}, err
}

func (c *connection) open(ctx context.Context, secure *tls.Config, cfg amqp.Config) (err error) {
	stream := c.socket
	if secure != nil {
		client := tls.Client(c.socket, secure)
		if err := client.HandshakeContext(ctx); err != nil {
			return fmt.Errorf("TLS: %w", err)
		}
		stream = client
	}
	c.stream = &steadyStream{conn: stream, gate: c.gate}
	c.amqp, err = amqp.Open(c.stream, cfg)
	return err
}

// explainRefusal says what a failed handshake means. It names no user, who may be a token.
func (a address) explainRefusal(err error) error {
	failure, ok := errors.AsType[*amqp.Error](err)
	switch {
	case !ok:
		return err
	case errors.Is(err, amqp.ErrCredentials) && a.user == "":
		return errors.New("the login was refused: the URL names no user, so it was that of the client certificate or of guest")
	case errors.Is(err, amqp.ErrCredentials), failure.Code == amqp.AccessRefused && failure.Server:
		return errors.New("the login was refused: check the user and the password")
	case errors.Is(err, amqp.ErrSASL):
		return errors.New("the login was refused: the broker takes no password, or no client certificate, as a login")
	case errors.Is(err, amqp.ErrVhost), failure.Code == amqp.NotAllowed:
		return fmt.Errorf("the virtual host %q is missing or down, is at a limit, or is closed to this user", a.vhost)
	case failure.Server:
		return errors.New(failure.Reason)
	case !a.tls && !strings.Contains(failure.Reason, "timeout"):
		return fmt.Errorf("no answer in AMQP 0-9-1 (%s): check the port, and whether it needs amqps://", failure.Reason)
	}
	return fmt.Errorf("no answer in AMQP 0-9-1 (%s)", failure.Reason)
}

// explain words an error of the client for people. errors.As still finds the *amqp.Error.
func (c *connection) explain(err error) error {
	failure, ok := errors.AsType[*amqp.Error](err)
	switch {
	case !ok:
		return fmt.Errorf("the connection to RabbitMQ at %s is lost: %w", c.broker, err)
	case failure.Server:
		return &explained{fmt.Sprintf("RabbitMQ at %s says: %s", c.broker, failure.Reason), err}
	}
	return &explained{fmt.Sprintf("the connection to RabbitMQ at %s is lost: %s", c.broker, failure.Reason), err}
}

// explained is an error in other words.
type explained struct {
	text  string
	cause error
}

func (e *explained) Error() string { return e.text }
func (e *explained) Unwrap() error { return e.cause }

// cut ends the connection at once. It may be called at any time, and more than once.
func (c *connection) cut() {
	c.gate.lift()
	_ = c.socket.Close()
}

// cutWhenDone makes the calls until release obey ctx. release reports whether it came in time.
func (c *connection) cutWhenDone(ctx context.Context) (release func() bool) {
	return context.AfterFunc(ctx, c.cut)
}

// close takes leave of the broker, which then has all that was sent. It cuts the
// connection if that takes longer than ctx or closeTimeout allows.
func (c *connection) close(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, closeTimeout)
	defer cancel()
	defer c.cut()
	defer c.cutWhenDone(ctx)()
	_ = c.amqp.Close() // It fails only if the connection is gone already.
}
