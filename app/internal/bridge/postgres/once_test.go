package postgres

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/pgtest"
	"github.com/edgepost/edgepost/internal/testkit/proxy"
	"github.com/edgepost/edgepost/internal/testkit/wait"
)

var isolationLevels = []string{"read committed", "repeatable read", "serializable"}

func eachIsolation(t *testing.T, test func(*testing.T, *pgtest.DB)) {
	for _, level := range isolationLevels {
		t.Run(level, func(t *testing.T) {
			t.Parallel()
			db := pgtest.Database(t)
			db.Exec(createReadings + "ALTER DATABASE " + db.Name + " SET default_transaction_isolation = '" + level + "'")
			test(t, db)
		})
	}
}

func TestAHubThatHasLostItsStoreAppliesNothingAgain(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	db.Exec(createReadings)
	newHub(t, db.URL, insertReading).deliverAll(numbered(1, 5000))

	again := numbered(1, 5002)
	for i := range again {
		again[i].Seq, again[i].Time = uint64(7+i), arrival.Add(time.Hour)
	}
	outcomes := newHub(t, db.URL, insertReading).try(again)
	if len(outcomes) != 5002 || !errors.Is(outcomes[4999], inbox.ErrAlreadyApplied) || outcomes[5000] != nil {
		t.Errorf("%d outcomes, which end in %v", len(outcomes), []error(outcomes[len(outcomes)-3:]))
	}
	expectRows(t, db, selectReadings, counting(5002))
}

func TestALowerNumberThatComesLaterIsApplied(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	db.Exec(createReadings)
	h := newHub(t, db.URL, insertReading)
	h.deliverAll(slices.Concat(numbered(3, 4), numbered(9000, 9000)))
	h.deliverAll(slices.Concat(numbered(1, 5), numbered(5, 5), numbered(8999, 9000)))
	expectRows(t, db, selectReadings, "3 4 9000 1 2 5 8999")
}

func TestTwoHubsApplyEachMessageOnceAndInOrder(t *testing.T) {
	t.Parallel()
	eachIsolation(t, func(t *testing.T, db *pgtest.DB) {
		// A hub that worked from an old snapshot would have its rows refused by this.
		db.Exec("CREATE UNIQUE INDEX ON readings (value)")
		var hubs sync.WaitGroup
		for _, size := range []int{7, 11} {
			h := newHub(t, db.URL, insertReading)
			hubs.Go(func() {
				for batch := range slices.Chunk(numbered(1, 300), size) {
					if refusals, _ := h.deliver(batch); refusals != nil {
						t.Error(refusals)
					}
				}
			})
		}
		hubs.Wait()
		expectRows(t, db, selectReadings, counting(300))
	})
}

func TestHubsThatStartTogetherMakeTheTablesOnce(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	var hubs sync.WaitGroup
	for range 6 {
		h := newHub(t, db.URL, "")
		hubs.Go(func() { h.deliverAll(numbered(1, 20)) })
	}
	hubs.Wait()
	expectRows(t, db, "SELECT data FROM edgepost_messages ORDER BY n", counting(20))
}

// holdCommits makes each commit of a reading wait until release is called, deaf to cancellation.
func holdCommits(t *testing.T, db *pgtest.DB) (release func()) {
	db.Exec(`CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN LOOP
			BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; EXCEPTION WHEN query_canceled THEN END;
		END LOOP; END $$;
		CREATE CONSTRAINT TRIGGER hold AFTER INSERT ON readings INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION hold()`)
	return session(t, db, "SELECT pg_advisory_lock(1)")
}

func TestATryAfterACutWaitsForTheCommitThatIsStillInFlight(t *testing.T) {
	t.Parallel()
	eachIsolation(t, func(t *testing.T, db *pgtest.DB) {
		release := holdCommits(t, db)
		url := parseURL(t, db.URL)
		link := proxy.Start(t, url.Host)
		url.Host = link.Addr()
		h, tries := newHub(t, url.String(), insertReading), make(chan inbox.Outcomes)
		try := func() { tries <- h.try(numbered(1, 1)) }

		go try()
		awaitBackends(t, db, 1, "query = 'COMMIT' AND wait_event = 'advisory'")
		link.Cut()
		if outcomes := <-tries; !isOutage(outcomes[0]) {
			t.Errorf("the cut gave %v", outcomes[0])
		}
		go try()
		awaitBackends(t, db, 2, "wait_event = 'advisory'")
		release()
		if outcomes := <-tries; !errors.Is(outcomes[0], inbox.ErrAlreadyApplied) {
			t.Errorf("the second try gave %v", outcomes[0])
		}
		expectRows(t, db, selectReadings, "1")
	})
}

// stuckReader calls itself when it is read.
type stuckReader func()

func (r stuckReader) Read([]byte) (int, error) {
	r()
	return 0, errors.New("thawed")
}

func TestAFrozenHubLosesTheLock(t *testing.T) {
	t.Parallel()
	for name, freeze := range map[string]func(*Destination, func()){
		"BetweenStatements": func(_ *Destination, stay func()) { stay() },
		"WhileSending": func(d *Destination, stay func()) {
			_, _ = d.conn.CopyFrom(context.Background(), stuckReader(stay), copyStatement)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := pgtest.Database(t)
			frozen, other := newHub(t, db.URL, "").to, newHub(t, db.URL, "")
			must(t, frozen.Connect(wait.Context(t)))
			holds, thaw := make(chan struct{}), make(chan struct{})
			var running sync.WaitGroup
			running.Go(func() {
				// Its deadline is near, and never comes.
				_ = frozen.applier.Apply(nearDeadline{context.Background()}, frozen.conn, numbered(1, 1), func(context.Context, []inbox.Message) error {
					freeze(frozen, func() { close(holds); <-thaw })
					return nil
				})
			})
			<-holds
			other.timeout = 500 * time.Millisecond
			refusals, outages := other.deliver(numbered(1, 3))
			close(thaw)
			running.Wait()
			if refusals != nil || len(outages) > 0 && !strings.Contains(errors.Join(outages...).Error(), "another process holds the lock of default") {
				t.Errorf("refusals %v, outages %v", refusals, outages)
			}
			expectRows(t, db, "SELECT data FROM edgepost_messages ORDER BY n", "1 2 3")
		})
	}
}

type nearDeadline struct{ context.Context }

func (nearDeadline) Deadline() (time.Time, bool) { return time.Now().Add(time.Millisecond), true }

func TestACrashLosesNoRowThatWasDoneEvenWithoutSynchronousCommit(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t, "synchronous_commit=off", "wal_writer_delay=10s")
	db := server.Database(t)
	db.Exec(createReadings)
	h := newHub(t, db.URL, insertReading)
	h.deliverAll(numbered(1, 50))
	server.Crash()
	h.expectOutage(numbered(51, 60))
	h.expectOutage(numbered(51, 60), "connection refused")
	must(t, server.Restart())
	expectRows(t, db, selectReadings, counting(50))
	h.deliverAll(numbered(40, 60))
	expectRows(t, db, selectReadings, counting(60))
}

func TestABatchThatIsTooSlowForTheTimeoutStillMoves(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	db.Exec(createReadings)
	h := newHub(t, db.URL, insertReading+" RETURNING pg_sleep(CASE WHEN value > 200 THEN 0.02 ELSE 0 END)")
	h.deliverAll(numbered(1, 200))
	h.timeout = 500 * time.Millisecond
	h.expectOutage(numbered(201, 240), "a transaction of 40", "longer than the route's timeout")
	if refusals, _ := h.deliver(numbered(201, 240)); refusals != nil {
		t.Error(refusals)
	}
	expectRows(t, db, selectReadings, counting(240))
}

func TestALockedTableIsAnOutageHoweverLongItLasts(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	db.Exec(createReadings)
	h := newHub(t, db.URL, insertReading)
	h.deliverAll(numbered(1, 1))
	unlock := session(t, db, "BEGIN; LOCK readings")
	h.timeout = 100 * time.Millisecond
	for range 3 {
		h.expectOutage(numbered(2, 2))
	}
	unlock()
	h.timeout = wait.Patience
	h.deliverAll(numbered(2, 2))
	expectRows(t, db, selectReadings, "1 2")
}

func TestAConnectionThatEndedWhileIdleIsNoOutage(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	h := newHub(t, db.URL, "")
	h.deliverAll(numbered(1, 1))
	db.Exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'edgepost'")
	awaitBackends(t, db, 0, "application_name = 'edgepost'")
	h.to.lastUsed = h.to.lastUsed.Add(-checkAfter)
	h.deliverAll(numbered(2, 2))
}
