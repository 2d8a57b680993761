package logfile

import (
	"cmp"
	"context"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/outbox"
)

const (
	// patternKey names the position that holds the pattern of the last start.
	patternKey = "pattern"
	// filePrefix and a number name the position of each file.
	filePrefix = "file/"
)

// A survey keeps the tracks in step with the folders.
type survey struct {
	source *Source
	feed   bridge.Feed
	lister lister
	// stored is the pattern that the positions were made with, or empty at the first start.
	stored  string
	counter uint64

	// tracks are by series, and within one from the oldest file to the current one.
	tracks []*track
	// tracked has their paths and origins.
	tracked map[string]bool
	// files is the listing that the tracks were matched to, and listed says when it last held.
	files  *listing
	listed time.Time
	// stale is set if the next listing must be matched even if it is the same.
	stale bool
}

func loadSurvey(ctx context.Context, s *Source, feed bridge.Feed) (*survey, error) {
	pattern, err := filepath.Abs(s.pattern)
	if err != nil {
		return nil, err
	}
	stored, err := feed.Positions(ctx)
	if err != nil {
		return nil, err
	}
	v := &survey{source: s, feed: feed, lister: lister{pattern: pattern}, stored: string(stored[patternKey]), files: &listing{}, stale: true}
	var tracks []*track
	for key, value := range stored {
		number, ok := strings.CutPrefix(key, filePrefix)
		if !ok {
			continue
		}
		p, err := decodePosition(key, value)
		if err != nil {
			return nil, err
		}
		n, _ := strconv.ParseUint(number, 10, 64) // any other key cannot clash with a new one
		v.counter = max(v.counter, n, p.Order, p.Gone)
		// The positions of another pattern stay as they are, in case it is set again.
		if covers(pattern, p.Origin) || covers(pattern, p.Path) {
			tracks = append(tracks, &track{key: key, pos: p})
		}
	}
	v.setTracks(tracks)
	return v, nil
}

// covers reports whether each part of a pattern matches that of a path.
func covers(pattern, path string) bool {
	const separator = string(filepath.Separator)
	return slices.EqualFunc(strings.Split(pattern, separator), strings.Split(path, separator), matches)
}

func (v *survey) setTracks(tracks []*track) {
	rank := func(t *track) uint64 {
		if t.current() {
			return t.pos.Order | 1<<63
		}
		return t.pos.Order
	}
	for _, t := range tracks {
		if t.series == "" {
			t.series = seriesOf(t.pos.Origin)
		}
	}
	slices.SortFunc(tracks, func(a, b *track) int {
		return cmp.Or(compareNames(a.series, b.series), compareNames(a.pos.Origin, b.pos.Origin), cmp.Compare(rank(a), rank(b)))
	})
	v.tracks, v.tracked = tracks, map[string]bool{}
	for _, t := range tracks {
		v.tracked[t.pos.Origin] = true
		if t.pos.Gone == 0 {
			v.tracked[t.pos.Path] = true
		}
	}
}

func (v *survey) tailSize() int64 {
	return int64(min(max(tailBudget/(len(v.files.entries)+1), minTail), maxTail))
}

// update lists the folders, and stores what has become of each file. It reports false if
// files were rotated meanwhile, so that no track can be trusted. took is the listing's time.
func (v *survey) update(ctx context.Context) (ok bool, took time.Duration, err error) {
	start := time.Now()
	files := v.lister.list(v.tracked)
	same := files.carryOver(v.files)
	took = time.Since(start)
	if same && !v.stale {
		v.files, v.listed = files, start
		return true, took, nil
	}
	restarted := v.listed.IsZero()
	m := match(files, v.tracks, restarted, v.tailSize())
	a := &adoption{m: m, first: v.stored != v.lister.pattern, skip: v.stored == "" && v.source.startNew, counter: v.counter}
	audit := newAudit(a, restarted || start.Sub(v.listed) > 2*longestPause)
	families := m.families()
	for _, origin := range slices.Sorted(maps.Keys(families)) {
		before := len(a.born)
		a.adopt(families[origin])
		audit.check(families[origin], a.born[before:])
	}
	tracks := slices.Concat(m.tracks, a.born)
	if m.changed || !v.stillHolds(files, tracks) {
		v.distrust()
		return false, took, nil
	}
	changes := v.settle(tracks, audit.forgotten(tracks))
	v.files, v.listed, v.stale, v.counter = files, start, m.doubt, a.counter
	if a.first {
		v.stored, changes[patternKey] = v.lister.pattern, []byte(v.lister.pattern)
	}
	return true, took, v.store(ctx, changes, audit)
}

// distrust makes the next matching look at each file afresh.
func (v *survey) distrust() {
	v.stale = true
	for _, e := range v.files.entries {
		e.status.modified--
	}
}

// stillHolds lists the folders again if anything was decided that a rotation could have
// misled. A folder cannot be read in one step, and a rotation takes several.
func (v *survey) stillHolds(files *listing, tracks []*track) bool {
	moving := map[string]bool{}
	for _, t := range tracks {
		if t.file == nil && t.pos.Gone == 0 || t.pos.Gone > v.counter || t.pos.Order > v.counter ||
			t.file != nil && (t.file.path != t.pos.Path || !t.begun() && !t.file.drained) {
			moving[t.pos.Origin] = true
		}
	}
	if len(moving) == 0 {
		return true
	}
	again := v.lister.list(v.tracked)
	for _, e := range again.entries {
		if moving[e.origin] && files.byPath[e.path] == nil {
			return false
		}
	}
	return !slices.ContainsFunc(files.entries, func(e *entry) bool {
		now := again.byPath[e.path]
		return moving[e.origin] && (now == nil || now.status.id != e.status.id || now.status.size < e.status.size)
	})
}

// settle takes over the tracks of a matching, and returns the positions that must be stored.
func (v *survey) settle(tracks, forgotten []*track) bridge.Positions {
	before := make(map[string]*track, len(v.tracks))
	for _, t := range v.tracks {
		before[t.key] = t
	}
	changes := bridge.Positions{}
	for _, t := range tracks {
		old := before[t.key]
		if e := t.file; e != nil {
			t.pos.Path, t.pos.ID, t.pos.Trailer, t.pos.Gone, t.missed = e.path, e.status.id, e.trailer(), 0, time.Time{}
			if e.origin == e.path && !covers(v.lister.pattern, t.pos.Origin) {
				t.pos.Origin, t.series = e.path, ""
			}
			if old != nil && old.file != e {
				e.drained = false
			}
			if !e.drained && !t.pos.Ignored {
				t.pos.Seen = e.status.size
			}
			if !t.begun() && e.glance != nil {
				t.pos.Glance = *e.glance
			}
		}
		if old == nil || t.pos.differsFrom(&old.pos) {
			changes[t.key] = t.pos.encode()
		}
	}
	for _, t := range forgotten {
		changes[t.key] = nil
	}
	v.setTracks(slices.DeleteFunc(tracks, func(t *track) bool {
		value, changed := changes[t.key]
		return changed && value == nil
	}))
	return changes
}

func (v *survey) store(ctx context.Context, changes bridge.Positions, a *audit) error {
	for _, n := range a.notes {
		v.source.log.Log(ctx, n.level, n.text, "file", n.path)
	}
	if len(changes)+len(a.losses) == 0 {
		return nil
	}
	b := bridge.Batch{
		Place: func(i int) string { return a.losses[i].place },
		Positions: func(n int) bridge.Positions {
			if n < len(a.losses) {
				return nil
			}
			return changes
		},
	}
	for _, l := range a.losses {
		v.source.log.Warn("rows of a log file could not be read", "place", l.place, "error", l.err)
		b.Records = append(b.Records, bridge.Record{Message: outbox.Message{Subject: v.source.subjectOf(l.origin)}, Fault: l.err})
	}
	return v.feed.Commit(ctx, b)
}
