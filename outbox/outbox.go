// Package outbox stores outgoing messages in the caller's own transaction and
// relays them to a broker in order. It owns lanes, the quota, history and
// outbound dead letters, and knows no engine, no broker and no inbox.
//
// Most programs use it through package app.
package outbox

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	actors "github.com/oklog/run"

	"github.com/edgepost/edgepost/internal/clock"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

// never is a running time that does not come.
const never = time.Duration(math.MaxInt64)

// Outbox is the outbox of one store. It is safe for concurrent use.
type Outbox[Tx any] struct {
	db store.DB[Tx]
	*core
}

// core is all of an outbox that does not depend on the transaction's type.
type core struct {
	cfg   Config
	log   *slog.Logger
	link  transport.Link // nil if there is none
	lanes []*lane        // fixed once New returns

	view, update func(context.Context, func(*ledger) error) error

	clock clock.Running
	date  func() time.Time // the wall clock, which decides nothing but a budget's period

	appending sync.Mutex
	credit    int64 // bytes that may be appended without a look at the quota
	lastLane  *lane // took the latest append

	pausing    sync.Mutex
	meter      meter
	nextExpiry atomic.Int64 // no pending message expires before this running time
	cramped    atomic.Int64 // no history is kept until this running time

	wakeRelay, wakeUpkeep chan struct{}
	// turn is held by the relay while it has progress in memory, and by an
	// operator who moves messages about. contenders counts those who wait.
	turn       chan struct{}
	contenders atomic.Int32
	moved      bool // an operator has had the turn
	flushes    atomic.Int32
	running    atomic.Bool
	wentBack   atomic.Bool // see errWentBack

	mu      sync.Mutex
	changed chan struct{}     // closed and replaced when fewer messages are pending
	waiting string            // why the relay as a whole is not sending
	slow    map[string]string // by stream
}

// New opens the outbox in db, which it owns until db is closed. It needs no
// connection. With a nil link, messages are held.
func New[Tx any](db store.DB[Tx], link transport.Link, cfg Config) (*Outbox[Tx], error) {
	cfg, err := cfg.settled()
	if err != nil {
		return nil, err
	}
	unlock, err := db.Lock("outbox")
	if err != nil {
		return nil, err
	}
	c := &core{
		cfg: cfg, log: cfg.Logger, link: link,
		clock: clock.Resume(0), date: time.Now,
		wakeRelay: make(chan struct{}, 1), wakeUpkeep: make(chan struct{}, 1),
		turn: make(chan struct{}, 1), changed: make(chan struct{}), slow: map[string]string{},
	}
	o := &Outbox[Tx]{db: db, core: c}
	c.view = func(ctx context.Context, fn func(*ledger) error) error {
		return db.View(ctx, func(tx Tx) error { return o.within(tx, fn) })
	}
	c.update = func(ctx context.Context, fn func(*ledger) error) error {
		return db.Update(ctx, func(tx Tx) error { return o.within(tx, saving(fn)) })
	}
	if err := c.open(context.Background()); err != nil {
		unlock()
		return nil, fmt.Errorf("open the outbox: %w", err)
	}
	return o, nil
}

func (o *Outbox[Tx]) within(tx Tx, fn func(*ledger) error) error {
	if o.wentBack.Load() {
		return errWentBack
	}
	data, err := o.db.Data(tx)
	if err != nil {
		return err
	}
	return fn(o.ledger(data))
}

func saving(fn func(*ledger) error) func(*ledger) error {
	return func(l *ledger) error {
		if err := fn(l); err != nil {
			return err
		}
		return l.save()
	}
}

// Run relays messages and looks after the store until ctx ends. It then saves
// its progress and returns nil, within four seconds. It returns an error only
// if the store or the link was closed under it, or the store is damaged.
func (o *Outbox[Tx]) Run(ctx context.Context) error {
	if !o.running.CompareAndSwap(false, true) {
		return fmt.Errorf("%w: the outbox is running already", store.ErrConflict)
	}
	defer o.running.Store(false)

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stop := func(error) { cancel() }
	var g actors.Group
	g.Add(func() error { return o.upkeep(ctx) }, stop)
	g.Add(func() error { return o.watchDisk(ctx, o.db.DiskFull()) }, stop)
	if o.link != nil {
		g.Add(func() error { return newRelay(o.core).run(ctx) }, stop)
	}
	if err := g.Run(); err != nil {
		return fmt.Errorf("outbox: %w", err)
	}
	if err := o.saveClock(ctx); err != nil && !errors.Is(err, store.ErrClosed) {
		o.log.Warn("the outbox could not save its running time", "error", err)
	}
	return nil
}

// saveClock carries the running time and the link's count over a clean stop.
func (c *core) saveClock(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	return c.update(ctx, func(l *ledger) error {
		b, err := l.book(l.numbered(defaultLog))
		if err != nil {
			return err
		}
		b.clock = l.now
		return l.saveMeter()
	})
}

func (c *core) now() time.Duration { return c.clock.Now() }

func (c *core) numbered(number uint16) *lane {
	for _, ln := range c.lanes {
		if ln.number == number {
			return ln
		}
	}
	return nil
}

// exclusively runs fn while the relay has no progress in memory.
func (c *core) exclusively(ctx context.Context, fn func() error) error {
	c.contenders.Add(1)
	wake(c.wakeRelay)
	select {
	case c.turn <- struct{}{}:
		c.contenders.Add(-1)
	case <-ctx.Done():
		c.contenders.Add(-1)
		return fmt.Errorf("wait for the relay to end its batch: %w", ctx.Err())
	}
	defer func() {
		c.moved = true
		<-c.turn
		wake(c.wakeRelay)
		c.announce()
	}()
	return fn()
}

func wake(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

// await sleeps until the running time until, or a signal on either channel.
func (c *core) await(ctx context.Context, until time.Duration, signal, done <-chan struct{}) {
	timer := time.NewTimer(until - c.now())
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-signal:
		return
	case <-done:
	case <-ctx.Done():
	}
	select {
	case <-signal: // The caller is about to see what it stands for.
	default:
	}
}
