package streams

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/streamctl"
	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/transport"
)

// reader is a route or a consumer, under one filter.
type reader struct {
	name, filter string
	key          string // tells it from the stream's other readers
	sender       string // whom the route holds back, if the filter is for that
	kind         kind
	// next is a sequence before which the reader has taken all that it selects.
	next uint64
}

type kind int

const (
	route kind = iota
	durable
	// absentRoute is known only from the store, and may select less than its filter.
	absentRoute
	// ephemeral is a consumer that lasts only while it is read. Those of the node's
	// own routes are among them, and are never behind their routes.
	ephemeral
)

// takes reports whether a message that only this reader has counts as taken. The
// other kinds are merely waited for.
func (r *reader) takes() bool { return r.kind == route || r.kind == durable }

// readers are all that read one stream.
type readers struct {
	list []reader
	// spared is the filter of what is sent to nodes, or empty.
	spared string
	// gone names the routes that an operator has released the stream from.
	gone []string
	// stored has the lowest position of each other route.
	stored map[string]uint64
}

// findReaders learns how far each reader is. Its first message that is not
// taken counts, since a narrow filter's position lags while nothing matches.
func (j *job) findReaders(ctx context.Context) error {
	positions, err := j.routePositions(ctx)
	if err != nil {
		return err
	}
	consumers, err := j.ctl.Consumers(ctx, j.info.Name)
	if err != nil {
		return err
	}
	j.readers = readers{spared: j.keeper.forNodes(), stored: map[string]uint64{}}
	for _, p := range positions {
		if err := j.addRoute(ctx, p); err != nil {
			return err
		}
	}
	for _, c := range consumers {
		if err := j.addConsumer(ctx, c); err != nil {
			return err
		}
	}
	return nil
}

func (j *job) addConsumer(ctx context.Context, c streamctl.Consumer) error {
	r := reader{name: c.Name, kind: ephemeral}
	if c.Durable {
		r.kind = durable
	}
	for _, filter := range c.Filters {
		if j.keeper.spares(filter) {
			continue // A stream that also holds commands has two for each node.
		}
		r.filter = filter
		if err := j.addReader(ctx, r, c.Taken); err != nil {
			return err
		}
	}
	return nil
}

func (j *job) addRoute(ctx context.Context, p inbox.Position) error {
	if j.keeper.cuts.isReleased(j.info.Name, p) {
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
	r := reader{name: p.Route, filter: p.Filter, sender: p.Sender, kind: route}
	if p.Absent {
		r.kind = absentRoute
	}
	return j.addReader(ctx, r, taken)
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
	r.key, r.next = fmt.Sprintln(r.name, r.filter, r.kind), j.info.Last+1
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

// spares reports whether all on a filter is sent to nodes.
func (k *Keeper) spares(filter string) bool {
	return k.forNodes() != "" && subject.Match(k.forNodes(), filter)
}

// isForNodes reports whether the stream stores only what is sent to nodes.
func (j *job) isForNodes() bool {
	filter := j.keeper.forNodes()
	return filter != "" && coversAll(filter, j.info.Subjects)
}

func coversAll(filter string, subjects []string) bool {
	return !slices.ContainsFunc(subjects, func(s string) bool { return !subject.Match(filter, s) })
}

// spares reports whether a subject is sent to nodes.
func (rs *readers) spares(s string) bool { return rs.spared != "" && subject.Match(rs.spared, s) }

// anyTakes is false if no message can be taken.
func (rs *readers) anyTakes() bool {
	return slices.ContainsFunc(rs.list, func(r reader) bool { return r.takes() })
}

// judge reports whether m is taken. If it is not, behind is a reader that has
// yet to take it, or nil if none selects it.
func (rs *readers) judge(m streamctl.Message) (taken bool, behind *reader) {
	if rs.spares(m.Subject) {
		return false, nil
	}
	for i := range rs.list {
		r := &rs.list[i]
		switch {
		case !subject.Match(r.filter, m.Subject):
		case r.next <= m.Seq:
			return false, r
		case r.takes():
			taken = true
		}
	}
	return taken, nil
}

// selectAll reports whether each message on the subjects is sure to have a reader.
func (rs *readers) selectAll(subjects []string) bool {
	unselected := func(s string) bool {
		return !slices.ContainsFunc(rs.list, func(r reader) bool { return r.takes() && subject.Match(r.filter, s) })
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
		if r.takes() && r.sender == "" {
			keys = append(keys, r.key)
		}
	}
	slices.Sort(keys)
	return strings.Join(keys, "")
}
