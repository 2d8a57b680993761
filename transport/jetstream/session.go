package jetstream

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/transport"
)

// session is one connection, and all that was learnt on it.
type session struct {
	link       *Link
	opts       *Options
	server     string
	nc         *nats.Conn
	socket     *socket // nil on a wrapped connection
	maxPayload atomic.Int64
	leaf       *leafPath // nil unless JetStream may be behind a leaf node
	release    func()
	login      login // empty on a wrapped connection
	peer       tls.ConnectionState

	ctx context.Context // its cause says why the connection broke
	end context.CancelCauseFunc

	replyPrefix   string // of the replies to requests
	requests      atomic.Uint64
	subscribeOnce func() error
	answered      atomic.Bool // some request was

	upward  window
	bulk    atomic.Int64 // bytes on their way in messages that are larger than the window
	moved   atomic.Bool  // a message has got through, in either direction
	senders atomic.Int32
	readers atomic.Int32

	mu        sync.Mutex
	mailboxes map[string]*mailbox // by address
	spare     []*mailbox
	pong      chan struct{}              // of the probe under way, if any
	streams   map[string]*streamInfo     // by name
	turns     map[string]context.Context // by stream: the latest to look it up
	doubted   map[string]int             // by stream: how many messages must go alone
	denied    map[string]bool            // the ways to read back that were refused
	watched   map[string]string          // by subject: what its denial would prevent
	trails    map[string]trail           // by stream
}

func newSession(l *Link, server string) *session {
	s := &session{
		link:      l,
		opts:      &l.opts,
		server:    server,
		release:   func() {},
		mailboxes: map[string]*mailbox{},
		streams:   map[string]*streamInfo{},
		turns:     map[string]context.Context{},
		doubted:   map[string]int{},
		trails:    map[string]trail{},
		denied:    map[string]bool{},
		watched:   map[string]string{},
	}
	s.ctx, s.end = context.WithCancelCause(l.ctx)
	s.replyPrefix, s.subscribeOnce = s.inboxPrefix()+"."+token()+".", sync.OnceValue(s.subscribeToReplies)
	return s
}

// attach gives s its connection, which is up.
func (s *session) attach(nc *nats.Conn) {
	s.nc, s.leaf = nc, findLeaf(nc, s.opts.Domain)
	s.maxPayload.Store(nc.MaxPayload())
}

// Done is closed when the connection has broken.
func (s *session) Done() <-chan struct{} { return s.ctx.Done() }

// serve lasts as long as the connection, and returns why it broke.
func (s *session) serve() error {
	var setup sync.WaitGroup
	setup.Go(s.createConfigured)
	s.watchIdle()
	setup.Wait()
	s.release()
	return context.Cause(s.ctx)
}

// down is the error of calls on a session that has ended.
func (s *session) down() error {
	if s.link.ctx.Err() != nil {
		return fmt.Errorf("%w: %w", transport.ErrDown, transport.ErrClosed)
	}
	return fmt.Errorf("%w: %w", transport.ErrDown, context.Cause(s.ctx))
}

// ended returns why a call cannot go on, or nil.
func (s *session) ended(ctx context.Context) error {
	if ctx.Err() == nil && s.ctx.Err() != nil {
		return s.down()
	}
	return ctx.Err()
}

func (s *session) inboxPrefix() string { return cmp.Or(s.opts.InboxPrefix, "_INBOX") }
