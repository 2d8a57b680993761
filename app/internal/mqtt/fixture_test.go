package mqtt

import (
	"bufio"
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	paho "github.com/eclipse/paho.mqtt.golang"
	"go.etcd.io/bbolt"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/internal/testkit/mqtttest"
	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/testkit/testlog"
	"github.com/edgepost/edgepost/internal/testkit/testprog"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/store/bolt"
	"github.com/edgepost/edgepost/store/sqlite"
	"github.com/edgepost/edgepost/transport/jetstream"
)

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func until(t *testing.T, what string, ok func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !ok(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// A mosquitto keeps its port through restarts, and nothing else.
type mosquitto struct {
	t            *testing.T
	dir, address string
	stop         func()
}

func newMosquitto(t *testing.T) *mosquitto {
	return &mosquitto{t: t, dir: t.TempDir(), address: testprog.Address(t)}
}

func (m *mosquitto) start(config ...string) { m.stop = mqtttest.Start(m.t, m.address, config...) }

// publish returns once the broker has dealt with the payloads.
func (m *mosquitto) publish(topic string, qos byte, retain bool, payloads ...string) {
	m.t.Helper()
	wait := func(token paho.Token) {
		if !token.WaitTimeout(time.Minute) || token.Error() != nil {
			m.t.Fatalf("publish on %s: %v", topic, token.Error())
		}
	}
	c := paho.NewClient(paho.NewClientOptions().AddBroker("tcp://" + m.address))
	wait(c.Connect())
	defer c.Disconnect(1000)
	for _, p := range payloads {
		wait(c.Publish(topic, qos, retain, p))
	}
	wait(c.Unsubscribe("nothing")) // QoS 0 has no answer of its own.
}

// send publishes in MQTT 5, and returns once the broker has dealt with it all.
func (m *mosquitto) send(messages ...*packets.Publish) {
	conn := must(net.Dial("tcp", m.address))
	defer conn.Close()
	check(conn.SetDeadline(time.Now().Add(time.Minute)))
	must((&packets.Connect{ProtocolName: "MQTT", ProtocolVersion: 5, CleanStart: true}).WriteTo(conn))
	var writing sync.WaitGroup
	defer writing.Wait()
	writing.Go(func() {
		out := bufio.NewWriter(conn)
		for i, p := range messages {
			p.PacketID = uint16(i + 1)
			must(p.WriteTo(out))
		}
		must(packets.NewControlPacket(packets.PINGREQ).WriteTo(out))
		check(out.Flush())
	})
	for in, done := bufio.NewReader(conn), false; !done; {
		done = must(packets.ReadPacket(in)).Type == packets.PINGRESP
	}
}

// series makes n messages at QoS 1, whose payloads are their numbers, padded to
// size. Retained ones get a topic each.
func series(n, size int, topic string, retain bool) (all []*packets.Publish) {
	for i := range n {
		p := &packets.Publish{Topic: topic, QoS: 1, Retain: retain, Payload: fmt.Appendf(nil, "%-*d", size, i)}
		if retain {
			p.Topic = fmt.Sprint(topic, "/", i)
		}
		all = append(all, p)
	}
	return all
}

func (m *mosquitto) front(refuse func(version byte) bool) string {
	return mqtttest.Front(m.t, m.address, refuse)
}

// A site is a broker, a node that relays only if told to, and a bridge that can be restarted.
type site struct {
	*testing.T
	broker *mosquitto
	opts   Options
	logs   testlog.Buffer
	// commits counts the bridge's transactions, and failing makes them fail.
	commits atomic.Int64
	failing atomic.Bool

	hub    *natstest.Server
	outbox interface {
		List(context.Context, outbox.Query) (outbox.Page, error)
		Run(context.Context) error
		RetryDead(context.Context, string) error
	}
	withKeys  func(func(store.Keys) error)
	newBridge func() (*Bridge, error)
	bridge    *Bridge
	stop      func()
}

type watchedDB[Tx any] struct {
	store.DB[Tx]
	site *site
}

func (db watchedDB[Tx]) Update(ctx context.Context, fn func(Tx) error) error {
	db.site.commits.Add(1)
	return db.DB.Update(ctx, func(tx Tx) error {
		if err := fn(tx); err != nil || !db.site.failing.Load() {
			return err
		}
		return os.ErrPermission
	})
}

func onBothEngines(t *testing.T, cfg outbox.Config, test func(*site)) {
	t.Parallel()
	t.Run("sqlite", func(t *testing.T) {
		t.Parallel()
		db := must(sqlite.Open(filepath.Join(t.TempDir(), "db"), sqlite.Options{}))
		t.Cleanup(func() { _ = db.Close() })
		test(newSite[*sql.Tx](t, db, cfg))
	})
	t.Run("bolt", func(t *testing.T) {
		t.Parallel()
		db := must(bolt.Open(filepath.Join(t.TempDir(), "db"), bolt.Options{}))
		t.Cleanup(func() { _ = db.Close() })
		test(newSite[*bbolt.Tx](t, db, cfg))
	})
}

func newSite[Tx any](t *testing.T, db store.DB[Tx], cfg outbox.Config) *site {
	s := &site{T: t, broker: newMosquitto(t), hub: natstest.Start(t, natstest.Options{})}
	link := must(jetstream.Dial(s.hub.URL(), jetstream.Options{}))
	t.Cleanup(func() { _ = link.Close() })
	log := slog.New(slog.NewTextHandler(&s.logs, &slog.HandlerOptions{Level: slog.LevelDebug}))
	node := must(app.New(db, link, app.Config{Name: "n1", Logger: log, Outbox: cfg}))
	s.opts, s.outbox = Options{Broker: s.broker.address, Topics: []string{"#"}, MaxMessageSize: cfg.MaxMessageSize, Logger: log}, node.Outbox()
	s.withKeys = func(fn func(store.Keys) error) { check(db.Update(t.Context(), intx.Keys(db, fn))) }
	s.newBridge = func() (*Bridge, error) { return New(watchedDB[Tx]{db, s}, node, s.opts) }
	return s
}

func (s *site) run() {
	bridge := must(s.newBridge())
	ctx, cancel := context.WithCancel(s.Context())
	done := make(chan error)
	go func() { done <- bridge.Run(ctx) }()
	s.bridge, s.stop = bridge, sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			s.Error(err)
		}
	})
	s.Cleanup(s.stop)
}

func (s *site) relay() {
	var running sync.WaitGroup
	running.Go(func() { check(s.outbox.Run(s.Context())) })
	s.Cleanup(running.Wait)
}

func (s *site) start() {
	s.Helper()
	s.run()
	s.untilUp()
}

func (s *site) untilUp() {
	s.Helper()
	until(s.T, "the bridge is up", func() bool { return s.bridge.Status().State == "up" })
}

func (s *site) untilError(text string) {
	s.Helper()
	until(s.T, "the status says "+text, func() bool { return strings.Contains(s.bridge.Status().Error, text) })
}

// untilWarned waits for the text in the status, and checks that the log has it too.
func (s *site) untilWarned(text string) {
	s.Helper()
	until(s.T, "the status warns of "+text, func() bool { return strings.Contains(strings.Join(s.bridge.Status().Warnings, "\n"), text) })
	if !strings.Contains(s.logs.String(), text) {
		s.Errorf("the log lacks %q: %s", text, &s.logs)
	}
}

func (s *site) untilEnqueued(n uint64) {
	s.Helper()
	until(s.T, fmt.Sprint(n, " are enqueued"), func() bool { return s.bridge.Status().Enqueued >= n })
}

func (s *site) records(state outbox.State) (all []outbox.Record) {
	for query := (outbox.Query{State: state, Limit: 1000}); ; {
		page := must(s.outbox.List(s.Context(), query))
		all = append(all, page.Records...)
		query.After = page.Next
		if page.Next == "" {
			return all
		}
	}
}

// payloads returns those of the pending messages, without their padding.
func (s *site) payloads() (all []string) {
	for _, r := range s.records(outbox.Pending) {
		all = append(all, strings.TrimSpace(string(r.Data)))
	}
	return all
}

// expect waits for as many pending messages as it is given payloads.
func (s *site) expect(payloads ...string) {
	s.Helper()
	until(s.T, fmt.Sprintf("the outbox has %.100s", fmt.Sprint(payloads)), func() bool { return len(s.records(outbox.Pending)) >= len(payloads) })
	var got []string
	for _, r := range s.records(outbox.Pending) {
		got = append(got, string(r.Data))
	}
	if !slices.Equal(got, payloads) {
		s.Fatalf("the outbox has %q, want %q", got, payloads)
	}
}
