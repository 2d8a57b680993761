// Package conn owns one connection to a NATS server. It must not know streams
// or packs, and it never reconnects: a [Conn] that has ended stays ended.
//
// No wait has a fixed timeout, since a slow link may need minutes for a
// message. A call that waits long has the watchdog ping the server, and goes on
// waiting while bytes move. If none do, the Conn ends with [ErrStalled]. If
// pings come back and the reply does not, only the call fails, with [ErrNoAnswer].
// Pings stop at the nearest server, so a call also outwaits the [Transfers]
// beyond it that may be in its way.
//
// A [Router] stands on a Conn, and brings each reply and each denied permission
// to the [Mailbox] of the call that waits for it.
package conn

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/internal/deflated"
	"github.com/edgepost/edgepost/transport"
)

// The two ways in which a wait for the server runs out.
var (
	ErrStalled  = errors.New("nothing gets through")
	ErrNoAnswer = errors.New("the server is reachable, but JetStream did not answer")
)

// Shared is what the successive connections of a link have in common.
type Shared struct {
	StallTimeout time.Duration
	InboxPrefix  string
	Logger       *slog.Logger
	Traffic      Traffic
	Sessions     tls.ClientSessionCache // of TLS with a gate
	warned       sync.Map               // the keys given to WarnOnce
}

// WarnOnce logs only the first warning with that key in the link's life.
func (s *Shared) WarnOnce(key, text string, attrs ...any) {
	if _, told := s.warned.LoadOrStore(key, struct{}{}); !told {
		s.Logger.Warn(text, attrs...)
	}
}

// Conn is one unbroken connection.
type Conn struct {
	Shared *Shared
	Server string                  // for errors and logs; holds no secret
	NATS   *nats.Conn              // may block behind a write, so use it within Do
	Ctx    context.Context         // ends with the connection, and its cause says why
	End    context.CancelCauseFunc // breaks the connection
	Moved  atomic.Bool             // a message has got through, in either direction
	Peer   tls.ConnectionState     // zero without TLS, and on a wrapped connection

	Transfers Transfers

	link       context.Context // ends when the link is closed
	socket     *socket         // nil on a wrapped connection
	maxPayload atomic.Int64
	watchdog   watchdog
}

// New returns a connection that ends with link at the latest. [Dial] or
// [Conn.Attach] makes it usable, and it can be ended while they are under way.
func New(link context.Context, shared *Shared, server string) *Conn {
	c := &Conn{Shared: shared, Server: server, link: link}
	c.Ctx, c.End = context.WithCancelCause(link)
	c.watchdog = watchdog{timeout: shared.StallTimeout, done: c.Ctx.Done(), ping: c.ping, progress: c.progress}
	c.watchdog.stalled = func(after time.Duration) {
		c.End(fmt.Errorf("no sign of %s for %v: %w", c.Server, after.Round(time.Millisecond), ErrStalled))
	}
	return c
}

// Attach gives c a client that is connected.
func (c *Conn) Attach(nc *nats.Conn) {
	c.NATS = nc
	c.maxPayload.Store(nc.MaxPayload())
}

// Serve watches the connection until it ends, and returns why it did. It then
// closes a dialled client, and leaves a wrapped one open.
func (c *Conn) Serve() error {
	c.watchdog.watchIdle()
	if c.socket != nil {
		c.NATS.Close()
	}
	return context.Cause(c.Ctx)
}

// Err returns why a call with ctx cannot go on, or nil. The end of the
// connection is a [transport.ErrDown].
func (c *Conn) Err(ctx context.Context) error {
	if ctx.Err() == nil && c.Ctx.Err() != nil {
		return c.Down()
	}
	return ctx.Err()
}

// Down is the error of calls on a connection that has ended.
func (c *Conn) Down() error {
	if c.link.Err() != nil {
		return fmt.Errorf("%w: %w", transport.ErrDown, transport.ErrClosed)
	}
	return fmt.Errorf("%w: %w", transport.ErrDown, context.Cause(c.Ctx))
}

// Compressed reports whether the connection carries the compressed stream.
func (c *Conn) Compressed() bool { return c.Peer.NegotiatedProtocol == deflated.Protocol }

// MaxPayload returns the server's max_payload, and does not block.
func (c *Conn) MaxPayload() int { return int(c.maxPayload.Load()) }

// RefreshMaxPayload picks up an account's own max_payload, which the server
// tells only after the handshake.
func (c *Conn) RefreshMaxPayload(ctx context.Context) error {
	return c.Do(ctx, func() error {
		c.maxPayload.Store(c.NATS.MaxPayload())
		return nil
	})
}

// ProbeDelay is how long a call waits for an answer before the server is pinged.
func (c *Conn) ProbeDelay() time.Duration { return c.watchdog.probeDelay() }

// AddBulk counts bytes of large messages as on their way, or with a negative
// number as arrived. The watchdog allows such bytes more time.
func (c *Conn) AddBulk(bytes int) { c.watchdog.bulk.Add(int64(bytes)) }

// Do runs f, which uses the client, but does not wait for f once ctx or the
// connection has ended. An error from f ends the connection, unless the client
// merely refused a message.
func (c *Conn) Do(ctx context.Context, f func() error) error {
	if err := c.Err(ctx); err != nil {
		return err
	}
	done := make(chan error, 1)
	go func() { done <- f() }()
	for {
		failure, err := await(ctx, c, done, 0)
		switch {
		case errors.Is(err, ErrNoAnswer):
			// The connection is alive, and f has more to write.
		case err != nil || failure == nil:
			return err
		case c.Err(ctx) != nil:
			return c.Err(ctx)
		case IsRefusedByClient(failure):
			return failure
		default:
			c.fail(failure)
			return c.Down()
		}
	}
}

// IsRefusedByClient reports whether nats.go would not send a message at all,
// which says nothing against the connection.
func IsRefusedByClient(err error) bool {
	return errors.Is(err, nats.ErrMaxPayload) || errors.Is(err, nats.ErrBadSubject) || errors.Is(err, nats.ErrBadHeaderMsg)
}

// await receives from ch. When that takes longer than expected it probes the
// connection, so that it waits for as long as bytes move and no longer.
func await[T any](ctx context.Context, c *Conn, ch <-chan T, expected time.Duration) (value T, err error) {
	select {
	case value = <-ch:
		return value, nil
	default:
	}
	timer := time.NewTimer(expected + c.ProbeDelay())
	defer timer.Stop()
	var pong <-chan struct{}
	// The first pong may be that of a ping which went out before our request.
	for pongs := 0; ; {
		select {
		case value = <-ch:
			return value, nil
		case <-timer.C:
			if pongs == 2 {
				return value, ErrNoAnswer
			}
			pong = c.watchdog.probe()
		case <-pong:
			pong = nil
			pongs++
			timer.Reset(c.ProbeDelay())
		case <-c.Ctx.Done():
			return value, c.Err(ctx)
		case <-ctx.Done():
			return value, ctx.Err()
		}
	}
}

// publish may block. Without a socket to count at, it counts the message.
func (c *Conn) publish(m *nats.Msg) error {
	if c.socket != nil {
		return c.NATS.PublishMsg(m)
	}
	size := uint64(m.Size())
	c.Shared.Traffic.offered.Add(size)
	err := c.NATS.PublishMsg(m)
	if err == nil {
		c.Shared.Traffic.out.Add(size)
	}
	return err
}

// countReceived counts m where there is no socket to count at.
func (c *Conn) countReceived(m *nats.Msg) {
	if c.socket == nil {
		c.Shared.Traffic.in.Add(uint64(m.Size()))
	}
}

// subscribe may block. The subscription lasts as long as ctx.
func (c *Conn) subscribe(ctx context.Context, filter, queue string, fn nats.MsgHandler) error {
	sub, err := c.NATS.QueueSubscribe(filter, queue, fn)
	if err == nil {
		context.AfterFunc(ctx, func() { _ = sub.Unsubscribe() }) // fails only if there is nothing to undo
	}
	return err
}

func (c *Conn) ping() bool {
	// The client insists on a deadline, but a ping may queue for any time.
	ctx, cancel := context.WithTimeout(c.Ctx, 24*time.Hour)
	defer cancel()
	err := c.NATS.FlushWithContext(ctx)
	if err != nil {
		c.fail(err)
	}
	return err == nil
}

func (c *Conn) progress() (p progress) {
	p.in, p.out = int64(c.Shared.Traffic.in.Load()), int64(c.Shared.Traffic.out.Load())
	if c.socket != nil {
		queued, unanswered := c.socket.backlog()
		p.out, p.unanswered = p.out-int64(queued), unanswered
	}
	return p
}

// fail ends the connection for an error of the client. It waits a moment for
// the client's own report of the close, which has the better reason.
func (c *Conn) fail(err error) {
	select {
	case <-c.Ctx.Done():
	case <-time.After(50 * time.Millisecond):
		c.End(fmt.Errorf("lost the connection to %s: %w", c.Server, err))
	}
}
