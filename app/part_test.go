package app

import (
	"context"
	"errors"
	"testing"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
)

func nodeWith(t *testing.T, engine string, parts ...part[store.Data]) *Node[store.Data] {
	t.Helper()
	n, err := New[store.Data](testdb.New(t, engine), nil, Config{Name: "n"})
	if err != nil {
		t.Fatal(err)
	}
	for _, p := range parts {
		n.add(p)
	}
	return n
}

func TestAPartThatFailsAnEnqueueLeavesNoMessage(t *testing.T) {
	testdb.Each(t, func(t *testing.T, engine string) {
		refused := errors.New("refused")
		n := nodeWith(t, engine, part[store.Data]{
			enqueued: func(context.Context, store.Data, string, outbox.Message) error { return refused },
			status:   func(s *Status) { s.Node += "+" },
		})
		if _, err := n.Publish(t.Context(), outbox.Message{Subject: "a"}); !errors.Is(err, refused) {
			t.Errorf("publish: %v", err)
		}
		if s, err := n.Status(t.Context()); err != nil || s.Outbox.Pending != 0 || s.Node != "n+" {
			t.Errorf("status %+v: %v", s, err)
		}
	})
}

func TestANodeOutlivesAFinishedPartAndStopsWithAFailedOne(t *testing.T) {
	testdb.Each(t, func(t *testing.T, engine string) {
		finished, settled, failed := make(chan struct{}), make(chan struct{}), errors.New("failed")
		var n *Node[store.Data]
		n = nodeWith(t, engine, part[store.Data]{
			run: func(context.Context) error { close(finished); return nil },
		}, part[store.Data]{
			died: func(context.Context, store.Data, inbox.Settlement) error { close(settled); return nil },
			// The message is settled only if the inbox still runs.
			run: func(ctx context.Context) error {
				<-finished
				if _, err := n.Publish(ctx, outbox.Message{Subject: "a"}); err != nil {
					return err
				}
				select {
				case <-settled:
					return failed
				case <-ctx.Done():
					return ctx.Err()
				}
			},
		})
		err := n.Handle(inbox.Route{Name: "r", Subject: "a", Local: true}, func(context.Context, store.Data, inbox.Message) error {
			return inbox.Permanent(errors.New("refused"))
		})
		if err != nil {
			t.Fatal(err)
		}
		if err := n.Run(t.Context()); !errors.Is(err, failed) {
			t.Errorf("run: %v", err)
		}
	})
}
