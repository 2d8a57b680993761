package inbox

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/edgepost/edgepost/internal/clock"
	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/store/bolt"
	"github.com/edgepost/edgepost/transport"
)

// These tests take the parts of a txn one at a time, with no Inbox and no goroutines.

var errTest = errors.New("test")

func same[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func testRoute(t *testing.T, cfg Route) *route {
	cfg.Name, cfg.Subject = "r", "s"
	cfg, err := cfg.checked(claimed)
	same(t, "the route's error", err, nil)
	e := &env{boot: 1, clock: clock.Resume(time.Hour), maxRanges: defaultMaxRanges}
	e.cfg = Config{Name: "n", Quota: 10_000, Logger: slog.New(slog.DiscardHandler)}
	return newRoute(e, cfg, claimed, 0)
}

// inTxn runs test on an empty route in an open transaction.
func inTxn(t *testing.T, cfg Route, test func(*txn)) {
	t.Parallel()
	db, err := bolt.Open(filepath.Join(t.TempDir(), "db"), bolt.Options{NoSync: true})
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	same(t, "the transaction's error", db.Update(t.Context(), intx.Data(db, func(data store.Data) error {
		x := begin(testRoute(t, cfg), data)
		test(x)
		return x.keys.err
	})), nil)
}

// testItem makes an item whose headers are pairs of name and value.
func testItem(x *txn, headers ...string) *item {
	m := transport.Message{Subject: "s", Headers: map[string]string{}}
	for pair := range slices.Chunk(headers, 2) {
		m.Headers[pair[0]] = pair[1]
	}
	return localItem(x.route, m)
}

func storeItem(x *txn, headers ...string) *item {
	it := testItem(x, headers...)
	x.log.add(it, it.encode())
	return x.log.find(x.counts.log.end - 1)
}

func testID(n uint64) string { return ids.ID{Series: ids.Series{1}, N: n}.String() }

func TestKeyspaceDoesNothingAfterItsFirstFailure(t *testing.T) {
	inTxn(t, Route{}, func(x *txn) {
		k := x.keys
		a, b := k.key(tagHead, "a"), k.key(tagHead, "b")
		k.put(a, nil)
		k.check(errTest)
		k.check(store.ErrFull)
		k.put(b, nil)
		same(t, "the error", k.err, errTest)
		same(t, "a read after it", k.has(a), false)
		same(t, "the write before it", x.keys.has(a), true)
		same(t, "the write after it", x.keys.has(b), false)
	})
}

func TestLogCountsAndIndexesEachPhase(t *testing.T) {
	inTxn(t, Route{}, func(x *txn) {
		first, second := storeItem(x), storeItem(x)
		x.log.move(first, dead)
		same(t, "counts", x.counts.log, logCounters{cursor: 2, end: 3, in: [phases]uint64{fresh: 1, dead: 1}, bytes: first.cost + second.cost})
		same(t, "dead letters", len(x.log.page(1, 10, true)), 1)
		x.log.remove(first)
		same(t, "dead letters after the removal", len(x.log.page(1, 10, true)), 0)
		same(t, "bytes after the removal", x.counts.log.bytes, second.cost)
	})
}

func TestMemoryForgetsOnlyWhatWasNotUsedAgain(t *testing.T) {
	inTxn(t, Route{}, func(x *txn) {
		used := &guardRecord{pos: streamPos{seq: 9}}
		x.memory.remember("eused", used)
		x.memory.remember("eidle", &guardRecord{pos: streamPos{seq: 7}})
		x.route.env.clock = clock.Resume(3 * time.Hour)
		x.memory.remember("eused", used)
		x.memory.prune(kindEvent, 2*time.Hour, 10)
		same(t, "the used one is found", x.memory.recall("eused").found, true)
		same(t, "counts", x.counts.memory, memoryCounters{bytes: recordCost("eused"), eventBytes: recordCost("eused"), horizon: streamPos{seq: 7}})
	})
}

func TestSeriesGuardJoinsRangesAndCountsHoles(t *testing.T) {
	inTxn(t, Route{}, func(x *txn) {
		see := func(n uint64, dropped string) bool {
			_, seen := x.guards.series.see(testItem(x, wire.ID, testID(n), wire.Dropped, dropped))
			return seen
		}
		same(t, "a new number was seen", see(1, "") || see(3, "") || see(2, "") || see(8, "2"), false)
		same(t, "a repeat was seen", see(2, ""), true)
		x.guards.series.flush()
		same(t, "ranges", x.counts.memory.ranges, 3)
		same(t, "the sender's counts", *x.guards.series.senders[""], SenderStatus{Received: 4, Missing: 2, Dropped: 2})
	})
}

func TestEventGuardNamesTheFirstMessageUntilItIsApplied(t *testing.T) {
	inTxn(t, Route{}, func(x *txn) {
		it := storeItem(x, wire.Event, "e")
		_, known := x.guards.events.see(it, 1)
		same(t, "known at first", known, false)
		first, _ := x.guards.events.see(it, 2)
		same(t, "the first message", first, 1)
		x.guards.events.noteApplied(it)
		first, known = x.guards.events.see(it, 2)
		same(t, "known as applied", known && first == 0, true)
	})
}

func TestVersionGuardTellsAppliedFromPassedOver(t *testing.T) {
	inTxn(t, Route{Versions: Strict}, func(x *txn) {
		version := func(v int) *item { return testItem(x, wire.Key, "k", wire.Version, strconv.Itoa(v)) }
		x.guards.onDone(version(1))
		x.guards.onGiveUp(version(2))
		for v, want := range []verdict{tooLate, applied, tooLate, pass, tooEarly} {
			same(t, "version "+strconv.Itoa(v), x.guards.beforeRun(version(v)), want)
		}
	})
}

func TestQueueHoldsAKeyUntilOrderingReleasesIt(t *testing.T) {
	inTxn(t, Route{}, func(x *txn) {
		for _, key := range []string{"a", "a", "b"} {
			storeItem(x, wire.Key, key)
		}
		head := x.queue.next()
		x.order.schedule(head, time.Hour)
		same(t, "the next message", x.queue.next().msg.Seq, 3)
		same(t, "the phase behind the head", x.log.find(2).phase, waiting)
		x.order.release(head)
		same(t, "the next message after the release", x.queue.next().msg.Seq, 2)
	})
}

func TestSettlerCountsOnlyFailuresThatAreTheMessages(t *testing.T) {
	inTxn(t, Route{MaxAttempts: 2}, func(x *txn) {
		it := storeItem(x)
		for _, result := range []error{store.ErrFull, errStopped, errTest} {
			x.settler.conclude(it, result)
			same(t, "the phase after "+result.Error(), it.phase, due)
		}
		x.settler.conclude(it, errTest)
		same(t, "the phase after the second failure", it.phase, dead)
	})
}

func TestLeasesEndWithTheirTime(t *testing.T) {
	inTxn(t, Route{}, func(x *txn) {
		it := storeItem(x)
		x.leases.grant(it, leased, time.Hour)
		good := func(token uint64) bool {
			_, err := x.leases.find(lease{x.route, 1, token})
			return err == nil
		}
		same(t, "its token is good", good(it.token), true)
		same(t, "another token is good", good(it.token+2), false)
		x.route.env.clock = clock.Resume(3 * time.Hour)
		same(t, "its token is good later", good(it.token), false)
		same(t, "the wait for other leases", x.leases.reclaim(), forever)
		same(t, "failures", x.log.find(1).attempts.failures, 1)
	})
}

func TestNotifierAnswersARepeatWithItsFirstMessage(t *testing.T) {
	inTxn(t, Route{}, func(x *txn) {
		var got []string
		x.notifier.onReceipt = func(r Receipt) error {
			got = append(got, r.MessageID+" "+string(r.Outcome))
			return nil
		}
		first := storeItem(x)
		x.notifier.repeat(testItem(x, wire.ID, testID(2), wire.Receipt, "1"), 1)
		same(t, "receipts while it waits", len(got), 0)
		x.notifier.receipts(first, Done, nil)
		same(t, "it got its receipt", slices.Equal(got, []string{testID(2) + " done"}), true)
		same(t, "bytes of repeats", x.counts.repeatBytes, 0)
	})
}

func TestCountersAreLoadedAsSavedOrRecounted(t *testing.T) {
	inTxn(t, Route{}, func(x *txn) {
		x.log.move(storeItem(x), dead)
		storeItem(x)
		x.counts.totals.done = 5
		same(t, "the error of saving", x.counters.save(), nil)
		same(t, "loaded", begin(x.route, x.data).counts, x.counts)
		x.keys.delete(x.keys.key(tagCounters, "r"))
		recounted := begin(x.route, x.data).counts
		same(t, "the recounted log", recounted.log, x.counts.log)
		same(t, "the recounted totals", recounted.totals, totals{damaged: 1})
	})
}

func TestQuotaKeepsOthersReservesAndEvictsOnlyTheExpired(t *testing.T) {
	inTxn(t, Route{}, func(x *txn) {
		var routes registry
		routes.list.Store(&[]*route{x.route, newRoute(x.route.env, Route{Name: "other"}, claimed, 1)})
		q, large := measureQuota(x, &routes), make([]byte, 4000)
		same(t, "the share", q.share, 7500)
		same(t, "too large", errors.Is(q.tooLarge(make([]byte, 7000)), store.ErrTooLarge), true)
		it := storeItem(x, "padding", string(large))
		same(t, "full", errors.Is(q.makeRoom(large), store.ErrFull), true)
		x.settler.expire(it)
		same(t, "the error once it has expired", q.makeRoom(large), nil)
		same(t, "evicted", x.counts.totals.evicted, 1)
	})
}

func TestSkippedRangeMovesOnlyTheCheckpointThatItFollows(t *testing.T) {
	inTxn(t, Route{}, func(x *txn) {
		at := func(seq uint64) transport.Position { return transport.Position{Stream: "S", Seq: seq} }
		var sub subscription
		sub.skip(at(3), at(5))
		sub.skip(at(5), at(9))
		for stored, want := range map[checkpoint]uint64{{pos: at(3)}: 9, {pos: at(2)}: 2, {pos: at(3), rewound: true}: 3} {
			stored.save(&x.keys, "")
			sub.saveSkipped(&x.keys)
			c, _ := loadCheckpoint(&x.keys, "")
			same(t, "the sequence", c.pos.Seq, want)
		}
	})
}

func TestRegistryGivesARouteItsStoredNumber(t *testing.T) {
	named := func(name string, m mode, number uint16) *route { return newRoute(nil, Route{Name: name}, m, number) }
	g := registry{nextNumber: 5}
	g.list.Store(&[]*route{named("old", unregistered, 4)})
	for name, want := range map[string]uint16{"old": 4, "new": 5} {
		r := named(name, claimed, 0)
		same(t, "the error", g.add(r), nil)
		same(t, "the number of "+name, r.number, want)
		same(t, "a second one conflicts", errors.Is(g.add(named(name, claimed, 0)), store.ErrConflict), true)
	}
}

func TestActivityShowsPausesAndOverruns(t *testing.T) {
	r := testRoute(t, Route{Timeout: time.Nanosecond})
	a := &r.activity
	a.pause(errTest)
	same(t, "the pause is shown", slices.Equal(a.stalled(), []string{"test"}), true)
	same(t, "an earlier lease is excused", a.excused(time.Minute), true)
	same(t, "a later lease is excused", a.excused(2*time.Hour), false)
	same(t, "the call's error", a.call(t.Context(), Message{Seq: 7}, func(context.Context) error {
		time.Sleep(time.Millisecond)
		_, late := a.overruns()
		same(t, "the handler overruns", len(late) == 1 && late[0].Seq == 7, true)
		return nil
	}), nil)
	running, _ := a.overruns()
	same(t, "handlers running afterwards", running, 0)
}
