package natstest

import (
	"context"
	"errors"
	"path/filepath"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/transport"
)

// Stream describes a stream in the terms that most tests need.
type Stream struct {
	Name     string
	Subjects []string
	// Slow leaves fast ingest off, so that messages go one at a time.
	Slow bool
	// Duplicates is the duplicate window: 2 minutes if zero, 100 ms at least.
	Duplicates time.Duration
	// Adjust has the last word on the configuration.
	Adjust func(*jetstream.StreamConfig)
}

// Conn returns the test's own connection, which lasts until the server stops.
func (s *Server) Conn() *nats.Conn {
	s.t.Helper()
	if s.conn == nil {
		conn, err := nats.Connect(s.URL(), append([]nats.Option{nats.Timeout(patience)}, s.opts.Client...)...)
		s.check(err)
		s.conn = conn
	}
	return s.conn
}

// JetStream returns the JetStream API on Conn.
func (s *Server) JetStream() jetstream.JetStream {
	s.t.Helper()
	js, err := jetstream.New(s.Conn(), jetstream.WithDefaultTimeout(patience))
	s.check(err)
	return js
}

// CreateStream creates a stream on disk.
func (s *Server) CreateStream(stream Stream) {
	s.t.Helper()
	cfg := jetstream.StreamConfig{
		Name:              stream.Name,
		Subjects:          stream.Subjects,
		AllowBatchPublish: !stream.Slow,
		Duplicates:        stream.Duplicates,
	}
	if stream.Adjust != nil {
		stream.Adjust(&cfg)
	}
	_, err := s.JetStream().CreateStream(context.Background(), cfg)
	s.check(err)
}

// DeleteStream deletes a stream, and waits until its files are gone. The server
// removes them in the background, and if the next stream of that name is deleted
// meanwhile, it leaves that one's messages for the third to find.
func (s *Server) DeleteStream(name string) {
	s.t.Helper()
	s.check(s.JetStream().DeleteStream(context.Background(), name))
	wait.Until(s.t, "the stream's files are gone", func() bool {
		left, err := filepath.Glob(filepath.Join(s.dir, "jetstream", "*", "streams", "."+name))
		s.check(err)
		return len(left) == 0
	})
}

// Publish stores a message as another publisher would, and returns its
// sequence.
func (s *Server) Publish(m transport.Message) uint64 {
	s.t.Helper()
	msg := &nats.Msg{Subject: m.Subject, Data: m.Data, Header: nats.Header{}}
	for name, value := range m.Headers {
		msg.Header.Set(name, value)
	}
	ack, err := s.JetStream().PublishMsg(context.Background(), msg)
	s.check(err)
	return ack.Sequence
}

// Count returns how many messages a stream holds: none if it is missing.
func (s *Server) Count(stream string) int {
	s.t.Helper()
	found, err := s.JetStream().Stream(context.Background(), stream)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return 0
	}
	s.check(err)
	return int(found.CachedInfo().State.Msgs)
}

// Messages returns all that a stream holds, in order, and consumes nothing.
func (s *Server) Messages(stream string) []transport.Delivery {
	s.t.Helper()
	ctx := context.Background()
	found, err := s.JetStream().Stream(ctx, stream)
	s.check(err)
	state := found.CachedInfo().State
	// This client asks the leader. A direct get would add headers, and nats.go
	// would take a message's own Status header for the server's.
	leader, err := s.Conn().JetStream(nats.MaxWait(patience))
	s.check(err)
	var all []transport.Delivery
	for seq := max(state.FirstSeq, 1); seq <= state.LastSeq; seq++ {
		m, err := leader.GetMsg(stream, seq)
		if errors.Is(err, nats.ErrMsgNotFound) {
			continue
		}
		s.check(err)
		headers := map[string]string{}
		for name, values := range m.Header {
			headers[name] = values[0]
		}
		all = append(all, transport.Delivery{
			Message: transport.Message{Subject: m.Subject, Headers: headers, Data: m.Data},
			Seq:     m.Sequence,
			Time:    m.Time,
		})
	}
	return all
}
