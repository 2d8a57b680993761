package outbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/store"
)

// storage runs transactions for code that does not know the engine's type.
type storage struct {
	cfg      *Config
	clock    *clocks
	lanes    []*lane     // in the order of their numbers, and fixed once New returns
	lives    lifetimes   // fixed once New returns
	wentBack atomic.Bool // makes each transaction fail with errWentBack

	// update also stores the state of each lane that the function changed.
	view, update func(context.Context, func(*txn) error) error
}

// errWentBack keeps a new message from getting the ID of one that was sent, for
// which the broker would drop it. SQLite's online restore leaves no other sign.
var errWentBack = fmt.Errorf("%w: the database must be opened again: it went back to an earlier state while it was open; stop the node before you restore a backup", store.ErrClosed)

// fatal reports whether going on with the store is of no use.
func fatal(err error) bool {
	return errors.Is(err, store.ErrClosed) || errors.Is(err, store.ErrCorrupt)
}

func newStorage[Tx any](db store.DB[Tx], cfg *Config, clock *clocks, handOverIn func(context.Context, Tx) handOver) *storage {
	s := &storage{cfg: cfg, clock: clock}
	s.view = func(ctx context.Context, fn func(*txn) error) error {
		return db.View(ctx, func(tx Tx) error { return within(s, db, tx, fn) })
	}
	s.update = func(ctx context.Context, fn func(*txn) error) error {
		return db.Update(ctx, func(tx Tx) error {
			return within(s, db, tx, func(t *txn) error {
				t.handOver = handOverIn(ctx, tx)
				if err := fn(t); err != nil {
					return err
				}
				return t.save()
			})
		})
	}
	return s
}

// within runs fn on the outbox's data in tx.
func within[Tx any](s *storage, db store.DB[Tx], tx Tx, fn func(*txn) error) error {
	if s.wentBack.Load() {
		return errWentBack
	}
	data, err := db.Data(tx)
	if err != nil {
		return err
	}
	return fn(&txn{cfg: s.cfg, lanes: s.lanes, lives: &s.lives, data: data, keys: data.Keys(), now: s.clock.now()})
}

// inLane adapts work on one lane to view and update.
func inLane(number uint16, fn func(*txn, *laneTxn) error) func(*txn) error {
	return func(t *txn) error {
		lt, err := t.lane(number)
		if err != nil {
			return err
		}
		return fn(t, lt)
	}
}

// inAllLanes adapts work on all lanes to view and update.
func inAllLanes(fn func(*txn, []*laneTxn) error) func(*txn) error {
	return func(t *txn) error {
		all, err := t.allLanes()
		if err != nil {
			return err
		}
		return fn(t, all)
	}
}

// txn is the outbox within one transaction. It reads each lane's state once,
// so that all code in the transaction sees the same counts.
type txn struct {
	cfg    *Config
	lanes  []*lane
	lives  *lifetimes
	data   store.Data
	keys   store.Keys
	now    time.Duration // the running time at which the work began
	opened []*laneTxn
	// handOver is set only by storage.update.
	handOver handOver
}

// storedLane returns a lane with its state as it is stored, which leaves out
// the latest appends. Changes to that state are not saved.
func (t *txn) storedLane(ln *lane) (*laneTxn, error) {
	lt := &laneTxn{lane: ln, log: t.data.Log(ln.number), keys: t.keys}
	rec, err := t.keys.Get(ln.key())
	if err == nil {
		lt.stored = bytes.Clone(rec)
		lt.state, err = decodeLaneState(rec)
	}
	if err != nil {
		return nil, fmt.Errorf("read the state of lane %s: %w", ln.cfg.Name, err)
	}
	return lt, nil
}

// lane returns a lane with its exact state. save stores the changes to it.
func (t *txn) lane(number uint16) (*laneTxn, error) {
	if lt := t.openedLane(number); lt != nil {
		return lt, nil
	}
	lt, err := t.storedLane(laneNumbered(t.lanes, number))
	if err != nil {
		return nil, err
	}
	t.opened = append(t.opened, lt)
	return lt, lt.catchUp()
}

// openedLane returns a lane that lane or allLanes has read, or else nil.
func (t *txn) openedLane(number uint16) *laneTxn {
	for _, lt := range t.opened {
		if lt.lane.number == number {
			return lt
		}
	}
	return nil
}

// allLanes returns each lane with its exact state, in the order of t.lanes.
func (t *txn) allLanes() (all []*laneTxn, err error) {
	all = make([]*laneTxn, len(t.lanes))
	for i, ln := range t.lanes {
		if all[i], err = t.lane(ln.number); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// save stores the state of each lane that has changed.
func (t *txn) save() error {
	for _, lt := range t.opened {
		if bytes.Equal(lt.state.encode(), lt.stored) {
			continue
		}
		lt.state.clock = max(lt.state.clock, t.now)
		lt.stored = lt.state.encode()
		if err := t.keys.Put(lt.lane.key(), lt.stored); err != nil {
			return err
		}
	}
	return nil
}

// oldestAfter returns when the lane's first message after seq was enqueued,
// or never if there is none.
func (t *txn) oldestAfter(ln *lane, seq uint64) (time.Duration, error) {
	for e, err := range t.data.Log(ln.number).Scan(seq + 1) {
		switch {
		case err != nil:
			return never, err
		case isStub(e.Value):
		case e.Damaged:
			return t.now, nil
		default:
			return peek(e.Value).at, nil
		}
	}
	return never, nil
}

// openLanes sets s.lanes. It writes only for a lane that is new or whose state
// was damaged, so a node starts on a full disk too.
func openLanes(ctx context.Context, s *storage) error {
	var stateless []*lane
	err := s.view(ctx, func(t *txn) (err error) {
		s.lanes, stateless, err = findLanes(t)
		return err
	})
	if err != nil || len(stateless) == 0 {
		return err
	}
	return s.update(ctx, func(t *txn) error {
		for _, ln := range stateless {
			if err := rebuildLane(t, ln); err != nil {
				return err
			}
		}
		return nil
	})
}

// findLanes returns all lanes, and those of them that have no usable state. A
// stored lane that is no longer configured takes nothing new, but drains.
func findLanes(t *txn) (all, stateless []*lane, err error) {
	names := map[uint16]string{defaultLog: DefaultLane, urgentLog: UrgentLane, retryLog: retryLane, replayLog: replayLane}
	usable := map[uint16]bool{}
	prefix := kindKey(laneKeys)
	for e, err := range intx.Under(t.keys, prefix) {
		if err != nil {
			return nil, nil, err
		}
		if rest := e.Key[len(prefix):]; len(rest) > 1 && rest[0] < layout.MaxLanes && !usable[uint16(rest[0])] {
			_, err := decodeLaneState(e.Value)
			names[uint16(rest[0])], usable[uint16(rest[0])] = string(rest[1:]), err == nil && !e.Damaged
		}
	}

	var free []uint16
	for number := range uint16(layout.MaxLanes) {
		if names[number] != "" {
			continue
		}
		switch last, err := t.data.Log(number).Last(); {
		case err != nil:
			return nil, nil, err
		case last > 0:
			names[number] = fmt.Sprintf("_salvaged-%d", number)
		default:
			free = append(free, number)
		}
	}
	for _, given := range t.cfg.Lanes {
		if slices.Contains(slices.Collect(maps.Values(names)), given.Name) {
			continue
		}
		if len(free) == 0 {
			return nil, nil, fmt.Errorf("%w lane %q: a store holds at most %d lanes, past ones included", store.ErrInvalid, given.Name, retryLog)
		}
		names[free[0]], free = given.Name, free[1:]
	}

	for _, number := range slices.Sorted(maps.Keys(names)) {
		settings, given := t.cfg.lane(names[number])
		ln := &lane{cfg: settings, number: number, offered: given || number <= urgentLog}
		all = append(all, ln)
		if !usable[number] {
			stateless = append(stateless, ln)
		}
	}
	return all, stateless, nil
}

// rebuildLane makes a lane's state from the lane's records, of which a new lane
// has none. Every message that is found counts as pending, since sending one
// twice is harmless.
func rebuildLane(t *txn, ln *lane) error {
	lt := &laneTxn{lane: ln, log: t.data.Log(ln.number), keys: t.keys}
	t.opened = append(t.opened, lt)
	s := &lt.state
	list, err := lt.series()
	if err != nil {
		return err
	}
	if len(list) > 0 {
		s.last = list[len(list)-1].first
	}
	for e, err := range intx.Under(t.keys, laneKey(deadKeys, ln.number)) {
		if err != nil {
			return err
		}
		s.dead++
		s.deadBytes += deadCost(e.Value)
		s.last = max(s.last, seqOf(e.Key))
	}
	oldest, found, err := intx.First(lt.log.Scan(1))
	if err != nil {
		return err
	}
	if found {
		s.last = oldest.Seq - 1
	}
	s.removed, s.confirmed, s.confirmable, s.sent = s.last, s.last, s.last, s.last
	if err := lt.catchUp(); err != nil {
		return err
	}
	s.protected = s.last
	if s.last > 0 {
		t.cfg.Logger.Warn("a lane's state was damaged, so all that it holds is sent again", "lane", ln.cfg.Name, "messages", s.pending)
	}
	return nil
}
