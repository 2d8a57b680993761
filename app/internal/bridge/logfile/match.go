package logfile

import (
	"cmp"
	"slices"
	"time"
)

// A matching finds the file of each track in a listing. It works on copies of the tracks,
// and is thrown away if files were rotated meanwhile.
type matching struct {
	files  *listing
	tracks []*track
	// restarted is set for the first listing since the source was started.
	restarted bool
	tailSize  int64
	began     time.Time

	// owner has the track of each file that has one, or is kept for one.
	owner map[*entry]*track
	// rotated has the files that are named after each origin, oldest first.
	rotated map[string][]*entry
	// unsureCuts has the tracks whose files were cut at a place that could not be found.
	unsureCuts []*track
	// changed is set if a file was seen to change, and doubt if a later matching has more to decide.
	changed, doubt bool
	// renumbered is set once the files are seen to have new numbers. The matching is
	// then done again with ignoreIDs, since a number may have led to the wrong file.
	renumbered, ignoreIDs bool
}

// match returns the matching of tracks to files.
func match(files *listing, tracks []*track, restarted bool, tailSize int64) *matching {
	m := newMatching(files, tracks, restarted, tailSize)
	m.run()
	if m.renumbered && !m.changed {
		m = newMatching(files, tracks, restarted, tailSize)
		m.ignoreIDs = true
		m.run()
	}
	return m
}

func newMatching(files *listing, tracks []*track, restarted bool, tailSize int64) *matching {
	m := &matching{files: files, restarted: restarted, tailSize: tailSize, began: time.Now(), owner: map[*entry]*track{}, rotated: map[string][]*entry{}}
	for _, t := range tracks {
		m.tracks = append(m.tracks, new(*t))
	}
	// Of files that begin alike, each must go to the track that has read the most of it.
	// Among equals, those of archives choose first, since they are sure of theirs.
	slices.SortStableFunc(m.tracks, func(a, b *track) int {
		return cmp.Or(cmp.Compare(min(a.pos.Gone, 1), min(b.pos.Gone, 1)), cmp.Compare(b.pos.At.Offset, a.pos.At.Offset),
			cmp.Compare(min(b.pos.Trailer, 1), min(a.pos.Trailer, 1)))
	})
	for _, e := range files.entries {
		if e.rotated() {
			m.rotated[e.origin] = append(m.rotated[e.origin], e)
		}
	}
	for _, family := range m.rotated {
		slices.SortFunc(family, olderFirst(false))
	}
	return m
}

// run gives each track its file, going from the surest signs to the weakest.
func (m *matching) run() {
	for _, t := range m.tracks {
		unchanged := t.file
		t.file = nil
		if t.begun() && unchanged == m.files.byPath[t.pos.Path] {
			m.bind(t, unchanged)
		}
	}
	for _, find := range []func(*track) *entry{m.whole, m.shortCopy, m.cutShort, m.unreadable} {
		for _, t := range m.tracks {
			if t.file == nil && t.begun() && t.pos.Gone == 0 {
				m.bind(t, find(t))
			}
		}
	}
	for _, t := range m.tracks {
		if t.begun() && t.pos.Gone != 0 {
			m.bind(t, m.returned(t))
		}
		if t.begun() && t.file != nil && t.file.path == t.pos.Origin {
			m.bind(t, m.trueCopy(t))
		}
	}
	for _, find := range []func(*track) *entry{m.unreadByID, m.unreadByPath} {
		for _, t := range m.tracks {
			if t.file == nil && !t.begun() {
				m.bind(t, find(t))
			}
		}
	}
}

func (m *matching) free(e *entry) bool { return e != nil && m.owner[e] == nil }

func (m *matching) bind(t *track, e *entry) {
	if e != nil {
		delete(m.owner, t.file)
		t.file, m.owner[e] = e, t
	}
}

// look opens a file for one question. The answer is no if the file cannot be read.
func (m *matching) look(e *entry, ask func(*content) bool) bool {
	c := open(e)
	yes := c.err == nil && ask(c) && c.err == nil
	changed := c.close(e)
	m.changed = m.changed || changed
	return yes
}

func (m *matching) holds(e *entry, t *track) bool {
	return m.look(e, func(c *content) bool { return c.holds(&t.pos) })
}

func (m *matching) isCopy(e, of *entry) bool {
	return of != nil && m.look(of, func(original *content) bool {
		return m.look(e, func(c *content) bool { return c.isCopyOf(original) })
	})
}
