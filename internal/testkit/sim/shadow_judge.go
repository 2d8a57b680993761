package sim

import (
	"bytes"
	"encoding/json"
	"errors"
	"log/slog"
	"maps"
	"slices"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/shadow"
	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

// The ways in which a run of shadows fails.
var (
	errMixed    = errors.New("an end shows values that the other never committed together")
	errWentBack = errors.New("an end goes back to older values")
	errMirror   = errors.New("the handler's mirror differs from the values")
	errWritten  = errors.New("an end does not show what it wrote")
	errForeign  = errors.New("a node is sent what was never its own")
	errApart    = errors.New("the ends do not converge")
	errFigures  = errors.New("the drift or the status is wrong")
	errAsleep   = errors.New("a Wait misses a change")
	errPaused   = errors.New("a node reports while it is paused")
	errRestless = errors.New("an idle fleet commits or signals")
)

// reader reads any disk through a shadow that never runs.
type reader struct {
	db     *memDB
	shadow *shadow.Shadow[*tx]
}

func newReader(cfg app.Config) (*reader, error) {
	r := &reader{db: openDB(newDisk(), noMishaps{})}
	defer r.db.Close() // Its shadow only reads in transactions that it is handed.
	cfg.Logger = slog.New(slog.DiscardHandler)
	node, err := app.New(r.db, nil, cfg)
	if err == nil {
		r.shadow, err = shadow.New(node)
	}
	return r, err
}

func (r *reader) read(disk *image, node string) (shadow.Page, error) {
	t := &tx{image: *disk, db: r.db}
	t.data = engine.Data{Raw: t}
	return r.shadow.Read(t, shadow.Query{Node: node, Limit: 1 << 20})
}

// halves returns what m wrote, and what it has from the other end.
func (f *fleet) halves(m *machine, page shadow.Page) (written, copied values) {
	if m == f.hub {
		return valuesOf(page.Desired), valuesOf(page.Reported)
	}
	return valuesOf(page.Reported), valuesOf(page.Desired)
}

// judgeDisk looks at each commit that reaches a disk.
func (f *fleet) judgeDisk(m *machine) {
	e, disk := f.ends[m], m.disk.Load()
	before := e.judged
	e.judged = disk
	if slices.Equal(before.space(layout.Fleet), disk.space(layout.Fleet)) {
		f.activity++
	}
	if before.model == disk.model && slices.Equal(before.rows.cells, disk.rows.cells) && slices.Equal(before.space(layout.Shadows), disk.space(layout.Shadows)) {
		return
	}
	f.noteModel(m, disk.model)
	for _, other := range f.others(m) {
		node, query := f.pair(m, other)
		mirror := disk.mirror(query)
		if disk.model.forgotten[node] != before.model.forgotten[node] {
			e.reached[other] = 0
		}
		if !maps.Equal(mirror, before.mirror(query)) {
			f.judgeCopy(m, other, mirror)
		}
		page, err := e.reader.read(disk, query)
		switch written, copied := f.halves(m, page); {
		case disk.model.harmed && errors.Is(err, store.ErrCorrupt):
		case err != nil:
			f.world.failf("read the shadow of %s on %s: %w", node, m.name, err)
		case !maps.Equal(copied, mirror):
			f.world.failf("%w: on %s, for %s, %s", errMirror, m.name, node, contrast(mirror, copied))
		case !disk.model.harmed && !maps.Equal(written, disk.model.view(node)):
			f.world.failf("%w: on %s, for %s, %s", errWritten, m.name, node, contrast(written, disk.model.view(node)))
		}
	}
}

// judgeCopy wants what m shows to be a state of the other end, and none before the last.
func (f *fleet) judgeCopy(m, other *machine, shown values) {
	node, _ := f.pair(m, other)
	f.world.trace("  %s has from %s %v", m.name, other.name, shown)
	history, reached := f.ends[other].history, f.ends[m].reached
	matches := func(state *model) bool { return maps.Equal(state.view(node), shown) }
	switch i := slices.IndexFunc(history[reached[other]:], matches); {
	case i >= 0:
		reached[other] += i
	case slices.ContainsFunc(history, matches):
		f.world.failf("%w: %s has from %s %v", errWentBack, m.name, other.name, shown)
	default:
		f.world.failf("%w: %s, beside the latest of %s: %s", errMixed, m.name, other.name, contrast(shown, history[len(history)-1].view(node)))
	}
}

// noteModel adds to the history, and lets each node be sent the values that it has now.
func (f *fleet) noteModel(m *machine, now *model) {
	e := f.ends[m]
	if e.history[len(e.history)-1] == now {
		return
	}
	e.history = append(e.history, now)
	if m != f.hub {
		return
	}
	for _, node := range f.world.senders {
		own := setIn(f.own, node.name)
		for _, value := range now.view(node.name) {
			own[markOf(value)] = true
		}
	}
}

// noteKeys lets the nodes of a target be sent the names of the keys that it has had so far.
// That includes those which were removed before a node joined, but none that come after it left.
func (f *fleet) noteKeys(now *model, target string, changes values) {
	named := setIn(f.named, target)
	for key, value := range changes {
		if value != "" {
			named[markOf(key)] = true
		}
	}
	for _, node := range f.world.senders {
		if slices.Contains(now.targetsOf(node.name), target) {
			maps.Copy(setIn(f.own, node.name), named)
		}
	}
}

func setIn(sets map[string]map[string]bool, name string) map[string]bool {
	if sets[name] == nil {
		sets[name] = map[string]bool{}
	}
	return sets[name]
}

// isFrame is false for a roll call, and for a node's report of its figures.
func isFrame(signal transport.Message) bool { return len(signal.Data) > 0 && !json.Valid(signal.Data) }

// overhear looks for marks in all of a frame, and knows only that its end may be compressed.
func (f *fleet) overhear(m *machine, signal transport.Message) {
	if !isFrame(signal) {
		return
	}
	f.activity++
	if m == f.hub {
		return
	}
	text := signal.Data
	if i := bytes.Index(text, []byte("\x28\xb5\x2f\xfd")); i >= 0 {
		var err error
		if text, err = f.inflater.DecodeAll(text[i:], bytes.Clone(text[:i])); err != nil {
			f.world.failf("a frame for %s cannot be read: %w", m.name, err)
		}
		f.world.saw("a frame is compressed")
	}
	for _, rest := range bytes.Split(text, []byte(markStart))[1:] {
		// A random number in a frame may look like the start of a mark.
		if mark, _, ok := bytes.Cut(rest, []byte(markEnd)); ok && isMark(mark) && !f.own[m.name][string(mark)] {
			f.world.failf("%w: %s hears of %s", errForeign, m.name, mark)
		}
	}
}

func isMark(text []byte) bool {
	return len(text) > 1 && (text[0] == 'k' || text[0] == 'v') && len(bytes.Trim(text[1:], "0123456789")) == 0
}
