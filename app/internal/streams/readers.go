package streams

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/streamctl"
	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/transport"
)

// absenceGrace is how long after the start a stream keeps messages for a route
// that only the store knows. After that the route counts as removed.
const absenceGrace = 30 * time.Second

// reader is a route or a durable consumer, under one filter.
type reader struct {
	name, filter string
	key          string // tells it from the stream's other readers
	sender       string // whom the route holds back, if the filter is for that
	durable      bool
	absent       bool // the route is yet to be added, so it may select less than filter
	// next is a sequence before which the reader has taken all that it selects.
	next uint64
}

// readers are all that read one stream.
type readers struct {
	list []reader
	// spared is the filter of what is sent to nodes, or empty.
	spared string
	// gone names the routes that are not waited for any more.
	gone []string
	// stored has the lowest position of each other route.
	stored map[string]uint64
}

// findReaders learns how far each reader is. Its first message that is not
// taken counts, since a narrow filter's position lags while nothing matches.
func (j *job) findReaders(ctx context.Context) error {
	positions, err := j.keeper.opts.Positions(ctx)
	if err != nil {
		return fmt.Errorf("read the routes' positions: %w", err)
	}
	durables, err := j.ctl.Durables(ctx, j.info.Name)
	if err != nil {
		return err
	}
	j.readers = readers{spared: j.keeper.forNodes(), stored: map[string]uint64{}}
	for _, p := range positions {
		if err := j.addRoute(ctx, p); err != nil {
			return err
		}
	}
	for _, d := range durables {
		for _, filter := range d.Filters {
			if err := j.addReader(ctx, reader{name: d.Name, filter: filter, durable: true}, d.Taken); err != nil {
				return err
			}
		}
	}
	return nil
}

func (j *job) addRoute(ctx context.Context, p inbox.Position) error {
	if !subject.Overlaps(j.info.Subjects, p.Filter) {
		return nil
	}
	if began := j.keeper.began.Load(); p.Absent && began != nil && time.Since(*began) > absenceGrace {
		j.readers.gone = append(j.readers.gone, p.Route)
		return nil
	}
	taken, err := j.takenAt(ctx, p.Stored)
	if err != nil {
		return err
	}
	if other, known := j.readers.stored[p.Route]; !known || taken < other {
		j.readers.stored[p.Route] = taken
	}
	return j.addReader(ctx, reader{name: p.Route, filter: p.Filter, sender: p.Sender, absent: p.Absent}, taken)
}

// takenAt returns a position's sequence, or zero if the stream has since been
// re-created or rolled back, and the route is yet to notice.
func (j *job) takenAt(ctx context.Context, p transport.Position) (uint64, error) {
	if p.Stream != j.info.Name || !sameTime(p.Created, j.info.Created) {
		return 0, nil
	}
	if p.Seq < j.info.First {
		return p.Seq, nil
	}
	m, err := j.ctl.Next(ctx, j.info.Name, "", p.Seq)
	if err != nil {
		return 0, err
	}
	rolledBack := m.Seq == 0 && p.Seq > j.info.Last || m.Seq == p.Seq && !p.Time.IsZero() && !m.Time.Equal(p.Time)
	if rolledBack {
		return 0, nil
	}
	return p.Seq, nil
}

func (j *job) addReader(ctx context.Context, r reader, taken uint64) error {
	r.key, r.next = fmt.Sprintln(r.name, r.filter, r.durable, r.absent), j.info.Last+1
	if taken < j.info.Last {
		m, err := j.ctl.Next(ctx, j.info.Name, r.filter, taken+1)
		if err != nil {
			return err
		}
		r.next = min(r.next, cmp.Or(m.Seq, r.next))
	}
	j.readers.list = append(j.readers.list, r)
	return nil
}

// forNodes returns the filter of what is sent to nodes, or nothing without a role.
func (k *Keeper) forNodes() string {
	if k.opts.Fleet.Down == "" {
		return ""
	}
	return k.opts.Fleet.Down + ".>"
}

// isForNodes reports whether the stream stores only what is sent to nodes.
func (j *job) isForNodes() bool {
	filter := j.keeper.forNodes()
	return filter != "" && coversAll(filter, j.info.Subjects)
}

func coversAll(filter string, subjects []string) bool {
	return !slices.ContainsFunc(subjects, func(s string) bool { return !subject.Match(filter, s) })
}

// judge reports whether m is taken. If it is not, behind is a reader that has
// yet to take it, or nil if none selects it.
func (rs *readers) judge(m streamctl.Message) (taken bool, behind *reader) {
	if rs.spared != "" && subject.Match(rs.spared, m.Subject) {
		return false, nil
	}
	for i := range rs.list {
		r := &rs.list[i]
		switch {
		case !subject.Match(r.filter, m.Subject):
		case r.next <= m.Seq:
			return false, r
		case !r.absent:
			taken = true
		}
	}
	return taken, nil
}

// selectAll reports whether each message on the subjects is sure to have a reader.
func (rs *readers) selectAll(subjects []string) bool {
	unselected := func(s string) bool {
		return !slices.ContainsFunc(rs.list, func(r reader) bool { return !r.absent && subject.Match(r.filter, s) })
	}
	return !slices.ContainsFunc(subjects, unselected) && (rs.spared == "" || !subject.Overlaps(subjects, rs.spared))
}

// slowest returns the first sequence that some reader has yet to take.
func (rs *readers) slowest() uint64 {
	next := uint64(math.MaxUint64)
	for _, r := range rs.list {
		next = min(next, r.next)
	}
	return next
}

// horizon returns a sequence from which on no message on the subjects is taken.
func (rs *readers) horizon(subjects []string) (seq uint64) {
	for _, r := range rs.list {
		seq = max(seq, r.next)
	}
	for _, r := range rs.list {
		if coversAll(r.filter, subjects) {
			seq = min(seq, r.next)
		}
	}
	return seq
}

// selection changes when a message may have got its first reader.
func (rs *readers) selection() string {
	var keys []string
	for _, r := range rs.list {
		if r.sender == "" {
			keys = append(keys, r.key)
		}
	}
	slices.Sort(keys)
	return strings.Join(keys, "")
}
