package bridgetest

import (
	"context"
	"log/slog"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/internal/testkit/testlog"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
)

// reading is a node with one source and no link. The test empties its outbox.
type reading struct {
	t            testing.TB
	origin       Origin
	engine, path string
	// quota is the outbox's, from the next start on.
	quota    int64
	patience time.Duration
	// added are the values given to the origin, and taken the messages that came of them.
	added []string
	taken []outbox.Message
	// fault is the break that is yet to happen, if any.
	fault atomic.Pointer[fault]
	// said has the log, and all that the status and the dead letters have shown.
	said testlog.Buffer

	// These are replaced at each start.
	db     testdb.DB
	node   *app.Node[store.Data]
	intake *bridge.Intake[store.Data]
	stop   func()
}

func newReading(t testing.TB, engine string, origin Origin) *reading {
	r := &reading{t: t, origin: origin, engine: engine, path: filepath.Join(t.TempDir(), "store"), patience: wait.Patience}
	t.Cleanup(func() {
		for _, secret := range origin.Secrets {
			if r.said.Count(secret) > 0 {
				t.Errorf("the secret %q shows in:\n%s", secret, r.said.String())
			}
		}
	})
	return r
}

func (r *reading) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatalf("%v", err)
	}
}

func (r *reading) start() {
	r.t.Helper()
	source, err := r.origin.Open()
	r.must(err)
	db, err := testdb.Open(r.engine, r.path)
	r.must(err)
	r.t.Cleanup(func() { _ = db.Close() })
	log := slog.New(slog.NewTextHandler(&r.said, nil))
	r.node, err = app.New(db, nil, app.Config{Name: "n1", Logger: log, Outbox: outbox.Config{Quota: r.quota, MaxMessageSize: SourceMaxMessage}})
	r.must(err)
	r.db, r.intake = db, bridge.NewIntake(db, r.node, breakable{source, &r.fault}, bridge.IntakeOptions{Name: "in", Logger: log})
	stop := wait.Run(r.t, r.intake.Run)
	r.stop = func() {
		stop()
		r.must(db.Close())
	}
}

func (r *reading) add(n int) {
	for range n {
		r.added = append(r.added, strconv.Itoa(len(r.added)+1))
	}
	r.origin.Add(r.added[len(r.added)-n:])
}

func (r *reading) until(what string, ok func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(r.patience); !ok(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("waited in vain until %s; the status is %+v", what, r.status())
		}
	}
}

func (r *reading) status() bridge.SourceStatus {
	r.t.Helper()
	s, err := r.intake.Status(r.t.Context())
	r.must(err)
	_, _ = r.said.Write([]byte(s.Stalled + s.LastDead))
	return s
}

func (r *reading) list(state outbox.State) []outbox.Record {
	r.t.Helper()
	page, err := r.node.Outbox().List(r.t.Context(), outbox.Query{State: state})
	r.must(err)
	for i := range page.Records {
		page.Records[i], err = r.node.Outbox().Lookup(r.t.Context(), page.Records[i].ID)
		r.must(err)
		_, _ = r.said.Write([]byte(page.Records[i].Error))
	}
	return page.Records
}

// expectAll waits until each record has become one message, in order. It adds one
// more, so that a loss or a repeat at the end shows too.
func (r *reading) expectAll() {
	r.t.Helper()
	r.add(1)
	r.until("all records are taken", func() bool {
		r.drain()
		return len(r.taken) == len(r.added)
	})
}

// drain checks the oldest messages of the outbox, and removes them.
func (r *reading) drain() {
	r.t.Helper()
	for _, m := range r.list(outbox.Pending) {
		r.take(m.Message)
		r.must(r.node.Outbox().Park(r.t.Context(), m.ID))
		r.must(r.node.Outbox().DropDead(r.t.Context(), m.ID))
	}
}

// take checks the next message of the outbox.
func (r *reading) take(m outbox.Message) {
	r.t.Helper()
	value := string(m.Data)
	if r.origin.Value != nil {
		value = r.origin.Value(m)
	}
	n, err := strconv.Atoi(value)
	switch {
	case err != nil || n < 1 || n > len(r.added):
		r.t.Fatalf("the message %q is none of the records", m.Data)
	case n > len(r.taken)+1:
		r.t.Fatalf("record %d is lost or late: %d came in its place", len(r.taken)+1, n)
	case n == len(r.taken)+1:
		r.taken = append(r.taken, m)
	case !r.origin.RepeatsEvents || m.Event == "" || m.Event != r.taken[n-1].Event:
		r.t.Fatalf("record %d was taken twice", n)
	}
}

// fault breaks the commit that would store more than left records, or just so many.
type fault struct {
	left int
	// kill keeps the commit from returning, where it otherwise fails.
	kill bool
}

func (r *reading) breakAfter(records int, kill bool) {
	r.fault.Store(&fault{left: records, kill: kill})
}

func (r *reading) awaitBreak() {
	r.t.Helper()
	r.until("the source commits the records", func() bool { return r.fault.Load() == nil })
}

// breakable hands a source a feed that has the test's faults.
type breakable struct {
	source bridge.Source
	fault  *atomic.Pointer[fault]
}

func (b breakable) Read(ctx context.Context, feed bridge.Feed) error {
	return b.source.Read(ctx, &breakableFeed{feed: feed, fault: b.fault})
}

type breakableFeed struct {
	feed  bridge.Feed
	fault *atomic.Pointer[fault]

	mu     sync.Mutex // mu keeps commits apart, and guards killed and the fault's count.
	killed bool
}

func (f *breakableFeed) Positions(ctx context.Context) (bridge.Positions, error) {
	return f.feed.Positions(ctx)
}

func (f *breakableFeed) Stall(part string, cause error) { f.feed.Stall(part, cause) }

func (f *breakableFeed) Commit(ctx context.Context, b bridge.Batch) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	fault := f.fault.Load()
	switch {
	case f.killed:
		return context.Canceled
	case fault == nil || len(b.Records) == 0:
		return f.feed.Commit(ctx, b)
	case len(b.Records) < fault.left:
		fault.left -= len(b.Records)
		return f.feed.Commit(ctx, b)
	}
	if fault.left > 0 {
		b.Records = b.Records[:fault.left]
		if err := f.feed.Commit(ctx, b); err != nil {
			return err
		}
	}
	f.killed = fault.kill
	f.fault.Store(nil)
	if fault.kill {
		<-ctx.Done()
		return ctx.Err()
	}
	return errLostAnswer
}
