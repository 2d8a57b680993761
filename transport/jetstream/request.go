package jetstream

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
)

// request publishes m and returns the first reply.
func (s *session) request(ctx context.Context, m *nats.Msg) (*nats.Msg, error) {
	box, err := s.ask(ctx, m)
	if err != nil {
		return nil, err
	}
	defer box.close()
	l, err := box.await(ctx, 0)
	if err != nil {
		return nil, err
	}
	return l.Msg, l.failure()
}

// ask publishes m, and returns a mailbox for its replies, which the caller must
// close. All of these share one subscription, since an account may allow few.
func (s *session) ask(ctx context.Context, m *nats.Msg) (*mailbox, error) {
	m.Reply = s.replyPrefix + strconv.FormatUint(s.requests.Add(1), 36)
	box := s.newMailbox(m.Reply, 16)
	err := s.write(ctx, func() error {
		if err := s.subscribeOnce(); err != nil {
			return err
		}
		return box.post(m)
	})
	if err != nil {
		box.close()
		return nil, err
	}
	return box, nil
}

// subscribeToReplies may block: call it through [session.write].
func (s *session) subscribeToReplies() error {
	sub, err := s.nc.Subscribe(s.replyPrefix+">", func(m *nats.Msg) {
		s.heard(m)
		s.answered.Store(true)
		s.mu.Lock()
		defer s.mu.Unlock()
		if box := s.mailboxes[m.Subject]; box != nil {
			select {
			case box.letters <- letter{Msg: m, at: time.Now()}:
			default: // a flood of replies to one request must not hold up the others
			}
		}
	})
	if err == nil {
		context.AfterFunc(s.ctx, func() { _ = sub.Unsubscribe() }) // fails only if there is nothing to undo
	}
	return err
}

// publish stores m in a stream, and returns the stream's answer. It passes over
// the replies of other subscribers to the subject, which may come first.
func (s *session) publish(ctx context.Context, m *nats.Msg) (pubAck, error) {
	return s.publishWith(ctx, m, func(box *mailbox) (letter, error) { return box.await(ctx, 0) })
}

// publishWith is publish with a way of its own to wait for each reply.
func (s *session) publishWith(ctx context.Context, m *nats.Msg, await func(*mailbox) (letter, error)) (pubAck, error) {
	box, err := s.ask(ctx, m)
	if err != nil {
		return pubAck{}, err
	}
	defer box.close()
	for others := false; ; others = true {
		l, err := await(box)
		switch {
		case others && errors.Is(err, errNoAnswer):
			return pubAck{}, fmt.Errorf("only something other than the stream answers: %w", err)
		case err != nil:
			return pubAck{}, err
		case l.failure() != nil:
			return pubAck{}, l.failure()
		}
		if ack, ok := parseAck(l.Data); ok {
			return ack, nil
		}
	}
}
