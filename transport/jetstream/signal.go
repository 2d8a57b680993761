package jetstream

import (
	"context"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/transport"
)

var _ transport.Signaler = (*session)(nil)

// Signal is a plain NATS publish.
func (s *session) Signal(ctx context.Context, m transport.Message) error {
	ctx, cancel := context.WithTimeout(ctx, s.opts.StallTimeout)
	defer cancel()
	s.watchDenial(m.Subject, "send signals")
	return s.write(ctx, func() error {
		if err := s.nc.PublishMsg(new(encoder).encode(m)); err != nil {
			return err
		}
		return s.nc.FlushWithContext(ctx)
	})
}

// Listen subscribes. Signals that fn is too slow for are dropped.
func (s *session) Listen(ctx context.Context, filters []string, fn func(transport.Message)) error {
	listening, stop := context.WithCancel(s.ctx)
	unhook := context.AfterFunc(ctx, stop)
	context.AfterFunc(listening, func() { unhook() })
	var one sync.Mutex
	err := s.write(ctx, func() error {
		for _, filter := range filters {
			s.watchDenial(filter, "listen for signals")
			sub, err := s.nc.Subscribe(filter, func(m *nats.Msg) {
				one.Lock()
				defer one.Unlock()
				fn(messageOf(m))
			})
			if err != nil {
				return err
			}
			context.AfterFunc(listening, func() { _ = sub.Unsubscribe() }) // fails only if there is nothing to undo
		}
		return nil
	})
	if err != nil {
		stop()
	}
	return err
}
