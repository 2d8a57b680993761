package apptest

import (
	"context"
	"errors"
	"log/slog"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/embedded"
)

// stream is where an embedded server keeps all subjects.
const stream = "EDGEPOST"

var errOutage = errors.New("the test has stopped the broker")

// A broker is a link to a server that can be stopped and started again.
type broker struct {
	dir string

	mu      sync.Mutex
	server  *embedded.Server // nil in an outage
	changed chan struct{}    // closed when server changes
}

func newBroker(dir string) *broker { return &broker{dir: dir, changed: make(chan struct{})} }

func (b *broker) current() *embedded.Server {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.server
}

func (b *broker) swap(s *embedded.Server) (old *embedded.Server) {
	b.mu.Lock()
	defer b.mu.Unlock()
	close(b.changed)
	old, b.server, b.changed = b.server, s, make(chan struct{})
	return old
}

func (b *broker) start() error {
	if b.current() != nil {
		return nil
	}
	// With every write synced, a message is confirmed at once.
	s, err := embedded.Start(b.dir, embedded.Options{SyncAlways: true, Logger: slog.New(slog.DiscardHandler)})
	if err == nil {
		b.swap(s)
	}
	return err
}

func (b *broker) stop() error {
	if s := b.swap(nil); s != nil {
		return s.Close()
	}
	return nil
}

func (b *broker) Session(ctx context.Context) (transport.Session, error) {
	for {
		b.mu.Lock()
		server, changed := b.server, b.changed
		b.mu.Unlock()
		if server != nil {
			if s, err := server.Session(ctx); err == nil {
				return session{s}, nil
			} else if !errors.Is(err, transport.ErrClosed) {
				return nil, err
			}
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (b *broker) State() transport.State {
	if s := b.current(); s != nil {
		return s.State()
	}
	return transport.State{Err: errOutage}
}

func (b *broker) messagesAfter(ctx context.Context, seq uint64) (messages []transport.Message, err error) {
	server := b.current()
	if server == nil {
		return nil, nil
	}
	conn, err := nats.Connect("", nats.InProcessServer(server.NATS()), nats.NoReconnect())
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	js, err := jetstream.New(conn)
	if err != nil {
		return nil, err
	}
	s, err := js.Stream(ctx, stream)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, nil // it comes with the first subject
	} else if err != nil {
		return nil, err
	}
	// This client asks the leader. In a direct get, nats.go would take a message's
	// own Status header for the server's.
	leader, err := conn.JetStream()
	if err != nil {
		return nil, err
	}
	for ; seq < s.CachedInfo().State.LastSeq; seq++ {
		raw, err := leader.GetMsg(stream, seq+1, nats.Context(ctx))
		if err != nil {
			return nil, err
		}
		m := transport.Message{Subject: raw.Subject, Data: raw.Data, Headers: map[string]string{}}
		for name := range raw.Header {
			m.Headers[name] = raw.Header.Get(name)
		}
		messages = append(messages, m)
	}
	return messages, nil
}
