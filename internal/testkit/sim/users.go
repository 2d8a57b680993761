package sim

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/history"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
)

var errChangedMind = errors.New("the writer rolls back")

// compose makes up a message.
func (p *process) compose(r *rand.Rand) outbox.Message {
	prefix := oneOf(r, p.world.receivers...).reads
	if p.world.plan.shared {
		prefix += "." + p.machine.name
	}
	m := outbox.Message{
		Subject: prefix + ".ours", Lane: oneOf(r, p.world.plan.lanes...),
		Data: make([]byte, oneOf(r, 0, 0, 0, 30, 200)),
	}
	if p.world.plan.keys {
		m.Key = oneOf(r, "", "x", "x", "y")
	}
	if p.world.plan.ttl {
		m.TTL = oneOf(r, 0, 0, 2*time.Second, time.Minute)
	}
	m.KeepLatest = p.world.plan.keepLatest && m.Key != "" && r.IntN(2) == 0
	return m
}

// enrol names a message and records it.
func (p *process) enrol(m *outbox.Message) *message {
	name := fmt.Sprintf("%s-%d", p.machine.name, len(p.machine.messages))
	m.Data = append([]byte(nameStart+name+nameEnd), m.Data...)
	rec := &message{Write: history.Write{
		Name: name, Lane: history.Lane{Sender: p.machine.name, Name: m.Lane}, Key: m.Key, To: "hub-" + m.Subject[:1],
		Droppable: m.TTL > 0 || m.KeepLatest || m.Lane == "bulk" && p.world.plan.outbox.Lanes[0].DropOldest,
	}}
	p.machine.messages, p.world.record.byName[name] = append(p.machine.messages, rec), rec
	p.world.trace("  %s: %s lane=%s key=%q ttl=%v latest=%v size=%d", name, m.Subject, m.Lane, m.Key, m.TTL, m.KeepLatest, len(m.Data))
	return rec
}

func (p *process) write(r *rand.Rand) {
	messages := make([]outbox.Message, oneOf(r, 1, 1, 2, 5))
	for i := range messages {
		messages[i] = p.compose(r)
	}
	p.transact(oneOf(r, p.db.Update, p.db.Batch), r.IntN(8) == 0, messages)
}

// transact starts a transaction of messages, each with a state row. With
// regret it is rolled back at the end.
func (p *process) transact(commit func(context.Context, func(*tx) error) error, regret bool, messages []outbox.Message) {
	records := make([]*message, len(messages))
	for i := range messages {
		records[i] = p.enrol(&messages[i])
	}
	p.world.goroutines.Go(func() {
		var refusal error
		fill := func(t *tx) (err error) {
			for i, m := range messages {
				t.note(records[i].Name)
				records[i].ID, err = p.node.Enqueue(p.ctx, t, m)
				if err != nil {
					return err
				}
				p.world.trace("%s is %s", records[i].Name, records[i].ID)
			}
			if regret {
				return errChangedMind
			}
			return nil
		}
		err := commit(p.ctx, func(t *tx) error { refusal = fill(t); return refusal })
		p.expect("a write", err, errChangedMind)
		for _, rec := range records {
			if err == nil {
				rec.Outcome = history.Acknowledged
			} else if refusal != nil {
				rec.Outcome = history.RolledBack
			}
		}
	})
}

// expect fails the run on an error that no fault or limit explains.
func (p *process) expect(what string, err error, also ...error) {
	if err == nil || p.dead.Load() {
		return
	}
	for _, known := range append(also, errIO, store.ErrFull, store.ErrClosed) {
		if errors.Is(err, known) {
			p.world.trace("%s on %s: %v", what, p.machine.name, err)
			return
		}
	}
	p.world.failf("%s on %s failed: %w", what, p.machine.name, err)
}

// flush starts a Flush, which conclude expects to return.
func (p *process) flush(*rand.Rand) {
	p.flushes.Add(1)
	p.world.goroutines.Go(func() {
		defer p.flushes.Add(-1)
		p.expect("Flush", p.node.Flush(p.ctx))
	})
}

// operator has choose look at a sender and pick a command, which it starts.
// A sender has one operator.
func operator(choose func(*process, *rand.Rand) (command func() error)) func(*world, *rand.Rand) {
	return onSender(func(p *process, r *rand.Rand) {
		if p.operating.Load() || p.mem.failed.Load() {
			return
		}
		if command := choose(p, r); command != nil {
			p.operate(command)
		}
	})
}

func (p *process) operate(command func() error) {
	p.operating.Store(true)
	p.world.goroutines.Go(func() {
		defer p.operating.Store(false)
		p.expect("a command", command(), store.ErrConflict, store.ErrNotFound)
	})
}

func (p *process) list(state outbox.State, lane string) (records []outbox.Record) {
	p.world.directly(func() error {
		page, err := p.node.Outbox().List(p.ctx, outbox.Query{State: state, Lane: lane, Limit: 1 << 20})
		records = page.Records
		return err
	})
	return records
}

// onOne returns a command for some message in a state, if there is one.
func (p *process) onOne(r *rand.Rand, state outbox.State, do func(id string, m *message) error) func() error {
	records := p.list(state, "")
	if len(records) == 0 {
		return nil
	}
	rec := oneOf(r, records...)
	m := p.world.record.byName[nameIn(rec.Data)]
	p.world.trace("  for %s", m.Name)
	return func() error { return do(rec.ID, m) }
}

func (p *process) park(r *rand.Rand) func() error {
	return p.onOne(r, outbox.Pending, func(id string, _ *message) error { return p.node.Outbox().Park(p.ctx, id) })
}

func (p *process) retryDead(r *rand.Rand) func() error {
	return p.onOne(r, outbox.Dead, func(id string, _ *message) error { return p.node.Outbox().RetryDead(p.ctx, id) })
}

func (p *process) dropDead(r *rand.Rand) func() error {
	return p.onOne(r, outbox.Dead, func(id string, m *message) error {
		return p.node.Outbox().DropDead(context.WithValue(p.ctx, witness{}, sync.OnceFunc(func() {
			m.Withheld = true
			p.machine.droppedDead++
		})), id)
	})
}

func (p *process) replay(r *rand.Rand) func() error {
	q := outbox.Query{Lane: oneOf(r, p.world.plan.lanes...)}
	p.machine.replayed = true
	return func() error {
		_, err := p.node.Outbox().Replay(p.ctx, q)
		return err
	}
}

func (p *process) pause(r *rand.Rand) func() error {
	set := oneOf(r, p.node.Outbox().Pause, p.node.Outbox().Resume)
	return func() error { return set(p.ctx) }
}

func (p *process) rewind() {
	p.world.goroutines.Go(func() {
		p.expect("a rewind", p.node.Inbox().Rewind(p.ctx, p.world.plan.route.Name, inbox.RewindOptions{}))
	})
}
