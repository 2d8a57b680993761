package outbox

import (
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/store"
)

// offline returns a rig with no link and no server, for tests of one part.
func offline(t *testing.T, cfg Config) *rig {
	t.Parallel()
	r := &rig{t: t, db: testdb.New(t, "bolt")}
	var err error
	cfg.Name, cfg.Logger = "n1", slog.New(slog.NewTextHandler(&r.logged, nil))
	r.Outbox, err = New[store.Data](r.db, nil, cfg)
	r.must(err)
	return r
}

// state returns the exact state of the default lane.
func (r *rig) state() (s laneState) {
	r.must(r.storage.view(r.t.Context(), inLane(defaultLog, func(_ *txn, lt *laneTxn) error {
		s = lt.state
		return nil
	})))
	return s
}

// confirmAll stores the default lane's messages as confirmable.
func (r *rig) confirmAll() {
	r.must(r.storage.update(r.t.Context(), inLane(defaultLog, func(_ *txn, lt *laneTxn) error {
		lt.state.advance(cursor{seq: lt.state.last, messages: lt.state.pending})
		lt.state.confirmable = lt.state.last
		return nil
	})))
}

func TestATransactionCountsTheAppendsThatTheStoredStateLeavesOut(t *testing.T) {
	r := offline(t, Config{})
	r.put(numbered(0, 5, 10)...)
	r.must(r.storage.view(t.Context(), func(tx *txn) error {
		stored, err := tx.storedLane(tx.lanes[defaultLog])
		r.must(err)
		exact, err := tx.lane(defaultLog)
		r.must(err)
		if stored.state.pending != 1 || exact.state.pending != 5 || tx.openedLane(defaultLog) != exact {
			t.Errorf("%d are pending as stored, and %d exactly", stored.state.pending, exact.state.pending)
		}
		return nil
	}))
}

func TestTheQuotasCreditIsSpentByAppendsAndCancelledByARollback(t *testing.T) {
	r := offline(t, Config{})
	r.put(msg("counted"))
	r.put(padded("on credit", 1000))
	if spent := maxCredit - r.quota.credit; spent < 1000 || spent > 1200 {
		t.Errorf("%d bytes of credit were spent", spent)
	}
	if _, err := r.try(msg("rolled back"), Message{}); !errors.Is(err, store.ErrInvalid) {
		t.Fatalf("got %v", err)
	}
	r.must(r.storage.view(t.Context(), func(tx *txn) error { return r.quota.checkCredit(tx, tx.lanes[urgentLog]) }))
	if r.quota.credit != 0 {
		t.Errorf("%d bytes of credit are left", r.quota.credit)
	}
}

func TestHistoryIsOffForAWhileAfterTheDiskWasFull(t *testing.T) {
	r := offline(t, Config{})
	keptAfterTidying := func() uint64 {
		r.put(numbered(0, 3, 10)...)
		r.confirmAll()
		r.must(r.storage.update(t.Context(), inAllLanes(r.history.tidy)))
		return r.state().history
	}
	if !r.history.diskFull(r.clock.now()) || r.history.diskFull(r.clock.now()) {
		t.Error("only the first report should turn history off")
	}
	if kept := keptAfterTidying(); kept != 0 {
		t.Errorf("%d were kept on a full disk", kept)
	}
	r.age(diskFullTime)
	if kept := keptAfterTidying(); kept != 3 {
		t.Errorf("%d were kept afterwards", kept)
	}
}

func TestASweepDropsWhatHasExpiredAndIsDueAgainAtTheNextDeadline(t *testing.T) {
	r := offline(t, Config{})
	r.put(expiring(time.Hour, "soon"), msg("never"), expiring(3*time.Hour, "later"))
	r.age(2 * time.Hour)
	r.must(r.expiry.sweep(t.Context()))
	if s, due := r.state(), r.expiry.due(); s.pending != 2 || s.dropped.Expired != 1 || due.Round(time.Hour) != 3*time.Hour {
		t.Errorf("the next sweep is due at %v: %+v", due, s)
	}
}
