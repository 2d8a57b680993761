package outbox

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/edgepost/edgepost/internal/clock"
	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/testkit/proxy"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/internal/testkit/testlog"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const patience = 60 * time.Second

// rig is an outbox that reaches a real server through a proxy. The server has
// the stream S, for s.>.
type rig struct {
	*Outbox[store.Data]
	t       *testing.T
	engine  string
	path    string
	db      testdb.DB
	server  *natstest.Server
	proxy   *proxy.Proxy
	options jetstream.Options
	closers []func()
	halt    func()
	logged  testlog.Buffer
	dateAt  atomic.Pointer[time.Time] // the wall clock, if a test has set it
}

// eachEngine gives test a rig whose outbox is not open yet.
func eachEngine(t *testing.T, test func(*testing.T, *rig)) {
	testdb.Each(t, func(t *testing.T, engine string) {
		r := &rig{t: t, engine: engine, path: filepath.Join(t.TempDir(), "store")}
		r.useServer(natstest.Options{}, natstest.Stream{})
		test(t, r)
	})
}

// useServer starts another server, which the next open links to.
func (r *rig) useServer(opts natstest.Options, s natstest.Stream) {
	r.server = natstest.Start(r.t, opts)
	s.Name, s.Subjects = "S", []string{"s.>"}
	r.server.CreateStream(s)
	r.proxy = proxy.Start(r.t, r.server.URL())
	r.t.Cleanup(r.close)
}

// restream replaces the stream S.
func (r *rig) restream(s natstest.Stream) {
	r.server.DeleteStream("S")
	s.Name, s.Subjects = "S", []string{"s.>"}
	r.server.CreateStream(s)
}

// open closes the outbox if it is open, and opens it without running it.
func (r *rig) open(cfg Config) {
	r.t.Helper()
	r.close()
	var err error
	r.db, err = testdb.Open(r.engine, r.path)
	r.must(err)
	link, err := jetstream.Dial(r.proxy.URL(), r.options)
	r.must(err)
	r.closers = []func(){func() { link.Close() }, func() { r.must(r.db.Close()) }}
	cfg.Name, cfg.Logger = "n1", slog.New(slog.NewTextHandler(&r.logged, nil))
	r.Outbox, err = New[store.Data](r.db, link, cfg)
	r.must(err)
	read := r.clock.read
	r.clock.read = func() clock.Stamp {
		now := read()
		if at := r.dateAt.Load(); at != nil {
			now.Date = at.UnixMilli()
		}
		return now
	}
}

func (r *rig) start() {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- r.Run(ctx) }()
	r.halt = func() {
		cancel()
		if err := <-done; err != nil {
			r.t.Errorf("Run: %v", err)
		}
	}
}

func (r *rig) run(cfg Config) {
	r.t.Helper()
	r.open(cfg)
	r.start()
}

func (r *rig) stop() {
	if r.halt != nil {
		r.halt()
		r.halt = nil
	}
}

func (r *rig) close() {
	r.stop()
	for _, fn := range r.closers {
		fn()
	}
	r.closers = nil
}

// age lets running time pass. The outbox must not be running.
func (r *rig) age(d time.Duration) { r.clock.running = clock.Resume(r.clock.now() + d) }

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatalf("%v\n%s", err, r.logged.String())
	}
}

func (r *rig) try(msgs ...Message) (ids []string, err error) {
	err = r.db.Update(r.t.Context(), func(tx store.Data) error {
		for _, m := range msgs {
			id, err := r.Enqueue(r.t.Context(), tx, m)
			if err != nil {
				return err
			}
			ids = append(ids, id)
		}
		return nil
	})
	return ids, err
}

// put commits msgs in one transaction, and returns their IDs.
func (r *rig) put(msgs ...Message) []string {
	r.t.Helper()
	ids, err := r.try(msgs...)
	r.must(err)
	return ids
}

func (r *rig) flush() {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), patience)
	defer cancel()
	r.must(r.Flush(ctx))
}

func (r *rig) status() Status {
	r.t.Helper()
	s, err := r.Status(r.t.Context())
	r.must(err)
	return s
}

func (r *rig) until(what string, ok func(Status) bool) Status {
	r.t.Helper()
	for end := time.Now().Add(patience); ; time.Sleep(3 * time.Millisecond) {
		s := r.status()
		if ok(s) {
			return s
		}
		if time.Now().After(end) {
			r.t.Fatalf("still waiting until %s: %+v\n%s", what, s, r.logged.String())
		}
	}
}

func (r *rig) untilWaiting(words ...string) {
	r.t.Helper()
	r.until(fmt.Sprintf("the status says %q", words), func(s Status) bool {
		return !slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(s.Stalled, w) })
	})
}

func (r *rig) stateOf(id string) State {
	r.t.Helper()
	rec, err := r.Lookup(r.t.Context(), id)
	r.must(err)
	return rec.State
}

// wantStream checks that S holds exactly these payloads.
func (r *rig) wantStream(want ...string) {
	r.t.Helper()
	r.wantSame("stream S", payloads(r.server.Messages("S")), want)
}

func (r *rig) wantSame(what string, got, want []string) {
	r.t.Helper()
	for i := range max(len(got), len(want)) {
		if i >= len(got) || i >= len(want) || got[i] != want[i] {
			r.t.Fatalf("%s has %d, want %d; from index %d it has %.30q, want %.30q\n%s", what, len(got), len(want), i,
				got[i:min(len(got), i+5)], want[i:min(len(want), i+5)], r.logged.String())
		}
	}
}

func payloads(msgs []transport.Delivery) (all []string) {
	for _, m := range msgs {
		all = append(all, string(bytes.TrimRight(m.Data, " ")))
	}
	return all
}

func msg(data string) Message { return Message{Subject: "s.a", Data: []byte(data)} }

// padded has a payload of size bytes, which payloads shows as data.
func padded(data string, size int) Message { return msg(data + strings.Repeat(" ", size-len(data))) }

// numbers returns first up to, and not including, end.
func numbers(first, end int) (all []string) {
	for i := first; i < end; i++ {
		all = append(all, fmt.Sprint(i))
	}
	return all
}

// numbered returns messages of size bytes for numbers(first, end).
func numbered(first, end, size int, change ...func(*Message)) (all []Message) {
	for _, n := range numbers(first, end) {
		m := padded(n, size)
		for _, fn := range change {
			fn(&m)
		}
		all = append(all, m)
	}
	return all
}
