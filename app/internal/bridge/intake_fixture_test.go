package bridge

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/internal/testkit/testlog"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
)

// site is a node with no link, and an intake whose feed the test calls itself.
type site struct {
	*testing.T
	db     *doubtful
	node   *app.Node[store.Data]
	intake *Intake[store.Data]
	feed   Feed
	log    testlog.Buffer
}

// doubtful is a real store, which can fail a commit that it has made.
type doubtful struct {
	testdb.DB
	lost atomic.Pointer[error]
}

func (d *doubtful) Update(ctx context.Context, fn func(store.Data) error) error {
	if err := d.DB.Update(ctx, fn); err != nil {
		return err
	}
	if lost := d.lost.Swap(nil); lost != nil {
		return *lost
	}
	return nil
}

func newSite(t *testing.T, db testdb.DB, cfg app.Config, lane string) *site {
	s := &site{T: t, db: &doubtful{DB: db}}
	cfg.Name, cfg.Logger = "n1", slog.New(slog.NewTextHandler(&s.log, nil))
	node, err := app.New(s.db, nil, cfg)
	s.must(err)
	s.node, s.intake = node, NewIntake(s.db, node, nil, IntakeOptions{Name: "pump", Lane: lane, Logger: cfg.Logger})
	s.feed = s.intake.feed
	t.Cleanup(s.intake.feed.report.stop)
	return s
}

func onEachEngine(t *testing.T, cfg app.Config, test func(*site)) {
	testdb.Each(t, func(t *testing.T, engine string) { test(newSite(t, testdb.New(t, engine), cfg, "")) })
}

func (s *site) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

type readFunc func(context.Context, Feed) error

func (fn readFunc) Read(ctx context.Context, feed Feed) error { return fn(ctx, feed) }

func (s *site) run(read readFunc) (stop func()) {
	s.intake.source = read
	return wait.Run(s, s.intake.Run)
}

// rows is a batch of n records, whose position is the number of those that are stored.
func rows(n int, bad func(i int) bool) Batch {
	b := Batch{
		Positions: func(n int) Positions { return Positions{"row": []byte(strconv.Itoa(n))} },
		Place:     func(i int) string { return fmt.Sprint("pump.csv:", i+1) },
	}
	for i := range n {
		r := Record{Message: outbox.Message{Subject: "pump", Data: []byte(strconv.Itoa(i + 1))}}
		if bad != nil && bad(i) {
			r.Fault = errors.New("it has 2 fields")
		}
		b.Records = append(b.Records, r)
	}
	return b
}

// begin commits b in the background, and finish waits for that to succeed.
func (s *site) begin(b Batch) (finish func()) {
	var running sync.WaitGroup
	var err error
	running.Go(func() { err = s.feed.Commit(wait.Context(s), b) })
	s.Cleanup(running.Wait)
	return func() {
		s.Helper()
		running.Wait()
		s.must(err)
	}
}

func (s *site) status() SourceStatus {
	s.Helper()
	status, err := s.intake.Status(s.Context())
	s.must(err)
	return status
}

func (s *site) awaitStall() string {
	s.Helper()
	var cause string
	wait.Until(s, "the source is stalled", func() bool {
		cause = s.status().Stalled
		return cause != ""
	})
	return cause
}

func (s *site) outbox() outbox.Status {
	s.Helper()
	status, err := s.node.Outbox().Status(s.Context())
	s.must(err)
	return status
}

func (s *site) deadLetters() []outbox.Record {
	s.Helper()
	page, err := s.node.Outbox().List(s.Context(), outbox.Query{State: outbox.Dead})
	s.must(err)
	return page.Records
}

// expectStored wants the counts, the position and the outbox to agree, and returns the first.
func (s *site) expectStored() SourceStatus {
	s.Helper()
	positions, err := s.feed.Positions(s.Context())
	s.must(err)
	row, _ := strconv.ParseUint(string(positions["row"]), 10, 64)
	status, out := s.status(), s.outbox()
	if row != status.Taken+status.Dead || out.Pending != status.Taken || out.Dead+out.Dropped.Dead != status.Dead {
		s.Fatalf("the position is %d, the status %+v, and the outbox %+v", row, status, out.Counts)
	}
	return status
}
