package proof

import (
	"bytes"
	"compress/gzip"
	"context"
	"database/sql"
	"flag"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	paho "github.com/eclipse/paho.mqtt.golang"
	"go.etcd.io/bbolt"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/internal/enrol"
	"github.com/edgepost/edgepost/app/internal/joinfile"
	"github.com/edgepost/edgepost/app/internal/mqtt"
	"github.com/edgepost/edgepost/app/internal/sqltables"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/store/bolt"
	"github.com/edgepost/edgepost/store/sqlite"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream"
)

var regenerate = flag.Bool("regenerate", false, "write this format's stores in testdata anew; never for a format that was released")

const archiveDir = "../../../testdata"

func TestArchivedStoresOpenAndCarryOn(t *testing.T) {
	testdb.Each(t, func(t *testing.T, engine string) {
		if *regenerate {
			path := filepath.Join(t.TempDir(), "store")
			if !t.Run("fill", func(t *testing.T) { openSite(t, engine, path).fill() }) {
				return
			}
			compress(t, path, filepath.Join(archiveDir, "format-"+strconv.Itoa(layout.Format)+"."+engine+".gz"))
		}
		archives, _ := filepath.Glob(filepath.Join(archiveDir, "format-*."+engine+".gz"))
		if len(archives) == 0 {
			t.Fatal("testdata has no store of this engine")
		}
		for _, archive := range archives {
			t.Run(filepath.Base(archive), func(t *testing.T) { openSite(t, engine, expand(t, archive)).carryOn() })
		}
	})
}

func compress(t *testing.T, path, archive string) {
	data, err := os.ReadFile(path)
	must(t, err)
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err = w.Write(data)
	must(t, err)
	must(t, w.Close())
	must(t, os.WriteFile(archive, packed.Bytes(), 0o644))
}

func expand(t *testing.T, archive string) (path string) {
	packed, err := os.ReadFile(archive)
	must(t, err)
	r, err := gzip.NewReader(bytes.NewReader(packed))
	must(t, err)
	data, err := io.ReadAll(r)
	must(t, err)
	path = filepath.Join(t.TempDir(), "store")
	must(t, os.WriteFile(path, data, 0o600))
	return path
}

// A site is a hub that uses every part which writes to the store, beside a new
// broker that also speaks MQTT.
type site[Tx any] struct {
	*testing.T
	open   func() database[Tx]
	db     database[Tx]
	sql    *sqlite.DB // nil with bbolt
	node   *app.Node[Tx]
	tables *sqltables.Tables
	broker *natstest.Server
	link   *jetstream.Link
}

func openSite(t *testing.T, engine, path string) interface {
	fill()
	carryOn()
} {
	if engine == "bolt" {
		return newSite(t, func() database[*bbolt.Tx] { return get(bolt.Open(path, bolt.Options{NoSync: true})) })
	}
	return newSite(t, func() database[*sql.Tx] { return get(sqlite.Open(path, sqlite.Options{NoSync: true})) })
}

// get keeps long scripts short. A panic fails the test as well as any.
func get[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newSite[Tx any](t *testing.T, open func() database[Tx]) *site[Tx] {
	s := &site[Tx]{T: t, open: open, broker: natstest.Start(t, natstest.Options{Config: `server_name: s, mqtt {listen: "127.0.0.1:-1"}`})}
	s.broker.CreateStream(natstest.Stream{Name: "UP", Subjects: []string{"up.>"}})
	s.broker.CreateStream(natstest.Stream{Name: "DOWN", Subjects: []string{"down.>"}})
	s.link = s.dial()
	t.Cleanup(func() { must(t, s.db.Close()) })
	return s
}

func (s *site[Tx]) dial() *jetstream.Link {
	link := get(jetstream.Dial(s.broker.URL(), jetstream.Options{}))
	s.Cleanup(func() { link.Close() })
	return link
}

// boot opens the store afresh and adds the routes, each named for its subject.
func (s *site[Tx]) boot(link transport.Link, history time.Duration) {
	if s.db != nil {
		must(s, s.db.Close())
	}
	s.db = s.open()
	s.node = get(app.New(s.db, link, app.Config{Name: "hub", Role: app.RoleHub, Logger: quiet, Outbox: outbox.Config{
		SyncWait: -1, HistoryAge: history, Budget: 1e9, Lanes: []outbox.Lane{{Name: "readings"}},
	}}))
	named := func(name string) inbox.Route { return inbox.Route{Name: name, Subject: "*." + name} }
	must(s, s.node.Handle(named("orders"), func(_ context.Context, _ Tx, m inbox.Message) error { return m.Once(string(m.Data)) }))
	steps := named("steps")
	steps.Versions = inbox.Strict
	must(s, s.node.Handle(steps, func(context.Context, Tx, inbox.Message) error { return nil }))
	must(s, s.node.Inbox().Register(named("jobs")))
	must(s, s.node.Inbox().HandOver(named("handed"), func(context.Context, Tx, inbox.Message) error { return nil }))
	s.sql, _ = any(s.db).(*sqlite.DB)
	if s.sql != nil {
		s.tables = get(sqltables.New(s.Context(), s.sql, any(s.node).(*app.Node[*sql.Tx]), sqltables.Options{Logger: quiet}))
		must(s, s.tables.Receive(named("rows")))
	}
}

func (s *site[Tx]) withData(fn func(store.Data)) {
	must(s, s.db.Update(s.Context(), func(tx Tx) error { fn(get(s.db.Data(tx))); return nil }))
}

func (s *site[Tx]) until(what string, ok func(app.Status) bool) {
	s.Helper()
	var last app.Status
	defer func() {
		if s.Failed() {
			s.Logf("the status: %+v", last)
		}
	}()
	wait.Until(s, what, func() bool { last = get(s.node.Status(s.Context())); return ok(last) })
}

// arrive stores a message from node n1, with headers as names and values.
func (s *site[Tx]) arrive(route, data string, headers ...string) {
	m := transport.Message{Subject: "up.n1." + route, Data: []byte(data), Headers: map[string]string{}}
	for i := 0; i < len(headers); i += 2 {
		m.Headers[headers[i]] = headers[i+1]
	}
	s.broker.Publish(m)
}

func (s *site[Tx]) step(version string) {
	s.arrive("steps", "", "Edgepost-Key", "pump", "Edgepost-Version", version)
}

func (s *site[Tx]) claim() inbox.Message {
	s.Helper()
	got := get(s.node.Inbox().Claim(s.Context(), "jobs", inbox.ClaimOptions{Wait: wait.Patience, Lease: time.Hour}))
	if len(got) == 0 {
		s.Fatal("no job came up")
	}
	return got[0]
}

func (s *site[Tx]) fleetHub() *enrol.Hub {
	listener := get(net.Listen("tcp", "127.0.0.1:0"))
	s.Cleanup(func() { listener.Close() })
	return get(enrol.NewHub(get(enrol.OpenRegistry(s.Context(), s.db)), enrol.Options{
		Layout: joinfile.Layout{Up: "up", Down: "down", UpStream: "UP", DownStream: "DOWN"}, Listener: listener, Logger: quiet,
	}))
}

// offerRetained lets a bridge meet the one retained MQTT message.
func (s *site[Tx]) offerRetained() mqtt.Status {
	address := "127.0.0.1:" + strconv.Itoa(get(s.broker.NATS().Varz(nil)).MQTT.Port)
	done := func(token paho.Token) {
		token.Wait()
		must(s, token.Error())
	}
	client := paho.NewClient(paho.NewClientOptions().AddBroker("tcp://" + address).SetClientID("sensor"))
	done(client.Connect())
	defer client.Disconnect(0)
	done(client.Publish("n1/level", 1, true, "retained"))
	// The broker stores it some time before it offers it to a new subscriber.
	var offered atomic.Bool
	wait.Until(s, "the broker retains it", func() bool {
		done(client.Subscribe("n1/level", 0, func(_ paho.Client, m paho.Message) { offered.CompareAndSwap(false, m.Retained()) }))
		return offered.Load()
	})

	bridge := get(mqtt.New(s.db, s.node, mqtt.Options{Broker: address, Topics: []string{"n1/#"}, Logger: quiet}))
	defer wait.Run(s, bridge.Run)()
	wait.Until(s, "the bridge has met it", func() bool { return bridge.Status().Enqueued+bridge.Status().Skipped > 0 })
	return bridge.Status()
}
