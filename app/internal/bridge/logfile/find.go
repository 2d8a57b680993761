package logfile

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// whole finds a file that holds all that was read.
func (m *matching) whole(t *track) *entry {
	if e := m.byID(t); e != nil {
		return e
	}
	e := m.byContent(t)
	// A rotated file is only ever renamed or compressed, so it has no other reason to get a new number.
	m.renumbered = m.renumbered || e != nil && !t.current() && e.status.id != t.pos.ID && e.trailer() == t.pos.Trailer
	return e
}

// byID finds a file that has stayed, or has been renamed.
func (m *matching) byID(t *track) *entry {
	if m.files.byID[t.pos.ID] == nil && !t.pos.Ignored {
		m.files.addOthers(filepath.Dir(t.pos.Path))
	}
	e := m.files.byID[t.pos.ID]
	if m.ignoreIDs || !m.free(e) || !e.status.id.is(t.pos.ID) || !m.holds(e, t) {
		return nil
	}
	// Two loggers' equal files may have swapped their numbers at a mount, and
	// a rotated file's number may have gone to a new file that begins alike.
	stayed := m.files.byPath[t.pos.Path]
	if e != stayed && !e.rotated() && (m.free(stayed) && m.holds(stayed, t) || e.path == t.pos.Origin && e.status.size != t.pos.At.Offset) {
		return nil
	}
	// gzip frees the number of a file, and a later one that begins alike may have got it.
	if t.pos.Trailer == 0 && e.path != t.pos.Path && slices.ContainsFunc(m.relatives(t), func(other *entry) bool {
		return other.archive != nil && olderFirst(false)(other, e) < 0 && m.holds(other, t)
	}) {
		return nil
	}
	return e
}

// relatives returns the free files that rotation may have made of t's.
func (m *matching) relatives(t *track) []*entry {
	found := slices.Clone(m.rotated[t.pos.Origin])
	if !t.current() {
		found = append(found, m.rotated[t.pos.Path]...)
	}
	return slices.DeleteFunc(found, func(e *entry) bool { return !m.free(e) || e.packed != t.pos.Packed })
}

// namedAfter reports whether a file of no known origin has a name that starts as t's does.
func namedAfter(e *entry, t *track) bool {
	return e.origin == "" && strings.HasPrefix(e.path, strings.TrimSuffix(t.pos.Origin, filepath.Ext(t.pos.Origin)))
}

// byContent finds a file that was copied, saved anew, or given another number.
func (m *matching) byContent(t *track) *entry {
	found := m.relatives(t)
	if e := m.files.byPath[t.pos.Path]; m.free(e) && (t.current() || !slices.Contains(found, e)) {
		found = slices.Insert(found, 0, e)
	}
	if !t.current() {
		// A rotated file has mostly stopped growing.
		grown := func(e *entry) int64 { return min(max(e.status.size-t.pos.At.Offset, 0), 1) }
		slices.SortStableFunc(found, func(a, b *entry) int { return cmp.Compare(grown(a), grown(b)) })
	}
	for _, e := range found {
		if e.status.size >= t.pos.At.Offset && m.holds(e, t) {
			return e
		}
	}
	if t.pos.Ignored {
		return nil
	}
	m.files.addOthers(filepath.Dir(t.pos.Path))
	for _, e := range m.files.strays {
		if namedAfter(e, t) && m.free(e) && m.holds(e, t) {
			return e
		}
	}
	return nil
}

// shortCopy finds a copy or an archive that lacks the last rows that were read. They were
// written after it was made, and before the original was truncated or removed.
func (m *matching) shortCopy(t *track) *entry {
	for _, e := range m.relatives(t) {
		if !t.current() && (e.archive == nil || t.pos.Trailer != 0) {
			continue
		}
		if digits(e.stamp) > 0 && m.look(e, func(c *content) bool { return c.isPartOf(&t.pos) }) && !m.isCopy(e, m.files.byPath[t.pos.Path]) {
			m.look(e, func(c *content) bool {
				seen := t.pos.Seen - t.pos.At.Offset
				c.jump(&t.pos, cursor{Offset: c.size, Lines: t.pos.At.Lines}, m.tailSize)
				t.pos.Seen += seen
				return true
			})
			return e
		}
	}
	return nil
}

// cutShort finds a file that has lost its end. One that is being saved anew looks the
// same at first, so it is kept from other tracks for a moment.
func (m *matching) cutShort(t *track) *entry {
	e := m.files.byPath[t.pos.Path]
	if t.missed.IsZero() {
		t.missed = m.began
	}
	if !m.free(e) || t.pos.Ignored {
		return nil
	}
	waited := time.Since(t.missed)
	if !m.restarted && e.status.size < t.pos.At.Offset && (waited < retryTime ||
		waited < longWait && time.Since(e.since) < retryTime && m.look(e, func(c *content) bool { return c.isPartOf(&t.pos) })) {
		m.owner[e], m.doubt = t, true
		return nil
	}
	found := (m.restarted || e.status.id == t.pos.ID) && m.look(e, func(c *content) bool {
		cut, ok := c.findCut(&t.pos, m.restarted)
		if ok {
			c.jump(&t.pos, cut.resume, m.tailSize)
		}
		if cut.unsure {
			m.unsureCuts = append(m.unsureCuts, t)
		}
		return ok
	})
	if !found {
		return nil
	}
	e.drained = false
	return e
}

// unreadable keeps a track with a file that cannot be checked now.
func (m *matching) unreadable(t *track) *entry {
	for _, e := range []*entry{m.files.byID[t.pos.ID], m.files.byPath[t.pos.Path]} {
		if m.free(e) && e.err != nil && (e.path == t.pos.Path || e.status.id.is(t.pos.ID)) {
			return e
		}
	}
	return nil
}

// returned finds a file that had been given up, and is back where it was.
func (m *matching) returned(t *track) *entry {
	e := m.files.byPath[t.pos.Path]
	if m.free(e) && (t.current() || e.status.size == max(t.pos.Seen, t.pos.At.Offset)) && m.holds(e, t) {
		return e
	}
	return nil
}

// trueCopy finds the copy of a file that was truncated, and has begun again with the
// same rows. Both then hold what was read, but they go on differently.
func (m *matching) trueCopy(t *track) *entry {
	for _, e := range m.relatives(t) {
		if digits(e.stamp) > 0 && m.holds(e, t) && !m.isCopy(e, t.file) {
			return e
		}
	}
	return nil
}

// unreadByID and unreadByPath are for tracks that have read nothing, and so can skip nothing.
func (m *matching) unreadByID(t *track) *entry {
	e := m.files.byID[t.pos.ID]
	if e == nil && t.current() {
		m.files.addOthers(filepath.Dir(t.pos.Path))
		e = m.files.byID[t.pos.ID]
	}
	if m.ignoreIDs || !m.free(e) || !e.status.id.is(t.pos.ID) || e.packed != t.pos.Packed || t.pos.Ignored && e.status.size != t.pos.Seen {
		return nil
	}
	if e.origin != t.pos.Origin && !namedAfter(e, t) {
		return nil
	}
	return e
}

func (m *matching) unreadByPath(t *track) *entry {
	e := m.files.byPath[t.pos.Path]
	if !m.free(e) || t.pos.Ignored && e.status.size != t.pos.Seen || !t.current() && !t.pos.Ignored {
		return nil
	}
	if e.status.id != t.pos.ID {
		t.pos.Skip = 0
	}
	return e
}
