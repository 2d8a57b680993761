package app

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
)

const deadLetterRoute = "Dead-Letter-Route"

// publishDeadLetter enqueues a copy of a dead letter, if its route asks for
// that, in the transaction that makes it one.
func (n *Node[Tx]) publishDeadLetter(ctx context.Context, tx Tx, s inbox.Settlement) error {
	// A copy that becomes a dead letter itself is not copied, or two routes could go on for ever.
	if s.Route.DeadLetterSubject == "" || s.Message.Headers[deadLetterRoute] != "" {
		return nil
	}
	about := map[string]string{
		deadLetterRoute:       s.Route.Name,
		"Dead-Letter-Subject": wire.OneLine(s.Message.Subject),
		"Dead-Letter-Id":      wire.OneLine(s.Message.ID),
		"Dead-Letter-Error":   wire.OneLine(fmt.Sprint(s.Err)),
	}
	m := outbox.Message{Subject: s.Route.DeadLetterSubject, Data: s.Message.Data, Headers: maps.Clone(about), Time: s.Message.Committed}
	for name, value := range s.Message.Headers {
		if !wire.Reserved(name) && about[name] == "" {
			m.Headers[name] = value
		}
	}
	_, err := n.Enqueue(ctx, tx, m)
	if errors.Is(err, store.ErrTooLarge) && !m.Time.IsZero() {
		untimed := m // The payload is worth more than the time.
		untimed.Time = time.Time{}
		_, err = n.Enqueue(ctx, tx, untimed)
	}
	if wire.Unsendable(err) {
		about["Dead-Letter-Omitted"] = wire.OneLine(err.Error())
		_, err = n.Enqueue(ctx, tx, outbox.Message{Subject: m.Subject, Headers: about, Time: m.Time})
	}
	if wire.Unsendable(err) {
		n.cfg.Logger.Warn("a dead letter is kept, but cannot be published", "route", s.Route.Name, "id", s.Message.ID, "error", err)
		return nil
	}
	return err
}
