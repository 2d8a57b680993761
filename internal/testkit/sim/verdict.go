package sim

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/testkit/history"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
)

const (
	// drainTime covers the longest backoff, a sync wait and the slowest rate.
	drainTime = 20 * time.Minute
	// fadeTime covers the longest history.
	fadeTime = 4 * time.Hour
)

// conclude ends all trouble, and judges what the nodes then make of things.
func (w *world) conclude() {
	w.trace("CALM")
	w.calm = true
	for _, s := range w.broker.streams {
		s.maxSize = 0
	}
	for _, stage := range []func(){w.recover, w.drain, w.judge, w.fade} {
		if w.record.err() == nil {
			stage()
		}
	}
}

// recover does only what a supervisor and an operator would have to.
func (w *world) recover() {
	w.pass(5 * time.Second)
	for _, m := range w.machines() {
		if p := m.up; p != nil && p.stopping && p.result.Load() == nil {
			w.failf("%s has not stopped after five seconds", m.name)
		} else if p != nil && p.mem.failed.Load() {
			p.kill()
		}
	}
	w.tend()
	w.mend()
	if w.unnoticed {
		w.cutAll()
	}
	w.pass(0)
	for _, m := range w.senders {
		m.up.operate(func() error { return m.up.node.Outbox().Resume(m.up.ctx) })
	}
}

// drain retries dead letters, and expects all else to leave with no prompting.
func (w *world) drain() {
	for rounds, again := 0, true; again && w.record.err() == nil; rounds++ {
		w.pass(drainTime)
		again = false
		for _, m := range w.machines() {
			again = m.up.retryAll() || again
		}
		if rounds > len(w.record.byName)+1 {
			w.failf("dead letters keep coming back")
		}
	}
	for _, m := range w.senders {
		m.up.flush(nil)
		if s := m.up.status().Outbox; s.Pending+s.Unconfirmed > 0 {
			w.failf("%s has not drained: %+v", m.name, s)
		}
		w.pass(0)
		if m.up.flushes.Load() > 0 || m.up.operating.Load() {
			w.failf("a Flush or a command on %s never returned", m.name)
		}
		m.up.audit()
	}
}

// retryAll reports whether there was a dead letter to retry.
func (p *process) retryAll() (found bool) {
	var commands []func() error
	for _, r := range p.list(outbox.Dead, "") {
		commands = append(commands, func() error { return p.node.Outbox().RetryDead(p.ctx, r.ID) })
	}
	for _, e := range p.deadInbound() {
		if e.State == inbox.Dead {
			commands = append(commands, func() error { return p.node.Inbox().RetryDead(p.ctx, e.Route, e.Seq) })
		}
	}
	p.operate(func() error {
		for _, command := range commands {
			// One that waited behind another is pending already.
			if err := command(); err != nil && !errors.Is(err, store.ErrNotFound) {
				return err
			}
		}
		return nil
	})
	return len(commands) > 0
}

func (p *process) deadInbound() (dead []inbox.Record) {
	if p.machine.reads == "" {
		return nil
	}
	p.world.directly(func() (err error) {
		dead, err = p.node.Inbox().List(p.ctx, p.world.plan.route.Name, inbox.ListOptions{Dead: true, Limit: 1000})
		for i := 0; i < len(dead) && err == nil; i++ {
			dead[i], err = p.node.Inbox().Lookup(p.ctx, dead[i].Route, dead[i].Seq)
		}
		return err
	})
	return dead
}

func (w *world) judge() {
	h := history.History{Streams: map[string][]history.Arrival{}, Receivers: map[string]history.Receiver{}, Dropped: map[history.Lane]uint64{}}
	for _, m := range w.senders {
		m.testify(&h)
	}
	for _, s := range w.broker.streams {
		for _, m := range s.messages {
			if name := nameIn(m.Data); name != "" {
				h.Streams[s.name] = append(h.Streams[s.name], history.Arrival{Name: name, ID: m.Headers[wire.ID], Dropped: m.Headers[wire.Dropped]})
			}
		}
	}
	for _, m := range w.receivers {
		// Only a failure, or a wait for the broker's time, may reorder a sender's lane.
		inOrder := w.plan.route.Ordered || w.plan.shared && !m.retried && !w.plan.ttl
		r := history.Receiver{Effects: m.disk.Load().notes(), InOrder: inOrder}
		for _, e := range m.up.deadInbound() {
			r.Dead = append(r.Dead, nameIn(e.Data))
		}
		s := m.up.status().Inbox[w.plan.route.Name]
		if s.Pending+s.Processing > 0 || len(s.Held) > 0 || s.Done != uint64(len(r.Effects)) || s.Dead != uint64(len(r.Dead)) {
			w.failf("%s has %d effects and %d dead letters, and counts %+v", m.name, len(r.Effects), len(r.Dead), s)
		}
		// The least quota can make a route forget IDs. It then says so, and may apply a repeat.
		if w.plan.inboxQuota == leastQuota && s.RemembersAfterSeq > 0 {
			r.Effects = firsts(r.Effects)
		}
		h.Receivers[m.name] = r
	}
	if len(h.Writes) == 0 {
		return
	}
	if err := history.Check(h); err != nil {
		w.failf("%w", err)
	}
}

// firsts returns names without their repeats.
func firsts(names []string) (kept []string) {
	for _, name := range names {
		if !slices.Contains(kept, name) {
			kept = append(kept, name)
		}
	}
	return kept
}

// testify adds a sender's facts to h, and checks its totals.
func (m *machine) testify(h *history.History) {
	state := m.disk.Load().notes()
	lanes := map[string][]*message{}
	for _, name := range state {
		lane := m.world.record.byName[name].Lane.Name
		lanes[lane] = append(lanes[lane], m.world.record.byName[name])
	}
	for _, g := range m.world.record.gaps {
		if g.sender == m.name {
			m.excuse(g, lanes[g.Lane])
		}
	}
	h.State = append(h.State, state...)
	for _, msg := range m.messages {
		h.Writes = append(h.Writes, msg.Write)
	}

	s := m.up.status().Outbox
	for _, l := range s.Lanes {
		dropped := l.Dropped.Expired + l.Dropped.Replaced + l.Dropped.Overflow
		h.Dropped[history.Lane{Sender: m.name, Name: l.Name}] = dropped
		if n := uint64(len(lanes[l.Name])); l.Sent+dropped != n && !m.parked {
			m.world.failf("lane %s of %s committed %d, and counts %+v", l.Name, m.name, n, l.Counts)
		}
	}
	if s.Dropped.Dead != m.droppedDead && !m.replayed {
		m.world.failf("%d dead letters were dropped on %s, which counts %d", m.droppedDead, m.name, s.Dropped.Dead)
	}
	dropped := map[string]uint64{"expired": s.Dropped.Expired, "replaced": s.Dropped.Replaced, "overflowed": s.Dropped.Overflow, "was dropped dead": s.Dropped.Dead}
	for _, cause := range slices.Sorted(maps.Keys(dropped)) {
		if dropped[cause] > 0 {
			m.world.saw("a message " + cause)
		}
	}
}

// excuse lets a message be missing only if the broker lost it after a sync and
// its sender said so.
func (m *machine) excuse(g gap, lane []*message) {
	at := func(id string) int { return slices.IndexFunc(lane, func(m *message) bool { return m.ID == id }) }
	first, last := at(g.First), at(g.Last)
	if id, ok := ids.Parse(g.First); ok && first < 0 && id.N > 1 {
		id.N--
		if before := at(id.String()); before >= 0 { // the last of its series
			first = before + 1
		}
	}
	switch {
	case g.Lane == "_retry":
		// Its IDs are in no order.
		for _, msg := range m.messages {
			msg.Withheld = msg.Withheld || msg.forfeit && msg.Parked
		}
	case first < 0 || last < first:
		m.world.failf("%s reports a gap that is no stretch of its lane: %+v", m.name, g)
	default:
		for _, msg := range lane[first : last+1] {
			msg.Withheld = msg.Withheld || msg.forfeit
		}
	}
}

// fade expects history to leave, and then nothing to be written.
func (w *world) fade() {
	w.pass(fadeTime)
	for _, m := range w.senders {
		m.up.audit()
		if s := m.up.status().Outbox; s.Bytes != 0 || s.HistoryBytes != 0 {
			w.failf("%s still holds something: %+v", m.name, s)
		}
	}
	for _, m := range w.machines() {
		m.commits = 0
	}
	w.pass(24 * time.Hour)
	w.cutAll()
	w.pass(24 * time.Hour)
	for _, m := range w.machines() {
		if m.commits > 0 {
			w.failf("%s made %d commits while it was idle", m.name, m.commits)
		}
	}
}
