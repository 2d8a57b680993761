package logfile

import (
	"cmp"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"time"
)

// Positions of files that are gone are kept for a while, in case the files come back.
const (
	// keptGone is how many are kept of files that are gone from a folder in use.
	keptGone = 64
	// keptAway is how many are kept at least of files whose folder or disk is missing.
	keptAway = 4096
)

const rotateLater = "Keep rotated files beside it, as they are or as .gz, for longer than the node may be off or its outbox full"

// A loss is a report of rows that cannot be read any more. It becomes a dead letter,
// which stays until an operator has seen it.
type loss struct {
	origin, place string
	err           error
}

// An audit gives up the tracks whose files are gone, and says what that has cost.
type audit struct {
	adoption *adoption
	// absent is set if the files have not been watched for a while.
	absent bool
	// inUse has the device of each folder that holds a file of the source.
	inUse  map[string]uint64
	losses []loss
	// notes are for the log.
	notes []note
}

type note struct {
	level      slog.Level
	text, path string
}

func newAudit(a *adoption, absent bool) *audit {
	inUse := map[string]uint64{}
	for _, e := range a.m.files.entries {
		if e.origin != "" {
			inUse[filepath.Dir(e.path)] = e.status.id.Device
		}
	}
	return &audit{adoption: a, absent: absent, inUse: inUse}
}

func (a *audit) lose(t *track, format string, args ...any) {
	place := fmt.Sprintf("%s:%d", t.pos.Path, t.pos.At.Lines+1)
	a.losses = append(a.losses, loss{origin: t.pos.Origin, place: place, err: fmt.Errorf(format, args...)})
}

// check goes through a family once its new files have their tracks, which are born.
func (a *audit) check(f *family, born []*track) {
	m := a.adoption.m
	vanished := 0
	for _, t := range f.tracks {
		switch {
		case t.pos.Gone != 0:
		case t.file == nil && a.giveUp(t, f):
			if !t.pos.Packed {
				vanished++
			}
		case t.file == nil:
		case !t.begun() && !t.pos.Ignored && t.file.err == nil && !a.hasRowsOf(t.file, t) && !a.livesOn(t, f):
			a.lose(t, "rows are lost: the file was truncated or replaced before its %d bytes were read", t.pos.Seen)
		case slices.Contains(m.unsureCuts, t):
			a.lose(t, "rows may be missing: the file has become much shorter, and is followed from its new end. Rows that were added to it since it was cut have not been sent")
		}
	}
	for _, t := range born {
		switch unpacked := packedName.ReplaceAllString(t.pos.Path, ""); {
		case !t.pos.Ignored, a.adoption.first && !t.file.matched:
		case !t.pos.Packed:
			a.notes = append(a.notes, note{slog.LevelInfo, "a file beside the log is a copy or an old one, and is not read", t.pos.Path})
		case a.adoption.first:
			a.notes = append(a.notes, note{slog.LevelWarn, "a compressed file is not read", t.pos.Path})
		case m.files.byPath[unpacked] != nil, !a.absent:
		case vanished > 0:
			vanished--
		default:
			a.lose(t, "rows may be missing: the file was rotated and compressed before it was seen. %s", rotateLater)
		}
	}
}

// livesOn reports whether the rows of a file of which nothing was read are in another, that will be.
func (a *audit) livesOn(t *track, f *family) bool {
	m := a.adoption.m
	return slices.ContainsFunc(slices.Concat(f.fresh, []*entry{m.files.byID[t.pos.ID]}), func(e *entry) bool {
		reader := m.owner[e]
		return reader != nil && reader != t && !reader.pos.Ignored && a.hasRowsOf(e, t)
	})
}

// hasRowsOf reports whether a file has what was seen of that of a track that has read nothing.
func (a *audit) hasRowsOf(e *entry, t *track) bool {
	// An archive that was unfinished gave a wrong size.
	if e.status.size < t.pos.Seen && t.pos.Trailer == 0 {
		return false
	}
	return t.pos.Seen == 0 || e.glance != nil && *e.glance == t.pos.Glance ||
		a.adoption.m.look(e, func(c *content) bool { return t.pos.Glance.starts(c.read(0, headSize)) })
}

// giveUp reports whether a track's file now counts as gone.
func (a *audit) giveUp(t *track, f *family) bool {
	m := a.adoption.m
	unread := t.pos.Seen - t.pos.At.Offset
	successor := m.files.byPath[t.pos.Path]
	if t.missed.IsZero() {
		t.missed = m.began
	}
	if _, ok := a.inUse[filepath.Dir(t.pos.Path)]; !ok {
		// An empty folder may be where a card is mounted.
		if unread > 0 && !t.pos.Ignored && t.missed.Equal(m.began) {
			a.notes = append(a.notes, note{slog.LevelWarn, "a log file with unread rows is missing", t.pos.Path})
		}
		return false
	}
	// This cannot wait, since the other file is about to be read.
	livesOn := !t.begun() && !t.pos.Ignored && a.livesOn(t, f)
	if m.owner[successor] == t || successor == nil && !livesOn && !a.absent && time.Since(t.missed) < retryTime {
		m.doubt = true
		return false
	}
	t.pos.Gone = a.adoption.next()
	switch {
	case t.pos.Ignored, livesOn:
	case unread > 0:
		a.lose(t, "rows are lost: the file was deleted, compressed, rewritten or moved away with at least %d bytes unread. %s", unread, rotateLater)
	case !t.current():
	case a.absent && (successor != nil || len(m.rotated[t.pos.Origin]) > 0):
		a.lose(t, "rows may be missing: the file was deleted, compressed, rewritten or moved away while it was not watched, with any rows from this line on. %s", rotateLater)
	case successor != nil && successor.status.size > 0:
		a.notes = append(a.notes, note{slog.LevelWarn, "a log file no longer has the rows that were read of it, and is read from its start as a new one", t.pos.Path})
	default:
		a.notes = append(a.notes, note{slog.LevelWarn, "a log file is gone, with any rows that were added since it was last read", t.pos.Path})
	}
	return true
}

// forgotten returns the tracks that need not be kept. Only new files push out the
// positions of a missing folder, so those last however long it is away.
func (a *audit) forgotten(tracks []*track) (forget []*track) {
	var gone, away []*track
	for _, t := range tracks {
		switch device, ok := a.inUse[filepath.Dir(t.pos.Path)]; {
		case t.file != nil:
		case t.pos.Gone != 0 && !t.begun():
			forget = append(forget, t)
		case t.pos.Gone != 0 && ok && device == t.pos.ID.Device:
			gone = append(gone, t)
		default:
			away = append(away, t)
		}
	}
	oldest := func(tracks []*track, keep int) []*track {
		slices.SortFunc(tracks, func(a, b *track) int {
			return cmp.Or(cmp.Compare(a.pos.Gone, b.pos.Gone), cmp.Compare(a.pos.Order, b.pos.Order))
		})
		return tracks[:min(max(len(tracks)-keep, 0), 2*len(a.adoption.born))]
	}
	return slices.Concat(forget, oldest(gone, keptGone), oldest(away, max(keptAway, len(a.adoption.m.owner))))
}
