package logfile

import (
	"slices"
	"strconv"
)

// A family is the files of one origin, as a matching has left them.
type family struct {
	origin string
	// tracks include those that have no file.
	tracks []*track
	// fresh are the files that have no track, or one that has read nothing.
	fresh []*entry
}

// An adoption gives tracks to the files that a matching has left over.
type adoption struct {
	m *matching
	// first is set if the source has never listed this pattern before, and skip if the
	// rows that are there now are not wanted.
	first, skip bool
	// counter is the highest number that any key or order has.
	counter uint64
	born    []*track
}

func (a *adoption) next() uint64 {
	a.counter++
	return a.counter
}

// families groups the tracks and the files by origin.
func (m *matching) families() map[string]*family {
	all := map[string]*family{}
	of := func(origin string) *family {
		if all[origin] == nil {
			all[origin] = &family{origin: origin}
		}
		return all[origin]
	}
	for _, t := range m.tracks {
		f := of(t.pos.Origin)
		f.tracks = append(f.tracks, t)
	}
	for _, e := range m.files.entries {
		switch t := m.owner[e]; {
		case t == nil && e.origin != "":
			of(e.origin).fresh = append(of(e.origin).fresh, e)
		case t != nil && !t.begun() && !t.pos.Ignored:
			of(t.pos.Origin).fresh = append(of(t.pos.Origin).fresh, e)
		}
	}
	return all
}

// adopt orders the files that rotation has made since the last listing, behind the one
// that was being read, and decides which of them have rows to send.
func (a *adoption) adopt(f *family) {
	var moved *track // it has just left the origin
	for _, t := range f.tracks {
		if t.file != nil && t.current() && t.file.path != f.origin {
			moved = t
			t.pos.Order = a.next()
		}
	}
	renamed := moved != nil && !a.m.ignoreIDs && moved.file.status.id.is(moved.pos.ID)
	reorder := moved != nil || slices.ContainsFunc(f.fresh, a.m.free)
	current := a.m.files.byPath[f.origin]
	reader := a.m.owner[current]
	steady := reader != nil && reader.file == current && reader.begun()
	slices.SortFunc(f.fresh, olderFirst(f.countersRise()))
	for _, e := range f.fresh {
		if e.glance == nil {
			a.m.look(e, func(*content) bool { return true })
		}
		switch t := a.m.owner[e]; {
		case t != nil && reorder:
			t.pos.Order = a.next()
		case t != nil:
		case !e.rotated():
			a.add(f, e)
		case e.status.size == 0, !e.packed && !renamed && a.m.isCopy(e, current):
			// It may be a copy that is still being made, of a file that is yet to be truncated.
		case e.packed, !e.matched && (a.first || steady), moved != nil && !sameScheme(e, moved.file) && a.m.isCopy(e, moved.file):
			a.ignore(a.add(f, e))
		default:
			a.add(f, e)
		}
	}
}

// countersRise reports whether new files get higher numbers than the known ones, as with Log4j.
func (f *family) countersRise() bool {
	rise := false
	for _, t := range f.tracks {
		if t.file == nil || !t.begun() || t.pos.Packed || !isCounter(t.file.stamp) {
			continue
		}
		for _, e := range f.fresh {
			if isCounter(e.stamp) && !e.packed && compareNames(e.stamp, t.file.stamp) < 0 {
				return false
			}
		}
		rise = true
	}
	return rise
}

func (a *adoption) add(f *family, e *entry) *track {
	number := a.next()
	t := &track{
		key: filePrefix + strconv.FormatUint(number, 10),
		pos: position{Path: e.path, Origin: f.origin, ID: e.status.id, Order: number, Seen: e.status.size, Prior: f.latestLayout(), Packed: e.packed},
	}
	if a.skip {
		t.pos.Skip = e.status.size
	}
	e.drained = false
	a.m.bind(t, e)
	a.born = append(a.born, t)
	return t
}

func (f *family) latestLayout() (l *layout) {
	var order uint64
	for _, t := range f.tracks {
		for _, known := range []*layout{t.pos.Prior, t.pos.Layout} {
			if known != nil && t.pos.Order >= order {
				l, order = known, t.pos.Order
			}
		}
	}
	return l
}

func (a *adoption) ignore(t *track) {
	t.pos.Ignored, t.pos.Prior, t.pos.Skip = true, nil, 0
	a.m.look(t.file, func(c *content) bool {
		t.pos.Start = c.firstText(0, c.size)
		tailSize := int64(minTail)
		if t.file.archive != nil {
			tailSize = 0 // all of it would have to be unpacked
		}
		c.jump(&t.pos, cursor{Offset: c.size}, tailSize)
		return true
	})
}
