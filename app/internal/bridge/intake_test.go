package bridge

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/internal/testkit/testlog"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/store"
)

func TestAReadThatFailsOrPanicsIsShownAndStartedAgain(t *testing.T) {
	t.Parallel()
	for cause, fail := range map[string]func() error{
		"no such folder":     func() error { return errors.New("no such folder") },
		"panicked: bad luck": func() error { panic("bad luck") },
		"gave no reason":     func() error { return nil },
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, testdb.New(t, "bolt"), app.Config{}, "")
			var reads atomic.Int64
			mended := make(chan struct{})
			s.run(func(ctx context.Context, feed Feed) error {
				if reads.Add(1) < 3 {
					feed.Stall("old.csv", errors.New("it has no header"))
					return fail()
				}
				<-mended
				err := feed.Commit(ctx, rows(1, nil))
				<-ctx.Done()
				return err
			})
			wait.Until(t, "the third Read", func() bool { return reads.Load() == 3 })
			if got := s.status().Stalled; !strings.HasSuffix(got, cause) || s.log.Count(cause) != 1 {
				t.Errorf("the stall is %q, and the log:\n%s", got, s.log.String())
			}
			close(mended)
			wait.Until(t, "the stall is over", func() bool { return s.status() == SourceStatus{Taken: 1} })
		})
	}
}

func TestAClosedStoreEndsTheIntake(t *testing.T) {
	onEachEngine(t, app.Config{}, func(s *site) {
		s.must(s.db.Close())
		s.intake.source = readFunc(func(ctx context.Context, feed Feed) error { return feed.Commit(ctx, rows(1, nil)) })
		if err := s.intake.Run(wait.Context(s)); !errors.Is(err, store.ErrClosed) {
			s.Fatal(err)
		}
	})
}

func TestADamagedPositionIsReported(t *testing.T) {
	testdb.Each(t, func(t *testing.T, engine string) {
		path := filepath.Join(t.TempDir(), "store")
		open := func() *site {
			db, err := testdb.Open(engine, path)
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { _ = db.Close() })
			return newSite(t, db, app.Config{}, "")
		}
		s := open()
		s.must(s.feed.Commit(t.Context(), Batch{Positions: func(int) Positions { return Positions{"a.csv": []byte("offset 17")} }}))
		s.must(s.db.Close())
		file, err := os.ReadFile(path)
		s.must(err)
		s.must(os.WriteFile(path, bytes.ReplaceAll(file, []byte("offset 17"), []byte("offset 19")), 0o600))

		got, err := open().feed.Positions(t.Context())
		if !errors.Is(err, store.ErrCorrupt) || !strings.Contains(err.Error(), `"a.csv"`) {
			t.Fatalf("got %q, %v", got, err)
		}
	})
}

func TestDamagedCountsStartAgainAndSaySo(t *testing.T) {
	onEachEngine(t, app.Config{}, func(s *site) {
		s.must(s.db.Update(s.Context(), func(d store.Data) error { return d.Keys().Put(keysOf("pump").countsKey(), []byte{0xff}) }))
		s.must(s.feed.Commit(s.Context(), rows(3, nil)))
		if status := s.expectStored(); status.Taken != 3 || s.log.Count("counts are damaged") != 1 {
			s.Fatalf("%+v, and the log:\n%s", status, s.log.String())
		}
	})
}

func TestAStallThatComesAndGoesIsLoggedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log testlog.Buffer
		r := newReport(slog.New(slog.NewTextHandler(&log, nil)))
		for i := range 20 {
			r.stall(ofCommit, fmt.Errorf("%d bytes are in use", 995+i))
			time.Sleep(time.Minute)
			r.stall(ofCommit, nil)
			time.Sleep(time.Second)
		}
		if r.stalled() != "" || log.Count("\n") != 1 {
			t.Fatalf("the stall is %q, and the log:\n%s", r.stalled(), log.String())
		}
		time.Sleep(calm)
		if log.Count("is over") != 1 {
			t.Fatal(log.String())
		}
	})
}

func TestTheStatusNamesOnlyTheFirstFewStalls(t *testing.T) {
	r := newReport(slog.New(slog.DiscardHandler))
	for _, part := range strings.Fields("g f e d c b a") {
		r.stall(stallKey{part: part}, errors.New("x"))
	}
	r.stall(ofCommit, errors.New("full"))
	if got := r.stalled(); got != "full; a: x; b: x; c: x; d: x; and 3 more" {
		t.Fatal(got)
	}
}

// A server that drops packets makes each Read fail late, as its dial times out.
func TestAReadThatTakesLongToFailStaysStalledUntilOneLasts(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, testdb.New(t, "bolt"), app.Config{}, "")
		var mended atomic.Bool
		stop := s.run(func(ctx context.Context, _ Feed) error {
			timeout := time.After(30 * time.Second)
			if mended.Load() {
				timeout = nil
			}
			select {
			case <-timeout:
			case <-ctx.Done():
			}
			return errors.New("the dial timed out")
		})
		defer stop()
		time.Sleep(31 * time.Second)
		for second := range 200 {
			if s.status().Stalled == "" {
				t.Fatalf("%d seconds after the first failure, the status has no stall", second)
			}
			time.Sleep(time.Second)
		}
		mended.Store(true)
		time.Sleep(2 * time.Minute)
		if cause := s.status().Stalled; cause != "" || s.log.Count("is stalled") != 1 {
			t.Fatalf("the stall is %q, and the log:\n%s", cause, s.log.String())
		}
	})
}
