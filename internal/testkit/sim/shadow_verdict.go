package sim

import (
	"cmp"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/edgepost/edgepost/app/shadow"
	"github.com/edgepost/edgepost/internal/wire"
)

const (
	// longestWait is more than any timer of a shadow runs for.
	longestWait = 61 * time.Minute
	// maxWaits is far more than the largest set needs, at one batch for each.
	maxWaits = 60
)

// conclude judges the run as it stands, and again once an operator has cured what stalls.
func (f *fleet) conclude() {
	for _, stage := range []func(){f.settle, f.makeRoom, f.pauseOne, f.leaveOneBehind} {
		if f.world.record.err() == nil {
			stage()
		}
	}
}

// settle ends all trouble, and judges what the fleet then comes to. Unless values are
// damaged it writes nothing and cuts no session, since either could hide a missed change.
func (f *fleet) settle() {
	w := f.world
	w.trace("CALM")
	w.calm = true
	// A call that waits for the lock of an operator's command would stop the bubble's clock.
	for slices.ContainsFunc(w.senders, operating) && w.record.err() == nil {
		w.pass(time.Second)
	}
	if w.record.err() != nil {
		return
	}
	w.recover()
	f.rest()
	if f.hub.disk.Load().model.harmed {
		f.scrape(f.hub.up) // It reads records that no other call does.
		f.rest()
	}
	for tries := 0; tries < 3 && f.mendDamage(); tries++ {
		f.rest()
	}
	if w.record.err() == nil {
		f.judgeRest()
	}
}

func operating(m *machine) bool { return m.up != nil && m.up.operating.Load() }

// rest lets time pass until two long waits in a row bring no frame and no commit. It leaps,
// since a node looks at its figures every few seconds.
func (f *fleet) rest() {
	w := f.world
	for waits, quiet := 0, 0; quiet < 2 && w.record.err() == nil; waits++ {
		before := f.activity
		w.pass(1500 * time.Millisecond)
		time.Sleep(longestWait)
		w.pass(0)
		quiet++
		if f.activity != before {
			quiet = 0
		}
		if waits == maxWaits {
			w.failf("%w", errRestless)
		}
	}
}

// mendDamage reads all values, as a user must for damage to be found, and writes the damaged
// ones again. It reports whether there was anything to mend.
func (f *fleet) mendDamage() (found bool) {
	for _, m := range f.world.machines() {
		now := m.disk.Load().model
		queries := []string{""}
		if m == f.hub {
			queries = f.nodeNames()
		}
		for _, query := range queries {
			_, err := m.up.readShadow(query)
			found = found || err != nil
		}
		// To remove a value always fits the quota.
		var edits []edit
		for _, p := range slices.SortedFunc(maps.Keys(now.damaged), func(a, b place) int { return cmp.Compare(a.target+a.key, b.target+b.key) }) {
			edits = append(edits, f.write(p.target, values{p.key: ""}, false), f.write(p.target, values{p.key: now.targets[p.target][p.key]}, false))
		}
		if len(edits) > 0 {
			found = true
			m.up.edit(f.world.dice, false, edits...)
		}
	}
	return found
}

func (p *process) readShadow(node string) (page shadow.Page, err error) {
	p.world.directly(func() error {
		return p.db.View(p.ctx, func(t *tx) error {
			page, err = p.shadow.Read(t, shadow.Query{Node: node, Limit: 1 << 20})
			return nil
		})
	})
	return page, err
}

func (p *process) shadowStatus() (status shadow.Status) {
	p.world.directly(func() (err error) {
		status, err = p.shadow.Status(p.ctx)
		return err
	})
	return status
}

func (f *fleet) drifts() map[string]shadow.Drift {
	byNode := map[string]shadow.Drift{}
	f.world.directly(func() error {
		drifts, err := f.hub.up.shadow.Drift(f.hub.up.ctx, absent)
		for _, d := range drifts {
			byNode[d.Node] = d
		}
		return err
	})
	return byNode
}

// flow is how one half of a node's shadow stands, at rest.
type flow struct {
	written, copied values
	tooLarge        bool // for the quota of the end that copies it
}

func (fl flow) behind() bool { return !maps.Equal(fl.written, fl.copied) }

// flowTo wants m to have the other end's values, unless they are too large.
func (f *fleet) flowTo(m, other *machine, quota int64) flow {
	node, query := f.pair(m, other)
	page, err := m.up.readShadow(query)
	written, copied := f.halves(m, page)
	fl := flow{written: other.disk.Load().model.view(node), copied: copied}
	fl.tooLarge = quota > 0 && fl.written.cost() > quota
	switch own := m.disk.Load().model.view(node); {
	case err != nil && fl.tooLarge && m.disk.Load().model.harmed: // The set that would mend it cannot come.
		fl.copied = nil
	case err != nil:
		f.world.failf("%w: %s cannot read the shadow of %s: %w", errApart, m.name, node, err)
	case !maps.Equal(written, own):
		f.world.failf("%w: on %s, for %s, %s", errWritten, m.name, node, contrast(written, own))
	case fl.behind() && !fl.tooLarge:
		f.world.failf("%w: %s, beside %s: %s", errApart, m.name, other.name, contrast(copied, fl.written))
	case fl.behind():
		f.world.saw("values are too large for the other end")
	}
	return fl
}

// judgeRest compares the values, the drift and each status with the model.
func (f *fleet) judgeRest() {
	hub, drifts := f.hub.disk.Load().model, f.drifts()
	var desired, reported shadow.Half
	stalls := false
	for _, m := range f.world.senders {
		down, up := f.flowTo(m, f.hub, f.ends[m].quotas.Quota), f.flowTo(f.hub, m, f.ends[f.hub].quotas.ReportQuota)
		status, drift := m.up.shadowStatus(), drifts[m.name]
		f.judgeHalf(m.name+", desired", status.Desired, down, down.copied)
		f.judgeHalf(m.name+", reported", status.Reported, up, up.written)
		reported.Keys, reported.Bytes = reported.Keys+len(up.copied), reported.Bytes+up.copied.cost()

		want := differences(down.written, up.copied)
		want.Node, want.Lags = drift.Node, down.behind() || down.tooLarge && drift.Lags
		if down.tooLarge || up.tooLarge {
			stalls, want.Stalled = true, drift.Stalled
		}
		if down.behind() || up.behind() {
			want.Stalled = cmp.Or(drift.Stalled, "some cause")
		}
		if up.copied != nil && !reflect.DeepEqual(drift, want) {
			f.world.failf("%w: the drift of %s is %.300v, and not %.300v", errFigures, m.name, brief(drift), brief(want))
		}
	}
	if got, want := drifts[absent], len(hub.view(absent)) > 0; got.Lags != want || got.Unsupported || got.Stalled != "" {
		f.world.failf("%w: the drift of a node that never ran is %+v, and it lags: %v", errFigures, got, want)
	}
	for _, v := range hub.targets {
		desired.Keys += len(v)
	}
	got := f.hub.up.shadowStatus()
	wrong := got.Reported.Keys != reported.Keys || got.Reported.Bytes != reported.Bytes || got.Desired.Stalled+got.Reported.Stalled != ""
	if got.Desired.Keys != desired.Keys || wrong && !stalls {
		f.world.failf("%w: the hub's status is %+v, and not %+v", errFigures, got, shadow.Status{Desired: desired, Reported: reported})
	}
	f.judgeWaits()
}

// judgeHalf compares a half of a node's status with the values that the node holds.
func (f *fleet) judgeHalf(what string, got shadow.Half, fl flow, held values) {
	// The end that writes also pays for its target's name.
	counted := got.Keys == len(held) && slices.Contains([]int64{0, 64 + int64(len(wire.Everyone))}, got.Bytes-held.cost())
	if fl.behind() && got.Stalled == "" || !fl.tooLarge && (got.Stalled != "" || got.Waiting || !counted) {
		f.world.failf("%w: %s: %+v, with %d keys of %d bytes, behind: %v", errFigures, what, got, len(held), held.cost(), fl.behind())
	}
}

func differences(desired, reported values) (d shadow.Drift) {
	for _, key := range slices.Sorted(maps.Keys(reported)) {
		if desired[key] == "" || markOf(desired[key]) == markOf(reported[key]) {
			continue
		}
		d.Differing++
		if d.Differing <= 20 {
			d.Differences = append(d.Differences, shadow.Difference{Key: key, Desired: json.RawMessage(desired[key]), Reported: json.RawMessage(reported[key])})
		}
	}
	return d
}

func brief(d shadow.Drift) string {
	text, _ := json.Marshal(d) // Its values are JSON.
	return string(text)
}

func (f *fleet) judgeWaits() {
	for _, m := range f.world.machines() {
		for _, w := range f.ends[m].waits {
			now, err := m.up.readShadow(w.query)
			same := reflect.DeepEqual(now.Desired, w.page.Desired) && reflect.DeepEqual(now.Reported, w.page.Reported)
			if err == nil && !same && !w.returned.Load() {
				f.world.failf("%w: on %s, from revision %s to %s", errAsleep, m.name, w.page.Revision, now.Revision)
			}
		}
	}
}

// makeRoom raises each quota that holds values back, after which all must be equal.
func (f *fleet) makeRoom() {
	raised := false
	for _, m := range f.world.machines() {
		if status := m.up.shadowStatus(); m == f.hub && status.Reported.Stalled != "" || m != f.hub && status.Desired.Stalled != "" {
			raised, f.ends[m].quotas = true, shadow.Config{}
			m.up.kill()
		}
	}
	if raised {
		f.settle()
	}
}

// pauseOne wants, in some runs, a report to wait for as long as its node's outbox is paused.
func (f *fleet) pauseOne() {
	w := f.world
	if w.pick(4) > 0 {
		return
	}
	p, before := oneOf(w.dice, w.senders...).up, f.hub.disk.Load()
	p.operate(func() error { return p.node.Outbox().Pause(p.ctx) })
	w.pass(0)
	f.report(p, w.dice)
	f.rest()
	if name := p.machine.name; !maps.Equal(before.mirror(name), f.hub.disk.Load().mirror(name)) {
		w.failf("%w: %s", errPaused, name)
	}
	f.settle()
}

// leaveOneBehind changes a value while its node is off, and wants just that node to lag.
func (f *fleet) leaveOneBehind() {
	w := f.world
	m := oneOf(w.dice, w.senders...)
	m.up.kill()
	before := f.hub.disk.Load().model.view(m.name)
	f.hub.up.edit(w.dice, false, f.write(m.name, values{keyOf(0): valueOf(0, "")}, false))
	w.pass(0)
	changed, drifts := !maps.Equal(before, f.hub.disk.Load().model.view(m.name)), f.drifts()
	for _, node := range w.senders {
		if d := drifts[node.name]; d.Stalled == "" && d.Lags != (changed && node == m) {
			w.failf("%w: with %s off, and changed: %v, the drift of %s is %.300v", errFigures, m.name, changed, node.name, brief(d))
		}
	}
}
