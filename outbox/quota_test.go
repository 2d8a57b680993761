package outbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/edgepost/edgepost/internal/testkit/disktest"
	"github.com/edgepost/edgepost/store"
)

// fill commits numbers from first on until the outbox is full, and returns the
// first that it did not take.
func (r *rig) fill(first, size, atOnce int) int {
	r.t.Helper()
	for ; first < 1_000_000; first += atOnce {
		_, err := r.try(numbered(first, first+atOnce, size)...)
		if errors.Is(err, store.ErrFull) {
			return first
		}
		r.must(err)
	}
	r.t.Fatal("it never fills")
	return 0
}

func TestAFullOutboxRefusesAndKeepsRoomForAnAlarm(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		const quota = 200_000
		r.open(Config{Quota: quota})
		n := r.fill(0, 100, 1)
		if s := r.status(); s.Pending != uint64(n) || s.Bytes > quota || s.Bytes < quota*0.95 {
			t.Errorf("after %d messages: %+v", n, s)
		}
		r.put(Message{Subject: "s.a", Data: []byte("alarm"), Lane: UrgentLane})
		if _, err := r.try(padded("", quota)); !errors.Is(err, store.ErrTooLarge) {
			t.Errorf("a message larger than the quota: %v", err)
		}
		r.start()
		r.flush()
		r.wantStream(append([]string{"alarm"}, numbers(0, n)...)...)
	})
}

func TestOnlyConfirmedHistoryGivesWayToTheQuota(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		r.open(Config{Quota: 50_000})
		n := r.fill(0, 100, 1)
		r.start()
		r.flush()
		if more := r.fill(n, 100, 1); more != n {
			t.Fatalf("%d unconfirmed messages gave way", more-n)
		}
		r.stop()
		r.age(4 * time.Minute)
		r.start()
		r.until("all is confirmed", func(s Status) bool { return s.History == uint64(n) })
		r.stop()
		if more := r.fill(n, 100, 1) - n; more < n*9/10 {
			t.Errorf("history made room for %d of %d", more, n)
		}
	})
}

func TestHistoryLeavesByRunningTime(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		cfg := Config{SyncWait: -1}
		r.run(cfg)
		ids := r.sendAll(0, 10)
		r.stop()
		r.age(23 * time.Hour)
		r.start()
		r.run(cfg)
		ids = append(ids, r.sendAll(10, 15)...)
		if s := r.status(); s.History != 15 {
			t.Errorf("after 23 hours: %+v", s)
		}
		r.stop()
		r.age(3 * time.Hour)
		r.start()
		r.until("the first lot has left", func(s Status) bool { return s.History == 5 })
		if _, err := r.Lookup(t.Context(), ids[9]); !errors.Is(err, store.ErrNotFound) || r.stateOf(ids[10]) != Confirmed {
			t.Errorf("the last of the first lot: %v", err)
		}
		r.stop()
		r.age(week)
		r.start()
		r.until("nothing is left", func(s Status) bool { return s.History == 0 && s.Bytes == 0 })
		r.sendAll(15, 16)
		r.wantStream(numbers(0, 16)...)
	})
}

func TestDropOldestDropsFromItsOwnLaneOnly(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		r.open(Config{Quota: 50_000, Lanes: []Lane{{Name: "readings", DropOldest: true, Subjects: []string{"s.r"}}}})
		r.put(msg("first"))
		for _, m := range numbered(0, 1000, 100, func(m *Message) { m.Subject = "s.r" }) {
			r.put(m)
		}
		r.put(msg("last"))
		s := r.status()
		dropped := int(s.Dropped.Overflow)
		if dropped == 0 || s.Pending != uint64(1002-dropped) || s.Bytes > 50_000 {
			t.Fatalf("got %+v", s)
		}
		r.start()
		r.flush()
		var readings, others []string
		msgs := r.server.Messages("S")
		for i, data := range payloads(msgs) {
			if msgs[i].Subject != "s.r" {
				others = append(others, data)
				continue
			}
			if told := msgs[i].Headers["Edgepost-Dropped"]; readings == nil && told != fmt.Sprint(dropped) || readings != nil && told != "" {
				t.Errorf("reading %s tells of %q drops", data, told)
			}
			readings = append(readings, data)
		}
		r.wantSame("readings", readings, numbers(dropped, 1000))
		r.wantSame("others", others, []string{"first", "last"})
	})
}

func TestFilesLevelOffThroughRoundsOfFillingAndDraining(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		const quota = 4 << 20
		r.open(Config{Quota: quota, SyncWait: -1})
		sent := 0
		for round := range 12 { // more than the bound, were nothing reused
			sent = r.fill(sent, []int{2100, 900, 30_000}[round%3], 10)
			r.start()
			r.flush()
			r.stop()
		}
		files, err := filepath.Glob(r.path + "*")
		r.must(err)
		var size int64
		for _, file := range files {
			info, err := os.Stat(file)
			r.must(err)
			size += info.Size()
		}
		if got := r.server.Count("S"); size > 2*quota+32e6 || got != sent {
			t.Errorf("the files take %d bytes, and %d of %d messages arrived", size, got, sent)
		}
	})
}

func TestOnAFullDiskWritesFailCleanlyAndTheOutboxRecovers(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		r.path = filepath.Join(disktest.Small(t, 24<<20), "store")
		t.Cleanup(r.close)
		cfg := Config{SyncWait: -1}
		n := 0
		for range 3 {
			r.proxy.Refuse()
			r.run(cfg)
			before := n
			if n = r.fill(n, 3000, 20); n-before < 1000 {
				t.Fatalf("it took only %d messages", n-before)
			}
			r.run(cfg)
			r.proxy.Accept()
			r.flush()
			r.until("it takes messages again", func(Status) bool {
				_, err := r.try(numbered(n, n+20, 3000)...)
				return err == nil
			})
			n += 20
			r.flush()
			r.until("history has made room", func(s Status) bool { return s.Bytes == 0 })
		}
		if got := payloads(r.server.Messages("S")); !slices.Equal(got, numbers(0, n)) {
			t.Errorf("%d of %d arrived", len(got), n)
		}
	})
}

func TestARefusedMessageLeaksNoQuotaIfTheCallerCommits(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		r.run(Config{Quota: 50_000, SyncWait: -1})
		r.put(numbered(0, 10, 1000)...)
		r.until("they are history", func(s Status) bool { return s.History == 10 })
		r.stop()
		r.put(padded("pending", 30_000))
		before := r.status()

		r.must(r.db.Update(t.Context(), func(tx store.Data) error {
			if _, err := r.Enqueue(t.Context(), tx, padded("refused", 30_000)); !errors.Is(err, store.ErrFull) {
				t.Errorf("got %v", err)
			}
			return nil
		}))
		after, kept := r.status(), r.listed(Query{State: Confirmed})
		if after.History != uint64(len(kept)) || after.Bytes-after.HistoryBytes != before.Bytes-before.HistoryBytes {
			t.Errorf("%d are in history, and %+v became %+v", len(kept), before.Counts, after.Counts)
		}
		r.put(padded("fits", 15_000))
	})
}
