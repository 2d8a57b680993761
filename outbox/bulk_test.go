package outbox

import (
	"errors"
	"testing"

	"github.com/edgepost/edgepost/store"
)

// bury commits m as a dead letter.
func (r *rig) bury(m Message) (id string) {
	r.t.Helper()
	r.must(r.db.Update(r.t.Context(), func(tx store.Data) (err error) {
		id, err = r.EnqueueDead(r.t.Context(), tx, m, errors.New("unfit"))
		return err
	}))
	return id
}

func (r *rig) retryAll(wantRetried, wantRefused int) {
	r.t.Helper()
	if retried, refused, err := r.RetryAllDead(r.t.Context()); err != nil || retried != wantRetried || refused != wantRefused {
		r.t.Fatalf("%d were retried and %d refused, want %d and %d: %v", retried, refused, wantRetried, wantRefused, err)
	}
}

func TestRetryingAllKeepsEachKeysOrderAndLeavesWhatCannotBeSent(t *testing.T) {
	eachEngine(t, func(_ *testing.T, r *rig) {
		const followers = stepRecords + 10
		r.limitSize(1000)
		r.run(Config{})
		unfit := r.bury(Message{Subject: "s.no good", Key: "b"})
		held := r.put(keyed("b", "held", 4))[0]
		r.put(append([]Message{keyed("a", "large", 2000)}, numbered(0, followers, 4, func(m *Message) { m.Key = "a" })...)...)
		r.flush()

		r.retryAll(1+followers, 2) // they die again
		r.flush()
		r.limitSize(-1)
		r.retryAll(1+followers, 2)
		r.flush()
		r.wantStream(append([]string{"large"}, numbers(0, followers)...)...)
		r.wantSame("dead letters", r.listed(Query{State: Dead}), []string{unfit, held})
	})
}

func TestRetryingAllPutsADeadLetterAheadOfItsKeysCopies(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		r.limitSize(1000)
		r.run(Config{})
		ids := r.put(keyed("a", "a1", 2000), keyed("a", "a2", 2))
		r.flush()
		r.stop()
		r.must(r.RetryDead(t.Context(), ids[0]))
		r.must(r.Park(t.Context(), ids[0]))
		r.limitSize(-1)
		r.retryAll(2, 0)
		r.start()
		r.flush()
		r.wantStream("a1", "a2")
	})
}

func TestDroppingAllSparesThoseThatOnlyWaited(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		r.limitSize(1000)
		r.run(Config{})
		r.bury(Message{Subject: "s.no good", Lane: UrgentLane})
		r.put(keyed("a", "large", 2000), keyed("a", "a2", 2), padded("large too", 2000), keyed("a", "a3", 2))
		r.flush()
		if dropped, err := r.DropAllDead(t.Context()); err != nil || dropped != 3 {
			t.Errorf("%d were dropped: %v", dropped, err)
		}
		r.flush()
		r.wantStream("a2", "a3")
		if s := r.status(); s.Dead != 0 || s.Dropped != (Drops{Dead: 3}) {
			t.Errorf("got %+v", s)
		}
	})
}
