package sim

import (
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/edgepost/edgepost/app/shadow"
	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/store"
)

var groupNames = []string{"g0", "g1", "g2"}

// edit is one call in a transaction. It does the same to the shadow and to t.model.
type edit func(p *process, t *tx) error

// edit starts a transaction, which may be slow, and with regret is rolled back at the end.
func (p *process) edit(r *rand.Rand, regret bool, edits ...edit) {
	commit, slow := oneOf(r, p.db.Update, p.db.Batch), r.IntN(6) == 0
	p.world.goroutines.Go(func() {
		err := commit(p.ctx, func(t *tx) error {
			t.model = t.model.clone()
			for _, e := range edits {
				err := e(p, t)
				if t.model.harmed && errors.Is(err, store.ErrCorrupt) {
					return errChangedMind
				}
				if err != nil {
					return err
				}
			}
			if slow {
				backoff.Sleep(p.ctx, 200*time.Millisecond)
			}
			if slow && !p.hold("slow transaction", nil) {
				return engine.ErrClosed
			}
			if regret {
				return errChangedMind
			}
			return nil
		})
		p.expect("a write", err, errChangedMind)
	})
}

func (f *fleet) nodeNames() []string {
	names := []string{absent}
	for _, m := range f.world.senders {
		names = append(names, m.name)
	}
	return names
}

// someValues has keys from those that all targets share, and from the own ones of a target.
func (f *fleet) someValues(r *rand.Rand, target int) values {
	changes, removals := values{}, oneOf(r, 0, 0, 3, 9)
	for range oneOf(r, 1, 1, 2, f.shape.keys, 2*f.shape.keys) {
		key := keyOf(r.IntN(f.shape.keys) + oneOf(r, 0, 0, 1000*(1+target)))
		changes[key] = ""
		if r.IntN(10) >= removals {
			padding := make([]byte, r.IntN(f.shape.padding+1))
			for i := range padding {
				padding[i] = '0' + byte(r.Uint32()%43) // up to Z, so JSON takes it as it is
			}
			f.marks++
			changes[key] = valueOf(f.marks, string(padding))
		}
	}
	return changes
}

// desire starts a transaction on the hub, in which so many calls in ten are for groups.
func (f *fleet) desire(r *rand.Rand, forGroups int) {
	targets := slices.Concat([]string{wire.Everyone}, groupNames, f.nodeNames())
	edits := make([]edit, oneOf(r, 1, 1, 2, 4))
	for i := range edits {
		if target := r.IntN(len(targets)); r.IntN(10) >= forGroups {
			edits[i] = f.write(targets[target], f.someValues(r, target), r.IntN(5) == 0)
			continue
		}
		nodes := slices.DeleteFunc(f.nodeNames(), func(string) bool { return r.IntN(3) == 0 })
		edits[i] = oneOf(r, f.join, f.join, f.join, f.leave, f.leave, f.removeGroup)(oneOf(r, groupNames...), nodes)
	}
	f.hub.up.edit(r, r.IntN(8) == 0, edits...)
}

// report starts a transaction on a node, which may report some of its desired values.
func (f *fleet) report(p *process, r *rand.Rand) {
	changes, desired := f.someValues(r, 0), p.machine.disk.Load().mirror("")
	for _, key := range slices.Sorted(maps.Keys(changes)) {
		if value := desired[key]; value != "" {
			changes[key] = oneOf(r, changes[key], value, respelled(value))
		}
	}
	edits := []edit{f.write(wire.Everyone, changes, false), f.write(wire.Everyone, f.someValues(r, 0), false)}
	p.edit(r, r.IntN(8) == 0, edits[:1+r.IntN(2)]...)
}

// write goes on after a refusal by the quota, which must leave no trace.
func (f *fleet) write(target string, changes values, replace bool) edit {
	return func(p *process, t *tx) (err error) {
		switch {
		case p.machine != f.hub:
			err = p.shadow.ReportAll(p.ctx, t, changes.raw())
		case replace:
			err = p.shadow.Replace(p.ctx, t, target, changes.raw())
		default:
			err = p.shadow.DesireAll(p.ctx, t, target, changes.raw())
		}
		p.world.trace("  %s gets %v, replacing: %v: %v", target, changes, replace, err)
		if errors.Is(err, store.ErrFull) && !errors.Is(err, engine.ErrDiskFull) {
			p.world.saw("a quota refuses a write")
			return nil
		}
		if replace {
			t.model.clear(target)
		}
		t.model.set(target, changes)
		if p.machine != f.hub {
			f.noteKeys(t.model, p.machine.name, changes)
		} else {
			f.noteKeys(t.model, target, changes)
		}
		return err
	}
}

func (f *fleet) join(group string, nodes []string) edit {
	return func(p *process, t *tx) error {
		p.world.trace("  %v join %s", nodes, group)
		t.model.groups[group] = slices.Concat(t.model.groups[group], nodes)
		f.noteKeys(t.model, group, nil)
		return p.node.AddToGroup(p.ctx, t, group, nodes...)
	}
}

func (f *fleet) leave(group string, nodes []string) edit {
	return func(p *process, t *tx) error {
		members, exists := t.model.groups[group]
		if !exists {
			return nil
		}
		p.world.trace("  %v leave %s", nodes, group)
		t.model.groups[group] = slices.DeleteFunc(slices.Clone(members), func(node string) bool { return slices.Contains(nodes, node) })
		return p.node.RemoveFromGroup(p.ctx, t, group, nodes...)
	}
}

func (f *fleet) removeGroup(group string, _ []string) edit {
	return func(p *process, t *tx) error {
		if _, exists := t.model.groups[group]; !exists {
			return nil
		}
		p.world.trace("  %s is removed", group)
		delete(t.model.groups, group)
		t.model.clear(group)
		return p.node.RemoveGroup(p.ctx, t, group)
	}
}

// forget also clears the mirror, since no handler hears of it.
func forget(node string) edit {
	return func(p *process, t *tx) error {
		p.world.trace("  %s is forgotten", node)
		t.model.forgotten[node]++
		p.forgets++
		t.rows.replace(node+"\x00", node+"\x01")
		return p.shadow.Forget(p.ctx, t, node)
	}
}

// scrape starts a call of Drift, whose cache a later one must not be misled by.
func (f *fleet) scrape(p *process) {
	if p.operating.Load() {
		return
	}
	p.operate(func() error {
		_, err := p.shadow.Drift(p.ctx, absent)
		if errors.Is(err, store.ErrCorrupt) {
			return nil // The verdict finds damage that stays.
		}
		return err
	})
}

// wait is a call of Wait, with the page that it began from.
type wait struct {
	query    string
	page     shadow.Page
	returned atomic.Bool
}

func (f *fleet) wait(p *process, r *rand.Rand) {
	e := f.ends[p.machine]
	_, query := f.pair(p.machine, oneOf(r, f.others(p.machine)...))
	disk := p.machine.disk.Load()
	page, err := e.reader.read(disk, query)
	if err != nil || disk.model.harmed {
		return
	}
	w := &wait{query: query, page: page}
	e.waits = append(e.waits, w)
	p.world.goroutines.Go(func() {
		_ = p.shadow.Wait(p.ctx, query, page.Revision) // After an error its caller would read again, too.
		w.returned.Store(true)
	})
}
