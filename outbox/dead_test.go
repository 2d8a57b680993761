package outbox

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/store"
)

func keyed(key, data string, size int) Message {
	m := padded(data, size)
	m.Key = key
	return m
}

// limitSize sets the largest message that S takes.
func (r *rig) limitSize(size int32) {
	stream, err := r.server.JetStream().Stream(r.t.Context(), "S")
	r.must(err)
	cfg := stream.CachedInfo().Config
	cfg.MaxMsgSize = size
	_, err = r.server.JetStream().UpdateStream(r.t.Context(), cfg)
	r.must(err)
}

// listed returns the IDs that q selects, read in small pages.
func (r *rig) listed(q Query) (ids []string) {
	r.t.Helper()
	for q.Limit = 2; ; {
		page, err := r.List(r.t.Context(), q)
		r.must(err)
		for _, rec := range page.Records {
			ids = append(ids, rec.ID)
		}
		q.After = page.Next
		if q.After == "" {
			return ids
		}
	}
}

func TestARejectedMessageIsParkedWithItsKeyAndRetriedInOrder(t *testing.T) {
	bothPaths(t, func(t *testing.T, r *rig, _ bool) {
		r.limitSize(1000)
		cfg := Config{SyncWait: -1, HistorySize: -1}
		r.run(cfg)
		ids := r.put(keyed("a", "a1", 2), keyed("a", "a2", 2000), keyed("b", "b1", 2), keyed("a", "a3", 2), msg("c"))
		r.flush()
		r.run(cfg)
		ids = append(ids, r.put(keyed("a", "a4", 2))...)
		r.flush()
		r.wantStream("a1", "b1", "c")
		r.wantSame("dead letters", r.listed(Query{State: Dead}), []string{ids[1], ids[3], ids[5]})
		if rec, err := r.Lookup(t.Context(), ids[1]); err != nil || !strings.Contains(rec.Error, "max_msg_size") || len(rec.Data) != 2000 {
			t.Errorf("got %q, %v", rec.Error, err)
		}
		if err := r.RetryDead(t.Context(), ids[3]); !errors.Is(err, store.ErrConflict) || !strings.Contains(err.Error(), ids[1]) {
			t.Errorf("a retry out of order: %v", err)
		}

		for i, limit := range []int32{1000, -1} { // the first retry fails again
			r.stop()
			r.limitSize(limit)
			r.must(r.RetryDead(t.Context(), ids[1]))
			r.put(keyed("a", numbers(5, 7)[i], 2))
			r.start()
			r.flush()
		}
		r.wantStream("a1", "b1", "c", "a2", "a3", "a4", "5", "6")
		r.wantTold(make([]string, 8)...)
		if id := r.server.Messages("S")[3].Headers["Nats-Msg-Id"]; id != ids[1] {
			t.Errorf("the retry has the ID %s, want %s", id, ids[1])
		}
		r.until("nothing is left", func(s Status) bool { return s.Dead == 0 && s.Bytes == 0 && s.Sent == 8 })
	})
}

func TestDroppingADeadLetterFreesItsKeyAndIsTold(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		r.limitSize(1000)
		r.run(Config{})
		ids := r.put(append([]Message{keyed("a", "large", 2000)}, numbered(0, 2500, 4, func(m *Message) { m.Key = "a" })...)...)
		r.flush()
		r.must(r.DropDead(t.Context(), ids[0]))
		r.put(keyed("a", "2500", 4))
		r.flush()
		r.wantStream(numbers(0, 2501)...)
		r.wantTold(append(make([]string, 2500), "0,"+ids[0]+":1")...)
		if s := r.status(); s.Dead != 0 || s.Dropped != (Drops{Dead: 1}) || r.stateOf(ids[1]) != Sent {
			t.Errorf("got %+v", s)
		}
		if err := r.DropDead(t.Context(), ids[0]); !errors.Is(err, store.ErrNotFound) {
			t.Errorf("a second drop: %v", err)
		}
	})
}

func TestALaneCanWaitAtARejectedMessage(t *testing.T) {
	eachEngine(t, func(_ *testing.T, r *rig) {
		r.limitSize(1000)
		r.run(Config{Lanes: []Lane{{Name: DefaultLane, WaitOnRejected: true}}})
		ids := r.put(padded("large", 2000), msg("small"))
		r.untilWaiting(ids[0], "rejected")
		r.limitSize(-1)
		r.flush()
		r.wantStream("large", "small")
	})
}

func TestAParkedMessageThatIsRetriedInTimeKeepsItsPlace(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		r.open(Config{})
		ids := r.put(numbered(0, 3, 1)...)
		before := r.status().Bytes
		r.must(r.Park(t.Context(), ids[1]))
		r.must(r.RetryDead(t.Context(), ids[1]))
		if after := r.status().Bytes; after != before {
			t.Errorf("%d bytes became %d", before, after)
		}
		r.start()
		r.flush()
		r.wantStream(numbers(0, 3)...)
		if err := r.Park(t.Context(), ids[1]); !errors.Is(err, store.ErrConflict) {
			t.Errorf("parking what was sent: %v", err)
		}
	})
}

func TestAnUnfitMessageCanBeKeptButNeverSent(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		r.run(Config{})
		var id string
		r.must(r.db.Update(t.Context(), func(tx store.Data) (err error) {
			id, err = r.EnqueueDead(t.Context(), tx, Message{Subject: "s.a b", Lane: "none"}, errors.New("a typo"))
			return err
		}))
		if rec, err := r.Lookup(t.Context(), id); err != nil || rec.State != Dead || rec.Error != "a typo" || rec.Subject != "s.a b" {
			t.Errorf("got %+v, %v", rec, err)
		}
		if err := r.RetryDead(t.Context(), id); !errors.Is(err, store.ErrInvalid) {
			t.Errorf("a retry: %v", err)
		}
		r.sendAll(0, 1)
		r.wantStream("0")
	})
}

func TestDamageCostsOnlyWhatItHit(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		r.open(Config{})
		ids := r.put(numbered(0, 10, 1)...)
		r.must(r.db.Update(t.Context(), func(d store.Data) error {
			return errors.Join(d.Log(defaultLog).Put(3, []byte("\xff\xff\xff")), d.Log(defaultLog).Delete(6, 7))
		}))
		r.run(Config{})
		r.flush()
		r.wantStream("0", "1", "3", "4", "7", "8", "9")
		r.wantTold(make([]string, 7)...)
		r.wantSame("dead letters", r.listed(Query{State: Dead}), ids[2:3])
		s := r.status()
		if len(s.Missing) != 1 || s.Missing[0].First != ids[5] || s.Missing[0].Last != ids[6] || s.Pending != 0 {
			t.Errorf("got %+v", s)
		}
		r.must(r.DropDead(t.Context(), ids[2]))
	})
}

func TestDamagedBookkeepingLosesNoMessage(t *testing.T) {
	t.Parallel()
	lane := append(laneKey(laneKeys, 2), "extra"...)
	for name, damage := range map[string]func(store.Keys) error{
		"lane state": func(k store.Keys) error { return k.Put(lane, []byte{0xff}) },
		"lost lane":  func(k store.Keys) error { return k.Delete(lane) },
		"anchors":    func(k store.Keys) error { return k.Put(anchorKey("S"), []byte{0xff}) },
	} {
		t.Run(name, func(t *testing.T) {
			eachEngine(t, func(t *testing.T, r *rig) {
				cfg := Config{Lanes: []Lane{{Name: "extra", Subjects: []string{"s.>"}}}}
				r.run(cfg)
				r.sendAll(0, 10)
				r.stop()
				r.put(numbered(10, 20, 2)...)
				r.must(r.db.Update(t.Context(), func(d store.Data) error { return damage(d.Keys()) }))
				r.restream(natstest.Stream{})
				r.run(cfg)
				r.flush()
				r.sendAll(20, 21)
				r.wantStream(numbers(0, 21)...)
			})
		})
	}
}

func TestHistoryIsListedAndReplayedInsideTheDuplicateWindow(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		r.restream(natstest.Stream{Adjust: func(c *natsjs.StreamConfig) { c.Duplicates = time.Hour }})
		noon := time.Date(2027, 3, 1, 12, 0, 0, 0, time.UTC)
		var ids []string
		for hour := range 3 {
			r.dateAt.Store(new(noon.Add(time.Duration(hour) * time.Hour)))
			r.run(Config{})
			ids = append(ids, r.sendAll(3*hour, 3*hour+3)...)
		}
		r.stop()
		ids = append(ids, r.put(msg("9"))...)
		second := Query{Since: noon.Add(time.Hour), Until: noon.Add(2 * time.Hour)}
		r.wantSame("all", r.listed(Query{}), ids)
		r.wantSame("pending", r.listed(Query{State: Pending}), ids[9:])
		r.wantSame("by time", r.listed(second), ids[3:6])
		r.wantSame("by ID", r.listed(Query{First: ids[2], Last: ids[7]}), ids[2:8])

		r.start()
		r.flush()
		for _, q := range []Query{second, {First: ids[5], Last: ids[7]}} {
			if n, err := r.Replay(t.Context(), q); n != 3 || err != nil {
				t.Fatalf("it queued %d: %v", n, err)
			}
		}
		r.flush()
		r.wantStream(slices.Concat(numbers(0, 10), numbers(3, 6), numbers(5, 8))...)
		if id := r.server.Messages("S")[10].Headers["Nats-Msg-Id"]; !strings.HasPrefix(id, ids[3]+".r") {
			t.Errorf("the replay of %s has the ID %s", ids[3], id)
		}
		r.wantSame("all, after the replay", r.listed(Query{}), ids)
		for _, q := range []Query{{First: "x"}, {First: ids[2], Last: ids[1]}, {State: "lost"}, {After: "x"}} {
			if _, err := r.List(t.Context(), q); !errors.Is(err, store.ErrInvalid) {
				t.Errorf("%+v: %v", q, err)
			}
		}
	})
}
