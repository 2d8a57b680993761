package bridge

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"strconv"
	"strings"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/internal/intake"
	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
)

const (
	// Sources make no dead letters once those hold one part in deadShare of the outbox's
	// quota, or of their lane's. Nothing but an operator frees that room, and good messages need it.
	deadShare = 4
	// deadOverhead is about what a dead letter takes beside its payload and its cause.
	deadOverhead = 256
	// maxLeave bounds the bytes of dead letters between two looks at the quota.
	maxLeave = 1 << 20
	// unreadable marks the dead letter of a record with a fault. No message may have
	// such a header, so no retry can send the raw record as if it had been read.
	unreadable = "Edgepost-Unreadable"
)

// sorter makes each record a message or a dead letter.
//
// A dead letter needs leave, which is got outside the transaction: the fault must be
// the record's own and not a setting's, and dead letters must be within their share.
type sorter[Tx any] struct {
	db           store.DB[Tx]
	node         *app.Node[Tx]
	source, lane string

	// The leave is for so many bytes of dead letters on this subject.
	leave   int64
	subject string
	// used is how much of the leave the present transaction has taken.
	used int64
	// copies are the present transaction's.
	copies intake.Copies
	// share is how many bytes dead letters may hold.
	share int64
}

// needsLeave is the error for a bad record that [sorter.askLeave] has yet to look at.
type needsLeave struct{ subject, cause string }

func (e *needsLeave) Error() string { return e.cause }

func (s *sorter[Tx]) begin()     { s.used, s.copies = 0, intake.Copies{} }
func (s *sorter[Tx]) committed() { s.leave -= s.used }

// add puts record i of b in tx. If that makes a dead letter, it returns the place and the cause.
func (s *sorter[Tx]) add(ctx context.Context, tx Tx, b Batch, i int) (dead string, _ error) {
	if s.copies.Enough() {
		return "", intake.ErrEnough
	}
	m, fault := b.Records[i].Message, b.Records[i].Fault
	m.Lane = s.lane
	cause := fault
	if cause == nil {
		var id string
		id, cause = s.node.Enqueue(ctx, tx, m)
		s.copies.Count(id, m)
		if !wire.Unsendable(cause) {
			return "", cause
		}
	}
	dead = fmt.Sprintf("%.500s", cause.Error())
	if b.Place != nil {
		dead = fmt.Sprintf("%.500s: %s", b.Place(i), dead)
	}
	dead = strings.ToValidUTF8(dead, "?")
	if s.used >= s.leave || s.subject != m.Subject {
		return "", &needsLeave{subject: m.Subject, cause: dead}
	}
	m = deadLetter(m, fault != nil, s.share)
	s.used += int64(len(m.Data) + len(dead) + deadOverhead)
	return dead, intake.Bury(ctx, s.node, tx, m, fmt.Errorf("source %s: %s", s.source, dead))
}

// deadLetter returns what is kept of m, in no more than about limit bytes.
func deadLetter(m outbox.Message, faulty bool, limit int64) outbox.Message {
	headers := map[string]string{}
	maps.Copy(headers, m.Headers)
	if faulty {
		headers[unreadable] = "1"
	}
	// A dead letter with a key would make dead letters of all that follow with that
	// key. In a header the key holds nothing up, and bars a retry, which would be out of order.
	if m.Key != "" {
		headers[wire.Key] = m.Key
		if m.Version != 0 || m.VersionZero {
			headers[wire.Version] = strconv.FormatUint(m.Version, 10)
		}
		m.Key, m.Version, m.VersionZero = "", 0, false
	}
	m.Headers = headers
	if int64(len(m.Data)) > limit {
		return intake.Start(m, len(m.Data))
	}
	return m
}

// askLeave lets bad become a dead letter, or says why it may not.
func (s *sorter[Tx]) askLeave(ctx context.Context, bad *needsLeave) error {
	s.leave = 0
	if err := s.checkSettings(ctx, bad.subject); err != nil {
		return err
	}
	rooms, err := s.rooms(ctx, bad.subject)
	if err != nil {
		return err
	}
	share, leave := int64(math.MaxInt64), int64(maxLeave)
	for _, r := range rooms {
		share, leave = min(share, r.share), min(leave, r.share-r.held.DeadBytes)
		if leave <= 0 {
			return fmt.Errorf("the room for dead letters is %w: %d of them hold a quarter of the quota of %s, "+
				"so drop or retry them. The next bad record is %s", store.ErrFull, r.held.Dead, r.name, bad.cause)
		}
	}
	s.subject, s.share, s.leave = bad.subject, share, leave
	return nil
}

// room is the part of a quota that dead letters may hold.
type room struct {
	name  string
	share int64
	held  outbox.Counts
}

// rooms returns those that a dead letter on a subject must fit.
func (s *sorter[Tx]) rooms(ctx context.Context, on string) ([]room, error) {
	status, err := s.node.Outbox().Status(ctx)
	rooms := []room{{"the outbox", status.Quota / deadShare, status.Counts}}
	lane, _ := s.node.Outbox().LaneOf(outbox.Message{Subject: on, Lane: s.lane}) // An unknown lane has no quota.
	for _, l := range status.Lanes {
		if l.Name == lane.Name && lane.Quota > 0 {
			rooms = append(rooms, room{"lane " + lane.Name, lane.Quota / deadShare, l.Counts})
		}
	}
	return rooms, err
}

// checkSettings fails if the node refuses even an empty message on a well-formed
// subject, since it would then refuse every record. It commits nothing.
func (s *sorter[Tx]) checkSettings(ctx context.Context, on string) error {
	if subject.Check(on) != nil {
		return nil
	}
	err := s.db.Update(ctx, func(tx Tx) error {
		if _, err := s.node.Enqueue(ctx, tx, outbox.Message{Subject: on, Lane: s.lane}); err != nil {
			return err
		}
		return errUnchanged
	})
	switch {
	case errors.Is(err, errUnchanged):
		return nil
	case wire.Unsendable(err):
		return fmt.Errorf("the settings let no record through: %w", err)
	}
	return err
}
