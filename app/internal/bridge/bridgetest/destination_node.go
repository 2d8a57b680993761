package bridgetest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/proxy"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/internal/testkit/testlog"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
)

// delivery is a node with one route, which leads through a proxy to a target. A single
// attempt makes a dead letter there, so none can be counted unseen.
type delivery struct {
	t      testing.TB
	target Target
	link   *proxy.Proxy
	path   string
	// timeout is the route's, from the next start on.
	timeout time.Duration
	// lag is how long an effect may be missing before it counts as lost.
	lag       time.Duration
	published []outbox.Message

	// These are replaced at each start.
	db    testdb.DB
	node  *app.Node[store.Data]
	route *bridge.Route
	stop  func()

	// Each of these is called once, at that step of the next batch.
	beforeSend, beforeRecord atomic.Pointer[func()]
	// killed gets the store's file as a kill has left it.
	killed chan []byte
	// failures counts the batches that did not succeed, and causes has their errors.
	failures atomic.Int64
	// said has each stall and warning that the status has shown.
	log, causes, said testlog.Buffer
}

func newDelivery(t testing.TB, target Target) *delivery {
	d := &delivery{t: t, target: target, link: proxy.Start(t, target.Addr), lag: wait.Patience, killed: make(chan []byte, 1)}
	d.path = filepath.Join(t.TempDir(), "store")
	t.Cleanup(d.expectNoSecret)
	return d
}

func (d *delivery) must(err error) {
	d.t.Helper()
	if err != nil {
		d.t.Fatalf("%v", err)
	}
}

func (d *delivery) start() {
	db, err := testdb.Open("bolt", d.path)
	d.must(err)
	d.t.Cleanup(func() { db.Close() })
	log := slog.New(slog.NewTextHandler(&d.log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	node, err := app.New(db, nil, app.Config{Name: TargetNode, Logger: log})
	d.must(err)
	to, err := d.target.Open(d.link.Addr())
	d.must(err)
	d.db, d.node, d.route = db, node, bridge.NewRoute(TargetRoute, to, log)
	d.must(node.HandleBatch(inbox.Route{Name: TargetRoute, Subject: ">", Local: true, MaxAttempts: 1, Timeout: d.timeout}, d.handle))
	stopRoute, stopNode := wait.Run(d.t, d.route.Run), wait.Run(d.t, node.Run)
	d.stop = func() {
		stopNode()
		stopRoute()
		d.must(db.Close())
	}
}

func (d *delivery) handle(ctx context.Context, batch []inbox.Message) error {
	if step := d.beforeSend.Swap(nil); step != nil {
		(*step)()
	}
	err := d.route.Deliver(ctx, batch)
	if err != nil {
		d.noteFailure(err)
	} else if step := d.beforeRecord.Swap(nil); step != nil {
		(*step)()
	}
	return err
}

func (d *delivery) noteFailure(err error) {
	outcomes, separate := errors.AsType[inbox.Outcomes](err)
	if !separate {
		outcomes = inbox.Outcomes{err}
	}
	fmt.Fprintln(&d.causes, errors.Join(outcomes...))
	d.failures.Add(1)
}

// kill copies the store between two transactions, and parts the node from the target.
// Nothing that the node does afterwards has any effect. Any goroutine may call it.
func (d *delivery) kill() {
	var file []byte
	copied := errors.New("copied")
	err := d.db.Update(d.t.Context(), func(store.Data) (err error) {
		d.link.Refuse()
		file, err = os.ReadFile(d.path)
		return cmp.Or(err, copied)
	})
	if !errors.Is(err, copied) {
		d.t.Errorf("copy the store: %v", err)
	}
	d.killed <- file
}

// restart waits for a kill, and starts a node on what that has left.
func (d *delivery) restart() {
	wait.Until(d.t, "the node is killed", func() bool { return len(d.killed) > 0 || d.status().Dead > 0 })
	if len(d.killed) == 0 {
		d.expectNoneDead()
	}
	d.stop()
	d.must(os.WriteFile(d.path, <-d.killed, 0o600))
	d.link.Accept()
	d.start()
}

// messages returns the next n, which have no key, the key a and the key b in turn.
func (d *delivery) messages(n int) []outbox.Message {
	batch := make([]outbox.Message, n)
	for i := range batch {
		data := strconv.Itoa(len(d.published) + i + 1)
		batch[i] = outbox.Message{Subject: TargetSubject, Key: []string{"", "a", "b"}[i%3], Data: []byte(data)}
	}
	return batch
}

// publish commits the messages together, so that they come in one batch.
func (d *delivery) publish(batch []outbox.Message) {
	d.must(d.db.Update(d.t.Context(), func(tx store.Data) error {
		for _, m := range batch {
			if _, err := d.node.Enqueue(d.t.Context(), tx, m); err != nil {
				return err
			}
		}
		return nil
	}))
	d.published = append(d.published, batch...)
}

func (d *delivery) status() inbox.RouteStatus {
	all, err := d.node.Inbox().Status(d.t.Context())
	d.must(err)
	s := all.Routes[TargetRoute]
	if warnings := d.route.Warnings(d.t.Context()); s.Stalled != "" || len(warnings) > 0 {
		fmt.Fprintln(&d.said, s.Stalled, warnings)
	}
	return s
}
