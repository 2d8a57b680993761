package sim

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/edgepost/edgepost/internal/layout"
)

// A crash stands for a power cut too, since the disk has exactly what was committed. The
// broker stays up meanwhile, so the others keep their sessions.
var shadowEvents = append(
	eventsNamed("time passes", "mend", "everything stalls", "crash", "clean stop", "outage", "a link keeps breaking", "pause"),
	event{"desire", 30, true, onHub(func(p *process, r *rand.Rand) { p.world.fleet.desire(r, 1) })},
	event{"groups change", 12, true, onHub(func(p *process, r *rand.Rand) { p.world.fleet.desire(r, 8) })},
	event{"report", 12, true, onSender(func(p *process, r *rand.Rand) { p.world.fleet.report(p, r) })},
	event{"all comes to rest", 2, false, func(w *world, _ *rand.Rand) { w.fleet.settle(); w.calm = false }},
	event{"scrape", 4, false, onHub(func(p *process, _ *rand.Rand) { p.world.fleet.scrape(p) })},
	event{"wait", 4, false, onAny(func(p *process, r *rand.Rand) { p.world.fleet.wait(p, r) })},
	event{"forget", 2, false, onHub(func(p *process, r *rand.Rand) {
		p.edit(r, r.IntN(4) == 0, forget(oneOf(r, p.world.senders...).name))
		if r.IntN(2) == 0 { // so that the node signals meanwhile
			p.world.goroutines.Go(func() { p.expect("a roll call", p.node.RollCall(p.ctx)) })
		}
	})},
	event{"a handler keeps failing", 2, false, onAny(func(p *process, _ *rand.Rand) { p.machine.refusing = true })},
	event{"the broker restarts", 2, false, func(w *world, _ *rand.Rand) { w.cutAll() }},

	event{"backup", 5, true, onAny(func(p *process, _ *rand.Rand) {
		e := p.world.fleet.ends[p.machine]
		e.backups = append(e.backups, backup{p.machine.disk.Load(), maps.Clone(e.reached)})
	})},
	event{"restore", 4, false, whileOff(func(f *fleet, m *machine, r *rand.Rand) {
		if backups := f.ends[m].backups; len(backups) > 0 {
			f.restore(m, oneOf(r, backups...))
		}
	})},
	event{"reflash", 1, false, whileOff(func(f *fleet, m *machine, _ *rand.Rand) {
		f.restore(m, backup{&image{model: newModel()}, map[*machine]int{}})
	})},
	event{"quotas change", 2, false, whileOff(func(f *fleet, m *machine, r *rand.Rand) { f.ends[m].quotas = f.someQuotas(r) })},
	event{"salvage", 2, false, whileOff(func(f *fleet, m *machine, r *rand.Rand) { f.harm(m, r, (*image).lose) })},
	event{"damage", 2, false, onAny(func(p *process, r *rand.Rand) { p.world.fleet.harm(p.machine, r, (*image).damage) })},
)

func eventsNamed(names ...string) []event {
	return slices.DeleteFunc(slices.Clone(events), func(e event) bool { return !slices.Contains(names, e.name) })
}

func onHub(do func(*process, *rand.Rand)) func(*world, *rand.Rand) {
	return onMachine(func(w *world) []*machine { return w.receivers }, do)
}

func whileOff(do func(*fleet, *machine, *rand.Rand)) func(*world, *rand.Rand) {
	return onAny(func(p *process, r *rand.Rand) {
		p.kill()
		do(p.world.fleet, p.machine, r)
		p.machine.boot()
	})
}

// backup is a plain copy of a disk, which nothing marks as one.
type backup struct {
	image   *image
	reached map[*machine]int
}

func (f *fleet) restore(m *machine, b backup) {
	f.ends[m].reached = maps.Clone(b.reached)
	f.replaceDisk(m, b.image)
}

// replaceDisk is a change that the shadow is not to blame for.
func (f *fleet) replaceDisk(m *machine, disk *image) {
	m.disk.Store(disk)
	f.noteModel(m, disk.model)
	f.ends[m].judged = disk
}

// harm picks one of the shadow's records, a run of them as on a page, or some here and there.
func (f *fleet) harm(m *machine, r *rand.Rand, do func(disk *image, key string)) {
	disk := *m.disk.Load()
	cells := disk.space(layout.Shadows)
	if len(cells) == 0 {
		return
	}
	disk.model = disk.model.clone()
	disk.model.harmed = true
	cells = cells[r.IntN(oneOf(r, min(len(cells), 8), len(cells), len(cells))):] // The few that tell of the rest come first.
	cells = cells[:oneOf(r, 1, 1+r.IntN(len(cells)), len(cells))]
	gaps := oneOf(r, 1, 1, 4)
	for i, c := range cells {
		if i == 0 || r.IntN(gaps) == 0 {
			f.world.trace("  %q", c.key)
			do(&disk, c.key)
		}
	}
	f.replaceDisk(m, new(disk.frozen()))
}

func (m *image) space(first byte) []*cell { return m.keys.between(string(first), string(first+1)) }

// The shadow's records of values are followed by a name, a zero and a key. Only the harm
// that is done to a store needs to know them.
const (
	ownValues    = string(layout.Shadows) + "ov"
	othersValues = string(layout.Shadows) + "c"
)

// placeOf reports whether a record is that of a value which this end wrote, or removed.
func placeOf(record string) (p place, ok bool) {
	record, ok = strings.CutPrefix(record, ownValues)
	p.target, p.key, _ = strings.Cut(record, "\x00")
	return p, ok && markOf(p.key) != ""
}

// lose drops a record without a trace. No handler can hear of that, so the mirror loses it too.
func (m *image) lose(record string) {
	m.keys.replace(record, record+"\x00")
	if p, ok := placeOf(record); ok {
		m.model.set(p.target, values{p.key: ""})
	}
	if row, ok := strings.CutPrefix(record, othersValues); ok {
		m.rows.replace(row, row+"\x00")
	}
}

func (m *image) damage(record string) {
	m.keys.put(record, []byte("fails its checksum"))
	if p, ok := placeOf(record); ok {
		m.model.damaged[p] = true
	}
}
