package sim

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

// machine is a sender or a receiver, through all its restarts.
type machine struct {
	*world
	name    string
	reads   string // the stream of a receiver
	disk    *disk
	offline bool
	up      *process // nil while it is off

	commits  int
	messages []*message // that it tried to commit
	// parked and replayed say whether it has ever had copies of messages.
	parked, replayed bool
	droppedDead      uint64
}

// process is one run of a machine's program, with a real node.
type process struct {
	*machine
	node *app.Node[*tx]
	db   store.DB[*tx]
	mem  *memDB
	link *link

	ctx       context.Context // ends when the process does
	end, stop context.CancelFunc
	stopping  bool
	dead      atomic.Bool
	result    atomic.Pointer[error] // of Run
	operating atomic.Bool
	flushes   atomic.Int32 // under way
}

func (m *machine) boot() {
	p := &process{machine: m}
	p.ctx, p.end = context.WithCancel(context.Background())
	p.mem, p.link = openDB(m.disk, p), &link{process: p}
	p.db, m.up = p.mem, p
	var way transport.Link = p.link
	if m.sabotage != nil {
		p.db, way = m.sabotage(p)
	}

	cfg := app.Config{Name: m.name, Logger: slog.New(journal{p}), Outbox: m.plan.outbox, Inbox: inbox.Config{Quota: m.plan.inboxQuota}}
	m.directly(func() (err error) {
		if p.node, err = app.New(p.db, way, cfg); err != nil || m.reads == "" {
			return err
		}
		route := m.plan.route
		route.Subject = m.reads + ".ours"
		return p.node.Handle(route, p.handle)
	})
	var running context.Context
	running, p.stop = context.WithCancel(p.ctx)
	m.goroutines.Go(func() {
		if m.reads != "" {
			// A receiver's outbox would only be idle.
			p.result.Store(new(p.node.Inbox().Run(running)))
		} else {
			p.result.Store(new(p.node.Run(running)))
		}
		<-p.ctx.Done()
		p.mem.Close()
	})
	m.runnable()
}

func (p *process) handle(_ context.Context, t *tx, m inbox.Message) error {
	t.note(nameIn(m.Data))
	if p.strikes(failedHandler) {
		return errors.New("simulated: the handler failed")
	}
	return nil
}

// kill ends the process wherever it is.
func (p *process) kill() {
	p.runnable()
	p.dead.Store(true)
	p.up = nil
	p.link.cut()
	p.end()
	p.release(func(c *call) bool { return c.from == p })
}

// reap clears away a process whose Run has returned.
func (p *process) reap() {
	result := p.result.Load()
	if result == nil {
		return
	}
	if !p.mem.failed.Load() && (*result != nil || !p.stopping) {
		p.failf("Run of %s returned %v", p.name, *result)
	}
	p.trace("%s has exited: %v", p.name, *result)
	p.kill()
}

// witness is the key of a context's function that hears when a commit made
// under it reaches the disk, which its caller may never learn.
type witness struct{}

func (p *process) committed(ctx context.Context) {
	p.commits++
	if tell, ok := ctx.Value(witness{}).(func()); ok {
		tell()
	}
	p.noteDeadLetters()
}
