package bridge

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
)

func TestBadRecordsNameTheirPlaceAndCauseAndCannotBeSentByARetry(t *testing.T) {
	onEachEngine(t, app.Config{Outbox: outbox.Config{MaxMessageSize: 1000}}, func(s *site) {
		b := rows(5, func(i int) bool { return i == 0 })
		b.Records[1].Message.Subject = "no subject"
		b.Records[3].Message.Data, b.Records[3].Message.Key = make([]byte, 1000), "k"
		s.must(s.feed.Commit(s.Context(), b))
		status, dead := s.expectStored(), s.deadLetters()
		if status.Taken != 2 || len(dead) != 3 || !strings.HasPrefix(status.LastDead, "pump.csv:4: message too large") {
			s.Fatalf("%+v, with the dead letters %+v", status, dead)
		}
		for i, want := range []string{"pump.csv:1: it has 2 fields", "pump.csv:2: invalid message: subject", "pump.csv:4: message too large"} {
			err := s.node.Outbox().RetryDead(s.Context(), dead[i].ID)
			if !strings.HasPrefix(dead[i].Error, "source pump: "+want) || err == nil || dead[i].Key != "" {
				s.Errorf("want %q, got %q with the key %q, and from a retry %v", want, dead[i].Error, dead[i].Key, err)
			}
		}
	})
}

func TestManyBadRecordsAreLoggedTogether(t *testing.T) {
	onEachEngine(t, app.Config{}, func(s *site) {
		stop := s.run(func(ctx context.Context, feed Feed) error {
			for range 10 {
				if err := feed.Commit(ctx, rows(6, func(i int) bool { return i%2 == 0 })); err != nil {
					return err
				}
			}
			<-ctx.Done()
			return nil
		})
		wait.Until(s, "all are stored", func() bool { return s.status().Dead == 30 })
		stop()
		if s.log.Count("\n") != 2 || s.log.Count("count=3 ") != 1 || s.log.Count(`count=27 latest="pump.csv:5: it has 2 fields"`) != 1 {
			s.Fatal(s.log.String())
		}
	})
}

func TestBadRecordsLeaveMostOfTheQuotaToTheApplication(t *testing.T) {
	const quota = 40_000
	onEachEngine(t, app.Config{Outbox: outbox.Config{Quota: quota}}, func(s *site) {
		b := rows(12, func(int) bool { return true })
		for i := range b.Records {
			b.Records[i].Message.Data = make([]byte, 1000)
		}
		b.Records[0].Message.Data = make([]byte, quota*3/4)
		finish := s.begin(b)
		if cause := s.awaitStall(); !strings.Contains(cause, "drop or retry them. The next bad record is pump.csv:") {
			s.Fatal(cause)
		}
		if held := s.outbox().DeadBytes; held < quota/4 || held > quota/4+1500 {
			s.Fatalf("dead letters hold %d bytes", held)
		}
		_, err := s.node.Outbox().DropAllDead(s.Context())
		s.must(err)
		finish()
		if status := s.expectStored(); status.Dead != 12 || status.Stalled != "" {
			s.Fatalf("%+v", status)
		}
	})
}

func TestBadRecordsLeaveMostOfTheirLaneToGoodOnes(t *testing.T) {
	t.Parallel()
	const quota = 40_000
	for name, c := range map[string]struct {
		lane  outbox.Lane
		named string
	}{
		"a lane that the source names":  {lane: outbox.Lane{Name: "logs", Quota: quota}, named: "logs"},
		"a lane that the subject picks": {lane: outbox.Lane{Name: "logs", Quota: quota, Subjects: []string{"pump"}}},
		"a lane that drops":             {lane: outbox.Lane{Name: "logs", Quota: quota, DropOldest: true}, named: "logs"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, testdb.New(t, "bolt"), app.Config{Outbox: outbox.Config{Lanes: []outbox.Lane{c.lane}}}, c.named)
			s.begin(rows(500, func(i int) bool { return i > 0 }))
			if cause := s.awaitStall(); !strings.Contains(cause, "a quarter of the quota of lane logs, so drop or retry them") {
				t.Fatal(cause)
			}
			if out := s.outbox(); out.Pending != 1 || out.DeadBytes > quota/4+500 {
				t.Fatalf("the outbox is at %+v", out.Counts)
			}
		})
	}
}

func TestASettingThatRefusesEveryRecordStallsTheSource(t *testing.T) {
	t.Parallel()
	for cause, c := range map[string]struct {
		cfg  app.Config
		lane string
	}{
		"not among those allowed":       {cfg: app.Config{Outbox: outbox.Config{Allow: []string{"other"}}}},
		"must start with a node's name": {cfg: app.Config{Role: app.RoleHub}},
		"the size limit is 50":          {cfg: app.Config{Outbox: outbox.Config{MaxMessageSize: 50}}},
		`lane "bulk" is not one of`:     {lane: "bulk"},
	} {
		for _, faulty := range []bool{false, true} {
			s := newSite(t, testdb.New(t, "bolt"), c.cfg, c.lane)
			err := s.feed.Commit(t.Context(), rows(3, func(int) bool { return faulty }))
			refused := errors.Is(err, store.ErrInvalid) || errors.Is(err, store.ErrTooLarge)
			if status := s.expectStored(); !refused || !strings.Contains(err.Error(), cause) || status != (SourceStatus{}) {
				t.Errorf("want %q, got %v and %+v", cause, err, status)
			}
		}
	}
}
