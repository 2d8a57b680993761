// Package apptest runs a program's handlers in a test, with duplicates and
// outages. Nothing is mocked: the node has the program's own database, and
// its messages pass through a NATS server in the test's process, which opens
// no port. See docs/guides/test-handlers.md.
package apptest

import (
	"cmp"
	"context"
	"log/slog"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/store/bolt"
	"github.com/edgepost/edgepost/transport"
)

// Sender is the name of the node that delivered messages come from.
const Sender = "apptest"

// Rig is a node, a broker, and another node that sends to the first. Call its
// methods from the test's goroutine. They fail the test on an error.
type Rig[Tx any] struct {
	// Node is the one under test. Add its routes before the first
	// [Rig.Settle], which starts it.
	Node *app.Node[Tx]

	t      testing.TB
	broker *broker
	start  func()
	sender *app.Node[*bbolt.Tx]
	// series starts the IDs of the sender's messages.
	series string
	// repeats are duplicates that wait for the end of an outage.
	repeats []string
	// stream is all that the broker held when it was last read.
	stream []transport.Message
}

// New returns a rig that lasts until the test ends. db must be new. Close it
// with [testing.TB.Cleanup], set before this call, so that the node stops first.
//
// The name in cfg defaults to "test", and the log to the test's. It may have no
// role: the rig gives subjects as handlers see them.
func New[Tx any](t testing.TB, db store.DB[Tx], cfg app.Config) *Rig[Tx] {
	t.Helper()
	if cfg.Role != "" {
		t.Fatalf("apptest: the node has the role %q: leave it out, and use subjects without their prefixes", cfg.Role)
	}
	cfg.Name = cmp.Or(cfg.Name, "test")
	cfg.Logger = cmp.Or(cfg.Logger, slog.New(slog.NewTextHandler(t.Output(), nil)))
	r := &Rig[Tx]{t: t, broker: &broker{dir: t.TempDir()}}
	r.must(r.broker.start())
	t.Cleanup(func() { r.must(r.broker.stop()) })

	senderDB, err := bolt.Open(filepath.Join(t.TempDir(), "sender.db"), bolt.Options{})
	r.must(err)
	t.Cleanup(func() { r.must(senderDB.Close()) })
	r.sender, err = app.New(senderDB, r.broker, app.Config{Name: Sender, Logger: slog.New(slog.DiscardHandler)})
	r.must(err)
	r.Node, err = app.New(db, r.broker, cfg)
	r.must(err)

	var running sync.WaitGroup
	t.Cleanup(running.Wait) // the test's context ends just before
	run := func(node func(context.Context) error) {
		running.Go(func() {
			if err := node(t.Context()); err != nil {
				t.Errorf("apptest: %v", err)
			}
		})
	}
	run(r.sender.Run)
	r.start = sync.OnceFunc(func() { run(r.Node.Run) })
	return r
}

// Deliver sends m to the node from [Sender], and returns its ID. It does not
// wait for a handler: [Rig.Settle] does.
func (r *Rig[Tx]) Deliver(m outbox.Message) string {
	r.t.Helper()
	if r.Node.Inbox().Wants(m.Subject) {
		r.t.Fatalf("apptest: a local route takes %s, and gets nothing from outside: use Node.Publish", m.Subject)
	}
	id, err := r.sender.Publish(r.t.Context(), m)
	r.must(err)
	r.series = id[:strings.LastIndex(id, ".")+1]
	return id
}

// Duplicate sends a delivered message again, in a way that the broker does not
// notice, so that it is left to the node's inbox.
func (r *Rig[Tx]) Duplicate(id string) {
	r.t.Helper()
	if r.broker.server.Load() == nil {
		r.repeats = append(r.repeats, id)
		return
	}
	r.await(func(ctx context.Context) (string, error) {
		if rec, err := r.sender.Outbox().Lookup(ctx, id); err != nil || rec.State == outbox.Pending {
			return "message " + id + " is still pending", err
		}
		_, err := r.sender.Outbox().Replay(ctx, outbox.Query{First: id, Last: id})
		return "", err
	})
}

// Offline stops the broker. The node keeps what it enqueues, and what is
// delivered meanwhile waits for [Rig.Online].
func (r *Rig[Tx]) Offline() {
	r.t.Helper()
	r.must(r.readStream(r.t.Context()))
	r.must(r.broker.stop())
}

// Online ends an outage.
func (r *Rig[Tx]) Online() {
	r.t.Helper()
	r.must(r.broker.start())
	for _, id := range r.repeats {
		r.Duplicate(id)
	}
	r.repeats = nil
}

// Sent settles, and returns in order all that the broker has had from the node.
func (r *Rig[Tx]) Sent() (sent []transport.Message) {
	r.t.Helper()
	r.Settle()
	for _, m := range r.stream {
		if r.series == "" || !strings.HasPrefix(m.Headers[wire.ID], r.series) {
			sent = append(sent, m)
		}
	}
	return sent
}

func (r *Rig[Tx]) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatalf("apptest: %v", err)
	}
}
