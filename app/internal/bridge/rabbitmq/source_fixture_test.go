package rabbitmq

import (
	"log/slog"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/internal/testkit/rabbittest"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/internal/testkit/testlog"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
)

// A testQueue is a queue as its publisher sees it.
type testQueue struct {
	t    *testing.T
	host *rabbittest.Host
	name string
	args amqp.Table
	ch   *amqp.Channel
}

func newQueue(t *testing.T, host *rabbittest.Host, name, kind string) *testQueue {
	return &testQueue{t: t, host: host, name: name, args: amqp.Table{amqp.QueueTypeArg: kind}}
}

// onEachQueue runs a parallel test for a classic and for a quorum queue.
func onEachQueue(t *testing.T, test func(q *testQueue)) {
	t.Parallel()
	for _, kind := range []string{amqp.QueueTypeClassic, amqp.QueueTypeQuorum} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			test(newQueue(t, rabbittest.VirtualHost(t), "orders", kind).declare())
		})
	}
}

func (q *testQueue) must(err error) {
	q.t.Helper()
	if err != nil {
		q.t.Fatal(err)
	}
}

// channel connects again if its connection was closed.
func (q *testQueue) channel() *amqp.Channel {
	q.t.Helper()
	if q.ch == nil || q.ch.IsClosed() {
		conn, err := amqp.Dial(q.host.URL)
		q.must(err)
		q.t.Cleanup(func() { conn.Close() })
		q.ch, err = conn.Channel()
		q.must(err)
		q.must(q.ch.Confirm(false))
	}
	return q.ch
}

func (q *testQueue) declare() *testQueue {
	q.t.Helper()
	_, err := q.channel().QueueDeclare(q.name, true, false, false, false, q.args)
	q.must(err)
	return q
}

func (q *testQueue) publish(messages ...amqp.Publishing) {
	q.t.Helper()
	var confirms []*amqp.DeferredConfirmation
	for _, m := range messages {
		m.DeliveryMode = amqp.Persistent
		confirm, err := q.channel().PublishWithDeferredConfirm("", q.name, false, false, m)
		q.must(err)
		confirms = append(confirms, confirm)
	}
	for _, confirm := range confirms {
		if !confirm.Wait() {
			q.t.Fatal("the broker has refused a message")
		}
	}
}

// sourceMessages returns those from first to last, each with its number as its ID and
// its body. Spaces fill the body up to size.
func sourceMessages(first, last, size int) (all []amqp.Publishing) {
	for n := first; n <= last; n++ {
		id := strconv.Itoa(n)
		all = append(all, amqp.Publishing{MessageId: id, Body: []byte(id + strings.Repeat(" ", max(size-len(id), 0)))})
	}
	return all
}

// state counts the consumers, and the messages that none of them holds.
func (q *testQueue) state() amqp.Queue {
	q.t.Helper()
	state, err := q.channel().QueueDeclarePassive(q.name, true, false, false, false, nil)
	q.must(err)
	return state
}

// consumer reads the queue with no store behind it.
func (q *testQueue) consumer() *consumer {
	q.t.Helper()
	source, err := NewSource(SourceOptions{Endpoint: bridge.Endpoint{URL: q.host.URL}, Queue: q.name, Subject: "in"})
	q.must(err)
	c, err := source.consume(q.t.Context())
	q.must(err)
	q.t.Cleanup(func() { c.close(q.t.Context()) })
	return c
}

// A sourceNode has one source and no link.
type sourceNode struct {
	q *testQueue
	// options and outbox count from the next start on.
	options SourceOptions
	outbox  outbox.Config
	path    string
	log     testlog.Buffer

	node   *app.Node[store.Data]
	intake *bridge.Intake[store.Data]
	stop   func()
}

func (q *testQueue) node() *sourceNode {
	n := &sourceNode{q: q, path: filepath.Join(q.t.TempDir(), "store")}
	n.options = SourceOptions{Endpoint: bridge.Endpoint{URL: q.host.URL}, Queue: q.name, Subject: "in"}
	q.t.Cleanup(func() {
		if n.log.Count(rabbittest.Password) > 0 {
			q.t.Errorf("the password shows in:\n%s", n.log.String())
		}
	})
	return n
}

func (n *sourceNode) start() *sourceNode {
	n.q.t.Helper()
	n.options.MaxMessage = int(n.outbox.MaxMessageSize)
	source, err := NewSource(n.options)
	n.q.must(err)
	db, err := testdb.Open("bolt", n.path)
	n.q.must(err)
	n.q.t.Cleanup(func() { db.Close() })
	log := slog.New(slog.NewTextHandler(&n.log, nil))
	n.node, err = app.New[store.Data](db, nil, app.Config{Name: "n1", Logger: log, Outbox: n.outbox})
	n.q.must(err)
	n.intake = bridge.NewIntake[store.Data](db, n.node, source, bridge.IntakeOptions{Name: "in", Logger: log})
	stop := wait.Run(n.q.t, n.intake.Run)
	n.stop = func() {
		stop()
		n.q.must(db.Close())
	}
	return n
}

func (n *sourceNode) status() bridge.SourceStatus {
	n.q.t.Helper()
	status, err := n.intake.Status(n.q.t.Context())
	n.q.must(err)
	return status
}

func (n *sourceNode) awaitStall(cause string) {
	n.q.t.Helper()
	wait.Until(n.q.t, "the status says "+cause, func() bool { return strings.Contains(n.status().Stalled, cause) })
}

func (n *sourceNode) awaitTaken(count uint64) {
	n.q.t.Helper()
	wait.Until(n.q.t, "the messages are taken", func() bool { s := n.status(); return s.Taken >= count && s.Stalled == "" })
}

func (n *sourceNode) pending() (all []outbox.Record) {
	n.q.t.Helper()
	page, err := n.node.Outbox().List(n.q.t.Context(), outbox.Query{State: outbox.Pending, Limit: 1000})
	n.q.must(err)
	for _, listed := range page.Records {
		whole, err := n.node.Outbox().Lookup(n.q.t.Context(), listed.ID)
		n.q.must(err)
		all = append(all, whole)
	}
	return all
}

// drain removes the oldest messages of the outbox, and returns their event IDs.
func (n *sourceNode) drain(most int) (events []string) {
	n.q.t.Helper()
	pending := n.pending()
	for _, r := range pending[:min(most, len(pending))] {
		events = append(events, r.Event)
		n.q.must(n.node.Outbox().Park(n.q.t.Context(), r.ID))
		n.q.must(n.node.Outbox().DropDead(n.q.t.Context(), r.ID))
	}
	return events
}

// expectUpTo waits until the outbox holds the messages from 1 to last, once and in order.
func (n *sourceNode) expectUpTo(last int) {
	n.q.t.Helper()
	n.awaitTaken(uint64(last))
	all := n.pending()
	for i, r := range all {
		if body := strings.TrimSpace(string(r.Data)); body != strconv.Itoa(i+1) {
			n.q.t.Fatalf("message %d is %s", i+1, body)
		}
	}
	if len(all) != last {
		n.q.t.Fatalf("the outbox holds %d messages, want %d", len(all), last)
	}
}
