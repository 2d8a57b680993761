package outbox

import (
	"testing"
	"time"

	"github.com/edgepost/edgepost/internal/testkit/natstest"
)

func latest(key, data string) Message {
	return Message{Subject: "s.a", Data: []byte(data), Key: key, KeepLatest: true}
}

func expiring(ttl time.Duration, data string) Message {
	return Message{Subject: "s.a", Data: []byte(data), TTL: ttl}
}

// wantTold checks the header by which each message in S tells of drops.
func (r *rig) wantTold(want ...string) {
	r.t.Helper()
	var got []string
	for _, m := range r.server.Messages("S") {
		got = append(got, m.Headers["Edgepost-Dropped"])
	}
	r.wantSame("Edgepost-Dropped", got, want)
}

func TestKeepLatestReplacesOnlyWhatIsUnsentAndAsksForIt(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		r.open(Config{})
		ids := r.put(latest("a", "a1"), latest("b", "b1"), Message{Subject: "s.a", Key: "a", Data: []byte("kept")}, latest("a", "a2"))
		if _, err := r.try(latest("b", "rolled back"), Message{}); err == nil {
			t.Fatal("the transaction committed")
		}
		r.put(latest("a", "a3"))
		if s := r.status(); s.Pending != 3 || s.Dropped != (Drops{Replaced: 2}) || r.stateOf(ids[0]) != Dropped {
			t.Errorf("got %+v", s)
		}
		r.start()
		r.flush()
		r.put(latest("a", "a4"))
		r.flush()
		r.wantStream("b1", "kept", "a3", "a4")
		r.wantTold("1", "", "1", "")
	})
}

func TestKeepLatestStillWorksInAFullOutbox(t *testing.T) {
	eachEngine(t, func(_ *testing.T, r *rig) {
		r.open(Config{Quota: 20_000})
		r.put(latest("a", "a long first value"))
		r.fill(0, 8, 1)
		r.put(latest("a", "2"))
	})
}

func TestAMessageThatMayHaveReachedTheLinkIsNotDropped(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		r.restream(natstest.Stream{})
		r.run(Config{})
		r.sendAll(0, 1)
		r.proxy.Delay(300 * time.Millisecond)
		first := latest("a", "first")
		first.TTL = time.Hour
		r.put(first)
		r.until("it is stored, and not acknowledged", func(Status) bool { return r.server.Count("S") == 2 })
		r.proxy.Refuse()
		r.proxy.Delay(0)

		r.open(Config{})
		r.age(week)
		r.put(latest("a", "second"))
		r.start()
		r.proxy.Accept()
		r.flush()
		r.wantStream("0", "first", "second")
		if s := r.status(); s.Dropped != (Drops{}) || s.Sent != 3 {
			t.Errorf("got %+v", s)
		}
	})
}

func TestExpiredMessagesGoWhileOfflineAndTheReceiverIsTold(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		r.proxy.Refuse()
		r.run(Config{})
		ids := r.put(expiring(time.Millisecond, "x"), expiring(time.Hour, "1"), expiring(time.Millisecond, "x"), expiring(time.Millisecond, "x"))
		r.until("they have expired", func(s Status) bool { return s.Pending == 1 && s.Dropped == Drops{Expired: 3} })
		r.stop()
		r.age(20 * time.Minute)
		r.proxy.Accept()
		r.start()
		r.flush()

		r.run(Config{})
		r.put(msg("2"))
		r.flush()
		r.wantStream("1", "2")
		r.wantTold("1", "0,"+ids[3]+":2")
		left, err := time.ParseDuration(r.server.Messages("S")[0].Headers["Edgepost-TTL"])
		if err != nil || left > 40*time.Minute || left < 30*time.Minute {
			t.Errorf("it has %v left: %v", left, err)
		}
	})
}

func TestTheRelayItselfSendsNothingThatHasExpired(t *testing.T) {
	eachEngine(t, func(_ *testing.T, r *rig) {
		r.open(Config{})
		r.put(append(numbered(0, 5000, 4, func(m *Message) { m.TTL = time.Hour }), msg("kept"))...)
		r.age(2 * time.Hour)
		r.expiry.next.Store(int64(never)) // no sweep
		r.start()
		r.flush()
		r.wantStream("kept")
		r.wantTold("5000")
	})
}

func TestAWrongOrJumpingDateDropsReordersAndStallsNothing(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		cfg := Config{SyncWait: -1, Linger: time.Millisecond, Budget: 1 << 30}
		years := []int{1970, 2099, 2026, 2001, 2200}
		for i, year := range years {
			r.dateAt.Store(new(time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC)))
			r.proxy.Refuse()
			r.run(cfg)
			r.put(numbered(2*i, 2*i+1, 2, func(m *Message) { m.TTL = time.Hour })...)
			r.dateAt.Store(new(time.Date(years[(i+2)%len(years)], 1, 1, 0, 0, 0, 0, time.UTC)))
			r.put(numbered(2*i+1, 2*i+2, 2)...)
		}
		r.proxy.Accept()
		s := r.until("all is history", func(s Status) bool { return s.History == 10 })
		r.wantStream(numbers(0, 10)...)
		if s.Dropped != (Drops{}) {
			t.Errorf("got %+v", s)
		}
	})
}

func TestRunningTimeCarriesOverACrash(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		r.open(Config{})
		r.put(msg("old"))
		r.age(time.Hour)
		r.put(msg("new"))
		r.open(Config{}) // it never ran, so it saved nothing
		if age := r.status().OldestSeconds; age < 3600 || age > 3700 {
			t.Errorf("the oldest is %v seconds old", age)
		}
	})
}
