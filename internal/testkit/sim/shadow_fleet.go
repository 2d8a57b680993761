package sim

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/shadow"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/transport"
)

var shadowFaults = []fault{
	failedAccess, failedCommit, doubtfulCommit, fullDisk, brokenSession, lostAnswer, failedHandler,
	lostSignal, slowSignal, lateSignal, repeatedSignal,
}

// absent is a node that gets values and joins groups, and never runs.
const absent = "n9"

// fleet is a run of shadows. The world's senders are its nodes, and its receiver is the hub.
type fleet struct {
	world *world
	hub   *machine
	ends  map[*machine]*end
	shape shape
	marks int // of values so far

	// named has the marks of the keys that each target ever had.
	named map[string]map[string]bool
	// own has the marks that each node may be sent.
	own map[string]map[string]bool
	// activity counts the frames, and the commits that are not of a hub's list of its nodes.
	activity int
	inflater *zstd.Decoder
}

// shape is what a seed decides of the values.
type shape struct {
	keys    int // that targets share; each has as many of its own
	padding int // the most bytes of it in a value
}

// end is the hub or a node, as the judge knows it.
type end struct {
	quotas shadow.Config
	// reader belongs to no process, so that the judge's reads have nothing mended.
	reader *reader
	// judged is the disk as it was last seen.
	judged *image
	// history has each model that was ever on the disk, in order.
	history []*model
	// reached is, for each other end, the earliest in its history that this end can be showing.
	reached map[*machine]int
	backups []backup
	waits   []*wait
}

// simulateShadows runs a seed to its end. It must be called in a bubble.
func simulateShadows(seed uint64, opts options) *record {
	r := scriptOf(seed)
	p := plan{
		senders: oneOf(r, 1, 2, 2, 3), events: oneOf(r, 15, 30, 60), pace: oneOf(r, 8, 25, 80),
		outbox: outbox.Config{Rate: oneOf[int64](r, 0, 0, 0, 5000), Linger: oneOf(r, 0, 0, 0, 20*time.Second)},
	}
	p.chooseTrouble(r, shadowFaults, shadowEvents)
	w := emptyWorld(p, r, opts)
	f := &fleet{world: w, ends: map[*machine]*end{}, named: map[string]map[string]bool{}, own: map[string]map[string]bool{}}
	f.inflater, _ = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1)) // The option is valid.
	f.shape = oneOf(r, shape{3, 0}, shape{3, 0}, shape{8, 0}, shape{8, 0}, shape{3, 9000}, shape{8, 3000}, shape{8, 3000}, shape{20, 1500})
	if r.IntN(40) == 0 {
		f.shape = shape{400, 20} // more than the shadow reads at a time
	}
	w.fleet, f.hub = f, f.add("hub", r)
	w.receivers = []*machine{f.hub}
	for i := range p.senders {
		w.senders = append(w.senders, f.add(fmt.Sprint("n", i), r))
	}
	for _, name := range []string{"u", "d"} {
		w.broker.streams = append(w.broker.streams, &stream{name: name, created: w.broker.now()})
	}
	w.mend()
	w.play(shadowEvents)
	f.conclude()
	return w.end()
}

func (f *fleet) add(name string, r *rand.Rand) *machine {
	m := &machine{world: f.world, name: name, disk: newDisk()}
	blank := &image{model: newModel()}
	m.disk.Store(blank)
	f.ends[m] = &end{quotas: f.someQuotas(r), judged: blank, history: []*model{blank.model}, reached: map[*machine]int{}}
	return m
}

// someQuotas are the defaults, or about what one target or a few can fill.
func (f *fleet) someQuotas(r *rand.Rand) shadow.Config {
	target := int64(f.shape.keys * (110 + f.shape.padding/2))
	return shadow.Config{Quota: target * oneOf[int64](r, 0, 0, 1, 3, 6), ReportQuota: target * oneOf[int64](r, 0, 0, 1, 2)}
}

// open makes a process's node and shadow.
func (f *fleet) open(p *process, way transport.Link) (err error) {
	cfg := app.Config{Name: p.machine.name, Role: app.RoleHub, Logger: slog.New(journal{f.world, p})}
	if p.machine != f.hub {
		cfg.Role, cfg.Outbox = app.RoleNode, f.world.plan.outbox
	}
	e := f.ends[p.machine]
	e.waits = nil
	if e.reader == nil {
		if e.reader, err = newReader(cfg); err != nil {
			return err
		}
	}
	if p.node, err = app.New(p.db, way, cfg); err != nil {
		return err
	}
	f.world.trace("%s starts with %+v", cfg.Name, e.quotas)
	p.diskFull = !f.world.calm && f.world.pick(3) == 0 // so that it cannot mend at once
	p.shadow, err = shadow.NewWith(p.node, e.quotas)
	p.diskFull = false
	if err != nil {
		return err
	}
	p.shadow.OnChange(p.keepMirror)
	return nil
}

// others returns the ends whose values m has a copy of.
func (f *fleet) others(m *machine) []*machine {
	if m == f.hub {
		return f.world.senders
	}
	return f.world.receivers
}

// pair returns the node among two ends, and the name by which m asks its shadow for it.
func (f *fleet) pair(m, other *machine) (node, query string) {
	if m == f.hub {
		return other.name, other.name
	}
	return m.name, ""
}

// keepMirror copies changes to the application's rows.
func (p *process) keepMirror(_ context.Context, t *tx, changes []shadow.Change) error {
	for _, c := range changes {
		if key := c.Node + "\x00" + c.Key; c.Value == nil {
			t.rows.replace(key, key+"\x00")
		} else {
			t.rows.put(key, c.Value)
		}
	}
	if p.machine.refusing || p.strikes(failedHandler) {
		return errors.New("simulated: the handler failed")
	}
	return nil
}

func (m *image) mirror(node string) values {
	mirror := values{}
	for _, c := range m.rows.between(node+"\x00", node+"\x01") {
		mirror[c.key[len(node)+1:]] = string(c.value)
	}
	return mirror
}
