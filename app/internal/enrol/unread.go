package enrol

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/edgepost/edgepost/app/internal/joinfile"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/transport"
)

const (
	// maxSearched is how many of the latest commands to one name a search looks at.
	// It bounds the time of an enrolment, and the room that its receipts take from others.
	maxSearched = 10_000
	// searchTime ends a search through commands that are large.
	searchTime = 20 * time.Second
)

// command is one that a node is not known to have read.
type command struct {
	id  string // empty if edgepost did not send it
	seq uint64 // zero if the stream does not have it yet
	// toAll is false if it is for the node alone.
	toAll bool
}

// search finds the commands that an enrolment passes over.
type search struct {
	hub  *Hub
	link transport.Link
	// old is zero for a name that was never enrolled.
	old, next enrolment
	taken     []inbox.Position

	found []command
	// partial means that there may be more than was found.
	partial bool
}

// add searches the commands to one name, which is the node's or that of all. The
// pending ones come first, so that one which is sent meanwhile is in the stream.
func (s *search) add(ctx context.Context, to string) {
	// Beside another's server, the node gets a command to all that is sent after its floor.
	hidden := s.hub.gate != nil || to != wire.Everyone
	var err error
	if hidden {
		err = s.addPending(ctx, to)
	}
	if err = errors.Join(err, s.addSent(ctx, to, hidden)); err != nil {
		s.partial = true
		s.hub.log.Warn("not all unread commands could be looked at", "to", to, "error", err)
	}
}

func (s *search) addPending(ctx context.Context, to string) error {
	q, room := outbox.Query{State: outbox.Pending, Limit: 1000}, maxSearched
	for more := true; more; more = q.After != "" {
		page, err := s.hub.outbox.List(ctx, q)
		if err != nil {
			return err
		}
		for _, r := range page.Records {
			rest, addressed := strings.CutPrefix(r.Subject, to+".")
			if !addressed || isOwn(rest) || !s.next.follows(r.ID) || s.old.follows(r.ID) {
				continue
			}
			if room == 0 {
				s.partial = true
				return nil
			}
			room--
			s.found = append(s.found, command{id: r.ID, toAll: to == wire.Everyone})
		}
		q.After = page.Next
	}
	return nil
}

// isOwn reports whether a subject is that of a receipt or the like, and no command's.
func isOwn(subject string) bool { return strings.HasPrefix(subject, wire.Own+".") }

// follows reports whether the enrolment came after a command's commit.
func (e enrolment) follows(messageID string) bool {
	id, ours := ids.Parse(messageID)
	return ours && e.Past != nil && e.Past.Committed.covers(id)
}

// addSent also finds, if the node cannot get them, the older commands that the
// stream has taken since the new floor.
func (s *search) addSent(ctx context.Context, to string, hidden bool) error {
	prefix := s.hub.opts.Fleet().To(to) + "."
	end, err := locate(ctx, s.link, transport.Query{Filter: prefix + ">", StartNew: true})
	if err != nil {
		return err
	}
	beforeLast, err := locate(ctx, s.link, transport.Query{Filter: prefix + ">", StartLast: 1})
	if err != nil || end.Seq == 0 || beforeLast.Scanned > 0 { // Only a reader with nothing to get has scanned ahead.
		return err
	}
	from, err := s.start(ctx, prefix)
	if err != nil {
		return err
	}
	q := transport.Query{Filter: prefix + ">", StartSeq: from + 1, AllowOmitted: true}
	return readUntil(ctx, s.link, q, func(b transport.Batch) bool {
		for _, d := range b.Messages {
			c := command{seq: d.Seq, toAll: to == wire.Everyone}
			if id, ours := ids.Parse(d.Headers[wire.ID]); ours {
				c.id = id.String()
			}
			passed := d.Seq <= s.next.Floor.Seq || hidden && s.next.follows(c.id)
			if passed && !isOwn(d.Subject[len(prefix):]) && !s.old.follows(c.id) && !s.wasTaken(d) {
				s.found = append(s.found, c)
			}
		}
		return b.Position.Seq > beforeLast.Seq || max(b.Position.Seq, b.Position.Scanned) >= end.Seq
	})
}

// start returns the sequence after which the commands under prefix are worth a look.
func (s *search) start(ctx context.Context, prefix string) (from uint64, err error) {
	after := func(p transport.Position) transport.Query {
		p.Stream = s.hub.opts.DownStream
		return transport.Query{After: p}
	}
	var bounds []transport.Query
	if f := s.old.Floor; f != (joinfile.Floor{}) {
		bounds = append(bounds, after(transport.Position{Created: f.Created, Seq: f.Seq, Time: f.Time}))
	} else if !s.old.At.IsZero() {
		bounds = append(bounds, transport.Query{StartTime: s.old.At})
	}
	if slowest := s.slowestUnder(prefix); !slowest.Time.IsZero() {
		slowest.Created = s.next.Floor.Created // In another stream its time does not fit, and counts alone.
		bounds = append(bounds, after(slowest))
	}
	for _, q := range bounds {
		q.Filter = prefix + ">"
		at, err := locate(ctx, s.link, q)
		if err != nil {
			return 0, err
		}
		from = max(from, at.Seq)
	}
	oldest, err := locate(ctx, s.link, transport.Query{Filter: prefix + ">"})
	if err != nil {
		return 0, err
	}
	recent, err := locate(ctx, s.link, transport.Query{Filter: prefix + ">", StartLast: maxSearched})
	s.partial = s.partial || recent.Seq > max(from, oldest.Seq)
	return max(from, recent.Seq), err
}

// slowestUnder returns the position that all the node's routes have reached, or zero.
func (s *search) slowestUnder(prefix string) (slowest transport.Position) {
	first := true
	for _, p := range s.taken {
		if strings.HasPrefix(p.Filter, prefix) && (first || p.Stored.Seq < slowest.Seq) {
			slowest, first = p.Stored, false
		}
	}
	return slowest
}

// wasTaken reports whether the node has said that each of its routes for d, if it
// has any, is past d.
func (s *search) wasTaken(d transport.Delivery) bool {
	return len(s.taken) > 0 && !slices.ContainsFunc(s.taken, func(p inbox.Position) bool {
		return subject.Match(p.Filter, d.Subject) && (d.Seq > p.Stored.Seq || d.Time.After(p.Stored.Time))
	})
}

// locate returns the position at which a query starts.
func locate(ctx context.Context, link transport.Link, q transport.Query) (at transport.Position, err error) {
	err = readUntil(ctx, link, q, func(b transport.Batch) bool {
		at = b.Position
		return true
	})
	return at, err
}

func readUntil(ctx context.Context, link transport.Link, q transport.Query, done func(transport.Batch) bool) error {
	session, err := link.Session(ctx)
	if err != nil {
		return err
	}
	errDone := errors.New("done")
	err = session.Read(ctx, q, func(b transport.Batch) error {
		if done(b) {
			return errDone
		}
		return nil
	})
	if errors.Is(err, errDone) {
		return nil
	}
	return err
}
