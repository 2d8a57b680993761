package sim

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/shadow"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

// machine is a sender or a receiver, through all its restarts.
type machine struct {
	world   *world
	name    string
	reads   string // the stream of a receiver
	disk    *disk
	offline bool
	up      *process // nil while it is off
	// tripsPerSession, if it is not zero, is the trip at which each session breaks.
	tripsPerSession int
	// refusing has its shadow's handler of changes fail each time.
	refusing bool

	commits  int
	messages []*message // that it tried to commit
	// parked and replayed say whether it has ever had copies of messages.
	parked, replayed bool
	droppedDead      uint64
	// retried says whether a receiver has ever run a message after a failure.
	retried bool
}

// process is one run of a machine's program, with a real node.
type process struct {
	world   *world
	machine *machine
	node    *app.Node[*tx]
	shadow  *shadow.Shadow[*tx] // in a run of shadows
	db      store.DB[*tx]
	mem     *memDB
	link    *link
	// batched has the Seq of each message that handleBatch has finished.
	batched map[uint64]bool
	forgets int // calls of its shadow's Forget

	// diskFull fails each commit, even one of the world's own calls.
	diskFull bool

	ctx       context.Context // ends when the process does
	end, stop context.CancelFunc
	stopping  bool
	dead      atomic.Bool
	result    atomic.Pointer[error] // of Run
	operating atomic.Bool
	flushes   atomic.Int32 // under way
}

func (m *machine) boot() {
	p := &process{world: m.world, machine: m, batched: map[uint64]bool{}}
	p.ctx, p.end = context.WithCancel(context.Background())
	p.mem, p.link = openDB(m.disk, p), &link{world: m.world, process: p}
	p.db, m.up = p.mem, p
	var way transport.Link = p.link
	if m.world.options.sabotage != nil {
		p.db, way = m.world.options.sabotage(p)
	}

	m.world.directly(func() error {
		if m.world.fleet != nil {
			return m.world.fleet.open(p, way)
		}
		return p.open(way)
	})
	var running context.Context
	running, p.stop = context.WithCancel(p.ctx)
	m.world.goroutines.Go(func() {
		if m.reads != "" {
			// A receiver's outbox would only be idle.
			p.result.Store(new(p.node.Inbox().Run(running)))
		} else {
			p.result.Store(new(p.node.Run(running)))
		}
		<-p.ctx.Done()
		p.mem.Close()
	})
	m.world.scheduler.runnable()
}

// open makes the node of a sender or a receiver.
func (p *process) open(way transport.Link) (err error) {
	m, plan := p.machine, &p.world.plan
	cfg := app.Config{Name: m.name, Logger: slog.New(journal{m.world, p}), Outbox: plan.outbox, Inbox: inbox.Config{Quota: plan.inboxQuota}}
	route := plan.route
	route.Subject = m.reads + ".ours"
	if plan.shared && m.reads != "" {
		cfg.Inbox.Prefixes, cfg.Inbox.SenderInSubject, route.Subject = []string{m.reads}, true, "*.ours"
	}
	p.node, err = app.New(p.db, way, cfg)
	if err != nil || m.reads == "" {
		return err
	}
	if plan.batches {
		p.node.Inbox().OnSettle(p.noteBatched)
		return p.node.HandleBatch(route, p.handleBatch)
	}
	return p.node.Handle(route, p.handle)
}

func (p *process) handle(_ context.Context, t *tx, m inbox.Message) error {
	t.note(nameIn(m.Data))
	p.machine.retried = p.machine.retried || m.Attempt > 1
	if p.world.strikes(failedHandler) {
		return errors.New("simulated: the handler failed")
	}
	return nil
}

// handleBatch stands for outside work, which may be repeated. What must happen once and
// in order is the record that a message is done, which noteBatched hears of.
func (p *process) handleBatch(_ context.Context, batch []inbox.Message) error {
	for i, m := range batch {
		p.machine.retried = p.machine.retried || m.Attempt > 1
		if p.world.strikes(failedHandler) {
			failure := errors.New("simulated: the handler failed")
			return []error{inbox.FailedAt(i, failure), inbox.FailedAt(i, inbox.Unavailable(failure)), failure}[p.pick(3)]
		}
		p.batched[m.Seq] = true
	}
	return nil
}

func (p *process) noteBatched(_ context.Context, t *tx, s inbox.Settlement) error {
	if s.Outcome != inbox.Done || s.Skipped {
		return nil
	}
	if !p.batched[s.Message.Seq] {
		p.world.failf("%s is done, though no handler has finished it", nameIn(s.Message.Data))
	}
	t.note(nameIn(s.Message.Data))
	return nil
}

// kill ends the process wherever it is.
func (p *process) kill() {
	p.world.scheduler.runnable()
	p.dead.Store(true)
	p.machine.up = nil
	p.link.cut()
	p.end()
	p.world.scheduler.release(func(c *call) bool { return c.from == p })
}

// reap clears away a process whose Run has returned.
func (p *process) reap() {
	result := p.result.Load()
	if result == nil {
		return
	}
	if !p.mem.failed.Load() && (*result != nil || !p.stopping) {
		p.world.failf("Run of %s returned %v", p.machine.name, *result)
	}
	p.world.trace("%s has exited: %v", p.machine.name, *result)
	p.kill()
}

func (p *process) strikes(f fault) bool { return f == fullDisk && p.diskFull || p.world.strikes(f) }
func (p *process) pick(n int) int       { return p.world.pick(n) }

// witness is the key of a context's function that hears when a commit made
// under it reaches the disk, which its caller may never learn.
type witness struct{}

func (p *process) committed(ctx context.Context) {
	p.machine.commits++
	if tell, ok := ctx.Value(witness{}).(func()); ok {
		tell()
	}
	p.machine.noteDeadLetters()
	if p.world.fleet != nil {
		p.world.fleet.judgeDisk(p.machine)
	}
}
