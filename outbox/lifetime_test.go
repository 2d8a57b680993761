package outbox

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/edgepost/edgepost/internal/clock"
	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/wire"
)

// committedAt enqueues a message with a TTL of an hour, on clocks that change makes
// of this machine's.
func (r *rig) committedAt(change func(*clock.Stamp)) {
	read := r.clock.read
	r.clock.read = func() clock.Stamp {
		now := read()
		change(&now)
		return now
	}
	r.put(Message{Subject: "s.a", TTL: time.Hour})
	r.clock.read = read
}

func anotherBoot(ago time.Duration) func(*clock.Stamp) {
	return func(s *clock.Stamp) { s.Boot, s.Date = s.Boot^1, s.Date-ago.Milliseconds() }
}

// restore goes on with a backup of the store.
func (r *rig) restore() {
	copied := filepath.Join(r.t.TempDir(), "backup")
	r.must(r.db.Backup(r.t.Context(), copied))
	r.close()
	r.must(os.Remove(r.path))
	r.path = copied
}

// wantLeft checks the TTL of the stream's only message, to within the test's own time.
func (r *rig) wantLeft(want time.Duration) {
	r.t.Helper()
	r.until("the stream has the message", func(Status) bool { return len(r.server.Messages("S")) == 1 })
	left, err := time.ParseDuration(r.server.Messages("S")[0].Headers[wire.TTL])
	if err != nil || left > want || left < want-2*patience {
		r.t.Errorf("it was sent with %v left, want %v: %v", left, want, err)
	}
}

func TestAMessageFromAnotherBootLivesByItsDateOnlyAfterARestoreOrWhenAsked(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		for _, c := range []struct {
			ago              time.Duration
			restored, strict bool
			want             time.Duration
		}{
			{ago: week, want: time.Hour},
			{ago: -week, want: time.Hour},
			{ago: week, strict: true},
			{ago: week, restored: true},
			{ago: 20 * time.Minute, restored: true, want: 40 * time.Minute},
			{ago: -week, restored: true},       // The clock is now behind the commit.
			{ago: 2900 * week, restored: true}, // It read 1971 at the commit.
		} {
			t.Logf("%+v", c)
			cfg := Config{StrictTTL: c.strict, HistoryAge: -1, SyncWait: -1}
			r.path = filepath.Join(t.TempDir(), "store")
			r.open(cfg)
			r.restream(natstest.Stream{})
			r.committedAt(anotherBoot(c.ago))
			if c.restored {
				r.restore()
				r.open(cfg)
				r.must(r.storage.lives.unmark(t.Context(), r.storage)) // What a restore means outlasts the first run.
			}
			r.run(cfg)
			r.wantLeft(c.want)
		}
	})
}

func TestAResendAfterARebootHasNoMoreTimeLeftThanTheDateGives(t *testing.T) {
	eachEngine(t, func(_ *testing.T, r *rig) {
		r.open(Config{})
		r.committedAt(anotherBoot(20 * time.Minute))
		r.start()
		r.flush()
		r.wantLeft(time.Hour)
		r.close()
		r.restream(natstest.Stream{})
		r.run(Config{})
		r.wantLeft(40 * time.Minute)
	})
}

func TestWithinABootAMessageAgesByUptimeWhateverTheDate(t *testing.T) {
	eachEngine(t, func(_ *testing.T, r *rig) {
		r.open(Config{})
		r.committedAt(func(s *clock.Stamp) { s.Date = 0 })
		r.restore()
		r.open(Config{})
		read := r.clock.read
		r.clock.read = func() clock.Stamp {
			now := read()
			now.Uptime += (20 * time.Minute).Milliseconds()
			return now
		}
		r.start()
		r.wantLeft(40 * time.Minute)
	})
}

func TestAClockThatIsBehindTheBackupLeavesAMessageNoTime(t *testing.T) {
	t.Parallel()
	born := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	lives := lifetimes{opened: 1, restored: 2, taken: born.Add(30 * time.Minute).UnixMilli()}
	e := entry{msg: Message{TTL: time.Hour}, enqueued: born.UnixMilli()}
	it := item{msg: e.msg, deadline: e.deadline(), birth: lives.birthOf(&Config{}, &e, false)}
	for since, want := range map[time.Duration]time.Duration{10 * time.Minute: 0, 45 * time.Minute: 15 * time.Minute} {
		d := dating{now: clock.Stamp{Date: born.Add(since).UnixMilli(), Boot: 1}}
		if left := d.timeLeft(&it, 0); left != want {
			t.Errorf("with the clock %v after the commit, %v is left, want %v", since, left, want)
		}
	}
}

func TestLastIDsCoverEachSeriesAndTellSentFromPending(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		r.run(Config{})
		first := r.put(msg("a"), msg("b"))
		r.flush()
		r.run(Config{})
		second := r.put(msg("c"))
		r.flush()
		r.stop()
		pending := r.put(msg("d"), Message{Subject: "s.a", Lane: UrgentLane})
		committed, sent, err := r.LastIDs(t.Context())
		r.must(err)
		r.wantSame("committed", committed, []string{first[1], pending[0], pending[1]})
		r.wantSame("sent", sent, []string{first[1], second[0]})
	})
}

func TestReaddressChangesWhereAMessageGoesAndNotWhatIsStored(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		r.run(Config{Readdress: func(id, subject string) string { return subject + "." + id[strings.LastIndex(id, ".")+1:] }})
		ids := r.put(msg("a"), msg("b"))
		r.flush()
		var subjects []string
		for _, m := range r.server.Messages("S") {
			subjects = append(subjects, m.Subject)
		}
		stored, err := r.Lookup(t.Context(), ids[0])
		if !slices.Equal(subjects, []string{"s.a.1", "s.a.2"}) || stored.Subject != "s.a" {
			t.Errorf("sent on %q, and stored on %q: %v", subjects, stored.Subject, err)
		}
	})
}
