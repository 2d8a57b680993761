package inbox_test

import (
	"context"
	"database/sql"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"go.etcd.io/bbolt"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/store/bolt"
	"github.com/edgepost/edgepost/store/sqlite"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream"
)

const patience = 60 * time.Second

var (
	engines = []string{"bolt", "sqlite"}
	quiet   = slog.New(slog.DiscardHandler)
	errBoom = errors.New("boom")
)

// tx is a transaction of either engine, so that one test serves both.
type tx = any

type database interface {
	store.DB[tx]
	Close() error
}

// either hides an engine's type, counts its commits and can refuse them.
type either[Tx any] struct {
	store.DB[Tx]
	close func() error
	*faults
}

type faults struct {
	commits, calls atomic.Int64
	refusal        atomic.Pointer[error]
	// doubt makes the next commit report a failure, though it happens.
	doubt atomic.Bool
	// afterCommit is called once, after the next commit.
	afterCommit atomic.Pointer[func()]
}

func (e either[Tx]) write(ctx context.Context, commit func(context.Context, func(Tx) error) error, fn func(tx) error) error {
	e.calls.Add(1)
	err := commit(ctx, func(tx Tx) error {
		err := fn(tx)
		if refusal := e.refusal.Load(); err == nil && refusal != nil {
			return *refusal
		}
		return err
	})
	if err == nil {
		e.commits.Add(1)
		if after := e.afterCommit.Swap(nil); after != nil {
			(*after)()
		}
		if e.doubt.Swap(false) {
			return errBoom
		}
	}
	return err
}

func (e either[Tx]) Update(ctx context.Context, fn func(tx) error) error {
	return e.write(ctx, e.DB.Update, fn)
}

func (e either[Tx]) Batch(ctx context.Context, fn func(tx) error) error {
	return e.write(ctx, e.DB.Batch, fn)
}

func (e either[Tx]) View(ctx context.Context, fn func(tx) error) error {
	e.calls.Add(1)
	return e.DB.View(ctx, func(tx Tx) error { return fn(tx) })
}

func (e either[Tx]) Data(t tx) (store.Data, error) { return e.DB.Data(t.(Tx)) }
func (e either[Tx]) Close() error                  { return e.close() }

func openDB(engine, dir string, f *faults) (database, error) {
	path := filepath.Join(dir, "inbox.db")
	if engine == "bolt" {
		db, err := bolt.Open(path, bolt.Options{NoSync: true, Logger: quiet})
		return either[*bbolt.Tx]{db, db.Close, f}, err
	}
	db, err := sqlite.Open(path, sqlite.Options{NoSync: true})
	return either[*sql.Tx]{db, db.Close, f}, err
}

// failer is what testing.T and rapid.T have in common.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// node is an inbox with its store, and a journal that handlers write to.
type node struct {
	*inbox.Inbox[tx]
	faults
	t           failer
	engine, dir string
	cfg         inbox.Config
	db          database
	link        transport.Link
	server      *natstest.Server
	stopRun     func()
}

func onEngines(t *testing.T, test func(t *testing.T, n *node)) {
	t.Parallel()
	for _, engine := range engines {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			test(t, newNode(t, engine))
		})
	}
}

// newNode returns a node that is yet to be opened.
func newNode(t *testing.T, engine string) *node {
	n := &node{t: t, engine: engine, dir: t.TempDir(), cfg: inbox.Config{Name: "n1", Logger: quiet}}
	t.Cleanup(n.shut)
	return n
}

// connect links the node to a real server, whose stream S stores s.> unless
// others are given.
func (n *node) connect(t *testing.T, streams ...natstest.Stream) *node {
	n.server = natstest.Start(t, natstest.Options{})
	if len(streams) == 0 {
		streams = append(streams, streamS)
	}
	for _, s := range streams {
		n.server.CreateStream(s)
	}
	link, err := jetstream.Dial(n.server.URL(), jetstream.Options{})
	n.ok(err)
	n.link = link
	t.Cleanup(func() {
		n.shut()
		n.ok(link.Close())
	})
	return n
}

var streamS = natstest.Stream{Name: "S", Subjects: []string{"s.>"}}

// script links the node to a stream in memory, which has no duplicate window.
func (n *node) script() *scripted {
	s := newScripted()
	n.link = s
	return s
}

func (n *node) ok(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatalf("unexpected error: %v", err)
	}
}

func (n *node) is(err, want error) {
	n.t.Helper()
	if !errors.Is(err, want) {
		n.t.Fatalf("got the error %v, want %v", err, want)
	}
}

// open opens the store, or opens it again as after a restart.
func (n *node) open() *node {
	n.t.Helper()
	n.shut()
	db, err := openDB(n.engine, n.dir, &n.faults)
	n.ok(err)
	n.db = db
	n.Inbox, err = inbox.New(store.DB[tx](db), n.link, n.cfg)
	n.ok(err)
	return n
}

func (n *node) run() {
	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan error, 1)
	go func(in *inbox.Inbox[tx]) { result <- in.Run(ctx) }(n.Inbox)
	n.stopRun = func() {
		cancel()
		n.ok(<-result)
	}
}

func (n *node) stop() {
	if stop := n.stopRun; stop != nil {
		n.stopRun = nil
		stop()
	}
}

func (n *node) shut() {
	n.stop()
	if n.db != nil {
		db := n.db
		n.db = nil
		n.ok(db.Close())
	}
}

// journalLog stands in for an application's table.
const journalLog = 1

func (n *node) write(t tx, text string) error {
	data, err := n.db.Data(t)
	if err != nil {
		return err
	}
	// A counter, since a rollback must take back the number too.
	var seq uint64
	if value, err := data.Keys().Get([]byte("seq")); err == nil {
		seq = binary.BigEndian.Uint64(value)
	}
	seq++
	return errors.Join(data.Keys().Put([]byte("seq"), binary.BigEndian.AppendUint64(nil, seq)), data.Log(journalLog).Put(seq, []byte(text)))
}

// record is a handler that writes the payload to the journal.
func (n *node) record(_ context.Context, t tx, m inbox.Message) error {
	return n.write(t, string(m.Data))
}

func (n *node) journal() (lines []string) {
	n.t.Helper()
	n.ok(n.db.View(context.Background(), func(t tx) error {
		data, err := n.db.Data(t)
		if err != nil {
			return err
		}
		for e, err := range data.Log(journalLog).Scan(1) {
			if err != nil {
				return err
			}
			lines = append(lines, string(e.Value))
		}
		return nil
	}))
	return lines
}

func (n *node) eventually(what func() string) {
	n.t.Helper()
	for deadline, pause := time.Now().Add(patience), 200*time.Microsecond; ; pause = min(2*pause, 20*time.Millisecond) {
		wrong := what()
		if wrong == "" {
			return
		}
		if time.Now().After(deadline) {
			n.t.Fatalf("gave up waiting: %s", wrong)
		}
		time.Sleep(pause)
	}
}

func (n *node) status(route string) inbox.RouteStatus {
	n.t.Helper()
	s, err := n.Status(context.Background())
	n.ok(err)
	return s.Routes[route]
}

func (n *node) until(route string, ok func(inbox.RouteStatus) bool) (s inbox.RouteStatus) {
	n.t.Helper()
	n.eventually(func() string {
		if s = n.status(route); !ok(s) {
			return fmt.Sprintf("route %s is at %+v", route, s)
		}
		return ""
	})
	return s
}

type counts struct{ pending, waiting, processing, done, duplicates, dead uint64 }

// reach waits until route r has exactly these counts.
func (n *node) reach(want counts) (s inbox.RouteStatus) {
	n.t.Helper()
	n.eventually(func() string {
		s = n.status("r")
		if got := (counts{s.Pending, s.Waiting, s.Processing, s.Done, s.Duplicates, s.Dead}); got != want {
			return fmt.Sprintf("the counts are %+v, want %+v; stalled: %q", got, want, s.Stalled)
		}
		return ""
	})
	return s
}

func (n *node) wrote(want ...string) {
	n.t.Helper()
	if got := n.journal(); !slices.Equal(got, want) {
		n.t.Fatalf("the journal holds %q, want %q", got, want)
	}
}

func (n *node) deadLetters() []inbox.Record {
	n.t.Helper()
	dead, err := n.List(context.Background(), "r", inbox.ListOptions{Dead: true})
	n.ok(err)
	return dead
}

func (n *node) deliver(messages ...transport.Message) {
	n.t.Helper()
	ctx := context.Background()
	n.ok(n.db.Update(ctx, func(t tx) error {
		for _, m := range messages {
			if err := n.Deliver(ctx, t, m); err != nil {
				return err
			}
		}
		return nil
	}))
}

func (n *node) done(lease string) error {
	ctx := context.Background()
	return n.db.Batch(ctx, func(t tx) error { return n.Done(ctx, t, lease) })
}

// route returns route r on s.>, with retries that take no time.
func route(adjust ...func(*inbox.Route)) inbox.Route {
	r := inbox.Route{Name: "r", Subject: "s.>", Backoff: time.Microsecond, MaxBackoff: time.Millisecond, MaxAttempts: 3}
	for _, f := range adjust {
		f(&r)
	}
	return r
}

func local(r *inbox.Route)  { r.Local = true }
func strict(r *inbox.Route) { r.Versions = inbox.Strict }
func oneTry(r *inbox.Route) { r.MaxAttempts = 1 }

// msg makes a message on s.x. The headers are pairs of name and value.
func msg(data string, headers ...string) transport.Message {
	m := transport.Message{Subject: "s.x", Data: []byte(data), Headers: map[string]string{}}
	for pair := range slices.Chunk(headers, 2) {
		m.Headers[pair[0]] = pair[1]
	}
	return m
}

func on(subject string, m transport.Message) transport.Message {
	m.Subject = subject
	return m
}

func keyed(data, key string) transport.Message { return msg(data, wire.Key, key) }

func versioned(key string, version int) transport.Message {
	return msg(key+strconv.Itoa(version), wire.Key, key, wire.Version, strconv.Itoa(version))
}

func id(series byte, n int) string { return ids.ID{Series: ids.Series{series}, N: uint64(n)}.String() }

// numbered makes message n of series 1, whose payload is its number.
func numbered(n int, headers ...string) transport.Message {
	return msg(strconv.Itoa(n), append(headers, wire.ID, id(1, n))...)
}

func numbers(n int) (texts []string) {
	for i := range n {
		texts = append(texts, strconv.Itoa(i+1))
	}
	return texts
}
