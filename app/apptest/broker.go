package apptest

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/embedded"
)

// stream is where an embedded server keeps all subjects.
const stream = "EDGEPOST"

var errOutage = errors.New("the test has stopped the broker")

// A broker is a link to a server that can be stopped and started again.
type broker struct {
	dir    string
	server atomic.Pointer[embedded.Server] // nil in an outage
}

func (b *broker) start() error {
	if b.server.Load() != nil {
		return nil
	}
	// With every write synced, a message is confirmed at once.
	s, err := embedded.Start(b.dir, embedded.Options{SyncAlways: true, Logger: slog.New(slog.DiscardHandler)})
	b.server.Store(s)
	return err
}

func (b *broker) stop() error {
	if s := b.server.Swap(nil); s != nil {
		return s.Close()
	}
	return nil
}

// Session waits for the end of an outage.
func (b *broker) Session(ctx context.Context) (transport.Session, error) {
	for {
		if server := b.server.Load(); server != nil {
			if s, err := server.Session(ctx); err == nil {
				return session{s}, nil
			} else if !errors.Is(err, transport.ErrClosed) {
				return nil, err
			}
		}
		if !backoff.Sleep(ctx, pollEvery) {
			return nil, ctx.Err()
		}
	}
}

func (b *broker) State() transport.State {
	if s := b.server.Load(); s != nil {
		return s.State()
	}
	return transport.State{Err: errOutage}
}

func (b *broker) messagesAfter(ctx context.Context, seq uint64) (messages []transport.Message, err error) {
	server := b.server.Load()
	if server == nil {
		return nil, nil
	}
	conn, err := nats.Connect("", nats.InProcessServer(server.NATS()), nats.NoReconnect())
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	// This client asks the leader. In a direct get, nats.go would take a message's
	// own Status header for the server's.
	leader, err := conn.JetStream()
	if err != nil {
		return nil, err
	}
	info, err := leader.StreamInfo(stream, nats.Context(ctx))
	if errors.Is(err, nats.ErrStreamNotFound) {
		return nil, nil // the server makes the stream when the first subject is used
	} else if err != nil {
		return nil, err
	}
	for ; seq < info.State.LastSeq; seq++ {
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

// A session tells of its server's end as an outage. The server's own link
// says that it is closed for good, after which a node would not try again.
type session struct{ transport.Session }

// during runs a call, and cuts it short when the session ends.
func during[T any](ctx context.Context, s session, call func(context.Context) (T, error)) (T, error) {
	bound, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-s.Done():
			cancel()
		case <-bound.Done():
		}
	}()
	result, err := call(bound)
	if errors.Is(err, transport.ErrClosed) || errors.Is(err, context.Canceled) && ctx.Err() == nil && bound.Err() != nil {
		err = transport.ErrDown
	}
	return result, err
}

func (s session) Stream(ctx context.Context, subject string) (transport.Stream, error) {
	return during(ctx, s, func(ctx context.Context) (transport.Stream, error) { return s.Session.Stream(ctx, subject) })
}

func (s session) Send(ctx context.Context, stream string, src transport.Source) (uint64, error) {
	return during(ctx, s, func(ctx context.Context) (uint64, error) { return s.Session.Send(ctx, stream, src) })
}

func (s session) Anchor(ctx context.Context, stream string, seq uint64) (transport.Anchor, error) {
	return during(ctx, s, func(ctx context.Context) (transport.Anchor, error) { return s.Session.Anchor(ctx, stream, seq) })
}

func (s session) Holds(ctx context.Context, a transport.Anchor) (bool, error) {
	return during(ctx, s, func(ctx context.Context) (bool, error) { return s.Session.Holds(ctx, a) })
}

func (s session) Read(ctx context.Context, q transport.Query, accept func(transport.Batch) error) error {
	_, err := during(ctx, s, func(ctx context.Context) (struct{}, error) { return struct{}{}, s.Session.Read(ctx, q, accept) })
	return err
}
