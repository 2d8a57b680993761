package sim

import (
	"math/rand/v2"
	"time"
)

// event is something that happens between calls. It draws on r alone.
type event struct {
	name   string
	weight int
	always bool // no plan leaves it out
	do     func(w *world, r *rand.Rand)
}

var events = []event{
	{"write", 30, true, onSender((*process).write)},
	{"time passes", 14, true, func(w *world, r *rand.Rand) { w.pass(someTime(r)) }},
	{"mend", 8, true, func(w *world, _ *rand.Rand) { w.mend() }},
	{"audit", 2, true, onSender(func(p *process, _ *rand.Rand) { p.audit() })},
	{"everything stalls", 4, false, func(_ *world, r *rand.Rand) { time.Sleep(someTime(r)) }},

	{"crash", 4, false, onAny(func(p *process, r *rand.Rand) {
		p.kill()
		if r.IntN(3) > 0 {
			p.machine.boot()
		}
	})},
	{"clean stop", 3, false, onAny(func(p *process, _ *rand.Rand) { p.stopping = true; p.stop() })},
	{"outage", 4, false, onAny(func(p *process, r *rand.Rand) { p.machine.offline = r.IntN(2) == 0; p.link.cut() })},
	{"a link keeps breaking", 3, false, onAny(func(p *process, r *rand.Rand) { p.machine.tripsPerSession = 4 + r.IntN(12) })},

	{"flush", 3, false, onSender((*process).flush)},
	{"pause", 1, false, operator((*process).pause)},
	{"park", 5, false, operator((*process).park)},
	{"retry a dead letter", 6, false, operator((*process).retryDead)},
	{"drop a dead letter", 2, false, operator((*process).dropDead)},
	{"replay", 2, false, operator((*process).replay)},
	{"rewind a route", 1, false, func(w *world, r *rand.Rand) {
		if p := oneOf(r, w.receivers...).up; p != nil {
			p.rewind()
		}
	}},

	{"the broker's clock jumps", 2, false, func(w *world, r *rand.Rand) {
		w.broker.skew = oneOf[time.Duration](r, -20*365*24, -1, 0, 1, 20*365*24) * time.Hour
	}},
	{"others publish", 5, false, onStream(func(w *world, s *stream, r *rand.Rand) {
		w.broker.storeForeign(s, 1+r.IntN(6))
	})},
	{"a stream fills", 2, false, onStream(func(_ *world, s *stream, _ *rand.Rand) { s.full = true })},
	{"a size limit changes", 4, false, onStream(func(_ *world, s *stream, r *rand.Rand) { s.maxSize = oneOf(r, 0, 100, 100) })},
	{"the broker loses power", 4, false, func(w *world, r *rand.Rand) { w.cutAll(); w.loseUnsynced(r, false) }},
	{"the broker loses power behind a leaf node", 2, false, func(w *world, r *rand.Rand) {
		if !w.plan.adjacent {
			w.loseUnsynced(r, true)
		}
	}},
	{"a stream is restored", 2, false, onStream(func(w *world, s *stream, r *rand.Rand) {
		w.cutAll()
		w.lose(s, r.IntN(len(s.messages)+1), false)
	})},
	{"a stream is deleted", 1, false, onStream(func(w *world, s *stream, r *rand.Rand) {
		connected := r.IntN(2) == 0
		if !connected {
			w.cutAll()
		}
		w.lose(s, 0, connected)
		s.created, s.absent = w.broker.now(), r.IntN(2) == 0
	})},
}

func someTime(r *rand.Rand) time.Duration {
	return oneOf(r, time.Millisecond, 250*time.Millisecond, 250*time.Millisecond, 5*time.Second, 5*time.Second, 40*time.Second, 200*time.Second)
}

// happen picks an event by the plan's weights.
func (w *world) happen(events []event) {
	w.tend()
	total := 0
	for _, weight := range w.plan.weights {
		total += weight
	}
	i := 0
	for n := w.script.IntN(total); n >= w.plan.weights[i]; i++ {
		n -= w.plan.weights[i]
	}
	w.saw(events[i].name)
	events[i].do(w, rand.New(rand.NewPCG(w.script.Uint64(), 0)))
}

func onMachine(among func(*world) []*machine, do func(*process, *rand.Rand)) func(*world, *rand.Rand) {
	return func(w *world, r *rand.Rand) {
		m := oneOf(r, among(w)...)
		if m.up == nil {
			m.boot()
		}
		w.trace("  on %s", m.name)
		do(m.up, r)
	}
}

func onAny(do func(*process, *rand.Rand)) func(*world, *rand.Rand) {
	return onMachine((*world).machines, do)
}

func onSender(do func(*process, *rand.Rand)) func(*world, *rand.Rand) {
	return onMachine(func(w *world) []*machine { return w.senders }, do)
}

func onStream(do func(*world, *stream, *rand.Rand)) func(*world, *rand.Rand) {
	return func(w *world, r *rand.Rand) { do(w, oneOf(r, w.broker.streams...), r) }
}

// mend ends every outage, and starts the machines that are off.
func (w *world) mend() {
	for _, s := range w.broker.streams {
		s.absent, s.full = false, false
	}
	for _, m := range w.machines() {
		m.offline, m.tripsPerSession, m.refusing = false, 0, false
		if m.up == nil {
			m.boot()
		}
	}
}

func (w *world) cutAll() {
	for _, m := range w.machines() {
		if m.up != nil {
			m.up.link.cut()
		}
	}
}

func (w *world) loseUnsynced(r *rand.Rand, connected bool) {
	for _, s := range w.broker.streams {
		safe := s.synced(w.plan.syncWait())
		w.lose(s, safe+r.IntN(len(s.messages)-safe+1), connected)
	}
}

// lose cuts a stream back to its first keep messages.
func (w *world) lose(s *stream, keep int, connected bool) {
	w.trace("stream %s goes from %d back to %d", s.name, s.last(), keep)
	safe := s.synced(w.plan.syncWait())
	for i := keep; i < len(s.messages); i++ {
		if m := w.record.byName[nameIn(s.messages[i].Data)]; m != nil {
			// Having come late, it may lie behind what the sender takes for the
			// last survivor, and then no report names it.
			m.Withheld = m.Withheld || m.Late && i < safe
			m.Late, m.forfeit = m.Late || connected, m.forfeit || i < safe
			w.unnoticed = w.unnoticed || connected && i < safe
		}
	}
	s.messages = s.messages[:keep:keep]
	s.losses++
	if connected {
		s.backAt = time.Now().Add(restartTime)
	}
}
