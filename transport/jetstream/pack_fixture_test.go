package jetstream_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport/jetstream"
)

// packHub is a link that unpacks.
type packHub struct {
	*jetstream.Link
	stop func()
}

func unpackAt(t *testing.T, url string, opts jetstream.UnpackOptions) packHub {
	link := dial(t, url, jetstream.Options{})
	return packHub{link, wait.Run(t, func(ctx context.Context) error { return link.Unpack(ctx, opts) })}
}

// changeUp changes the settings of stream UP.
func changeUp(t *testing.T, srv *natstest.Server, change func(*natsjs.StreamConfig)) {
	t.Helper()
	stream, err := srv.JetStream().Stream(within(t), "UP")
	check(t, err)
	cfg := stream.CachedInfo().Config
	change(&cfg)
	_, err = srv.JetStream().UpdateStream(within(t), cfg)
	check(t, err)
}

// limitUp has UP refuse messages once it holds n, or never if n is -1.
func limitUp(t *testing.T, srv *natstest.Server, n int64) {
	t.Helper()
	changeUp(t, srv, func(c *natsjs.StreamConfig) { c.MaxMsgs, c.Discard = n, natsjs.DiscardNew })
}

// packNode is a real outbox, whose messages are numbered from 1.
type packNode struct {
	*outbox.Outbox[store.Data]
	t               *testing.T
	name, url, path string
	options         jetstream.Options
	syncWait        time.Duration
	db              testdb.DB
	stop            func()
	made            int
}

func newPackNode(t *testing.T, url, name string) *packNode {
	n := &packNode{t: t, name: name, url: url, path: filepath.Join(t.TempDir(), "store"), syncWait: time.Millisecond, stop: func() {}}
	t.Cleanup(func() { n.stop() })
	return n
}

// start restarts the node if it is running.
func (n *packNode) start(packed bool) *packNode {
	n.stop()
	opts := n.options
	if packed {
		opts.Pack.Prefix = "up." + n.name
	}
	link, err := jetstream.Dial(n.url, opts)
	check(n.t, err)
	n.db, err = testdb.Open("bolt", n.path)
	check(n.t, err)
	n.Outbox, err = outbox.New[store.Data](n.db, link, outbox.Config{Name: n.name, Prefix: "up." + n.name, SyncWait: n.syncWait, Logger: slog.New(slog.DiscardHandler)})
	check(n.t, err)
	halt := wait.Run(n.t, n.Run)
	n.stop = func() {
		n.stop = func() {}
		halt()
		link.Close()
		check(n.t, n.db.Close())
	}
	return n
}

func (n *packNode) commit(messages ...outbox.Message) {
	n.t.Helper()
	check(n.t, n.db.Update(within(n.t), func(tx store.Data) error {
		for _, m := range messages {
			if _, err := n.Enqueue(n.t.Context(), tx, m); err != nil {
				return err
			}
		}
		return nil
	}))
}

// worthAPack is padding that makes a pack pay, even for one message.
var worthAPack = bytes.Repeat([]byte(" "), 8<<10)

// add commits messages that a packing node sends in packs.
func (n *packNode) add(count int) {
	n.t.Helper()
	n.addPadded(count, worthAPack)
}

// addPadded pads the first message.
func (n *packNode) addPadded(count int, padding []byte) {
	n.t.Helper()
	messages := make([]outbox.Message, count)
	for i := range messages {
		n.made++
		messages[i] = outbox.Message{Subject: "readings", Data: fmt.Append(nil, n.made)}
	}
	messages[0].Data = append(messages[0].Data, padding...)
	n.commit(messages...)
}

// send returns once the node counts the new messages as sent.
func (n *packNode) send(count int) {
	n.t.Helper()
	n.add(count)
	check(n.t, n.Flush(wait.Context(n.t)))
}

func (n *packNode) status() outbox.Status {
	s, err := n.Status(n.t.Context())
	check(n.t, err)
	return s
}

func (n *packNode) awaitConfirmed() {
	n.t.Helper()
	wait.Until(n.t, "all is confirmed", func() bool { s := n.status(); return s.Pending+s.Unconfirmed == 0 })
}

// wantArrived waits until UP has all of the node's messages, and checks that
// they first appear in order.
func (n *packNode) wantArrived(srv *natstest.Server) {
	n.t.Helper()
	wait.Until(n.t, "all messages of "+n.name+" are in UP", func() bool {
		next := 1
		for _, m := range srv.Messages("UP") {
			var got int
			if _, err := fmt.Sscan(string(m.Data), &got); err != nil || m.Subject != "up."+n.name+".readings" {
				continue
			}
			if got > next {
				n.t.Fatalf("message %d overtook message %d", got, next)
			}
			next = max(next, got+1)
		}
		return next > n.made
	})
	n.awaitConfirmed()
}
