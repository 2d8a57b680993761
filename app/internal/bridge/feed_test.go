package bridge

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/disktest"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
)

func TestALargeBatchTakesSeveralTransactions(t *testing.T) {
	onEachEngine(t, app.Config{}, func(s *site) {
		b := rows(stepRecords+3, nil)
		b.Records[0].Message.Data = make([]byte, stepBytes/2)
		b.Records[1].Message.Data = make([]byte, stepBytes/2)
		before := s.db.Commits()
		s.must(s.feed.Commit(s.Context(), b))
		if n, status := s.db.Commits()-before, s.expectStored(); n != 3 || status.Taken != stepRecords+3 {
			s.Fatalf("%d transactions left %+v", n, status)
		}
	})
}

func TestACommitInDoubtIsNotRepeatedAndIsFollowedByOneThatSucceeds(t *testing.T) {
	for _, lost := range []error{errors.New("sync failed"), fmt.Errorf("the disk is %w", store.ErrFull)} {
		t.Run(lost.Error(), func(t *testing.T) {
			onEachEngine(t, app.Config{}, func(s *site) {
				before := s.db.Commits()
				s.db.lost.Store(&lost)
				s.must(s.feed.Commit(s.Context(), rows(5, nil)))
				if n, status := s.db.Commits()-before, s.expectStored(); n != 2 || status.Taken != 5 {
					s.Fatalf("%d transactions left %+v", n, status)
				}
			})
		})
	}
}

func TestPositionsAreWrittenOnlyWhenTheyChangeAndBelongToOneSource(t *testing.T) {
	onEachEngine(t, app.Config{}, func(s *site) {
		other := NewIntake(s.db, s.node, nil, IntakeOptions{Name: "pum"}).feed
		for _, c := range []struct {
			feed    Feed
			put     Positions
			commits int64
			want    string
		}{
			{s.feed, nil, 0, "map[]"},
			{s.feed, Positions{"a": {1}, "b": {}}, 1, "map[a:[1] b:[]]"},
			{s.feed, Positions{"a": {1}, "b": {}, "c": nil}, 0, "map[a:[1] b:[]]"},
			{other, Positions{"a": nil}, 0, "map[]"},
			{s.feed, Positions{"a": {2}, "b": nil}, 1, "map[a:[2]]"},
		} {
			before := s.db.Commits()
			s.must(c.feed.Commit(s.Context(), Batch{Positions: func(int) Positions { return c.put }}))
			got, err := c.feed.Positions(s.Context())
			if n := s.db.Commits() - before; err != nil || n != c.commits || fmt.Sprint(got) != c.want {
				s.Fatalf("%v took %d commits and left %v, %v", c.put, n, got, err)
			}
		}
	})
}

func TestAFullLaneStoresAPartAndWaitsWithoutWriting(t *testing.T) {
	cfg := app.Config{Outbox: outbox.Config{Lanes: []outbox.Lane{{Name: "logs", Quota: 4096}}}}
	testdb.Each(t, func(t *testing.T, engine string) {
		s := newSite(t, testdb.New(t, engine), cfg, "logs")
		s.begin(rows(500, func(i int) bool { return i == 0 }))
		if cause := s.awaitStall(); !strings.Contains(cause, "lane logs is full") {
			t.Fatal(cause)
		}
		before := s.db.Commits()
		time.Sleep(700 * time.Millisecond) // It tries again meanwhile.
		if n, status := s.db.Commits()-before, s.expectStored(); n != 0 || status.Taken == 0 || s.log.Count("is stalled") != 1 {
			t.Fatalf("%d more commits left %+v, and the log:\n%s", n, status, s.log.String())
		}
	})
}

func TestAFullInboxMakesASourceWaitForItsLocalRoute(t *testing.T) {
	onEachEngine(t, app.Config{Inbox: inbox.Config{Quota: 64 << 10}}, func(s *site) {
		handled := make(chan string, 100)
		s.must(s.node.Handle(inbox.Route{Name: "local", Subject: "pump", Local: true, Ordered: true}, func(_ context.Context, _ store.Data, m inbox.Message) error {
			handled <- string(bytes.TrimSpace(m.Data))
			return nil
		}))
		b := rows(100, nil)
		for i := range b.Records {
			b.Records[i].Message.Data = fmt.Appendf(nil, "%1000d", i)
		}
		finish := s.begin(b)
		if cause := s.awaitStall(); !strings.Contains(cause, "route local") {
			s.Fatal(cause)
		}
		s.expectStored()
		wait.Run(s, s.node.Run)
		finish()
		wait.Until(s, "all are handled", func() bool { return len(handled) == 100 })
		for i := range 100 {
			if got := <-handled; got != fmt.Sprint(i) {
				s.Fatalf("record %s came in place of %d", got, i)
			}
		}
		if status := s.expectStored(); status != (SourceStatus{Taken: 100}) {
			s.Fatalf("%+v", status)
		}
	})
}

func TestAFullDiskMakesASourceWait(t *testing.T) {
	testdb.Each(t, func(t *testing.T, engine string) {
		dir := disktest.Small(t, 64<<20)
		db, err := testdb.Open(engine, filepath.Join(dir, "store"))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = db.Close() })
		s := newSite(t, db, app.Config{}, "")
		filler := disktest.Fill(t, dir)
		b := rows(400, nil)
		for i := range b.Records {
			b.Records[i].Message.Data = make([]byte, 20_000)
		}
		finish := s.begin(b)
		if cause := s.awaitStall(); !strings.Contains(cause, "full") {
			t.Fatal(cause)
		}
		s.must(os.Remove(filler))
		finish()
		if status := s.expectStored(); status != (SourceStatus{Taken: 400}) {
			t.Fatalf("%+v", status)
		}
	})
}

func TestATrialWaitsForRoomAndStoresNothing(t *testing.T) {
	onEachEngine(t, app.Config{Outbox: outbox.Config{Quota: 4000}}, func(s *site) {
		b := rows(1, nil)
		b.Records[0].Message.Data = make([]byte, 2500)
		b.Trial = true
		s.begin(b)()
		if status := s.expectStored(); status.Taken != 0 {
			s.Fatalf("after a trial the status is %+v", status)
		}
		kept := b
		kept.Trial = false
		s.begin(kept)()
		ctx, cancel := context.WithTimeout(s.Context(), 50*time.Millisecond)
		defer cancel()
		if err := s.feed.Commit(ctx, b); !errors.Is(err, context.DeadlineExceeded) {
			s.Fatalf("a trial on a full outbox ends with %v", err)
		}
	})
}
