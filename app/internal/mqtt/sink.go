package mqtt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/internal/intake"
	"github.com/edgepost/edgepost/app/internal/mqtt/client"
	"github.com/edgepost/edgepost/app/internal/mqtt/echo"
	"github.com/edgepost/edgepost/app/internal/mqtt/topics"
	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
)

// filtersKey holds the filters that the session may have, one a line.
const filtersKey = keyPrefix + "f"

// A sink is a bridge's node and store, whatever their engine.
type sink interface {
	// commit takes in the first messages of batch: at least one, or it fails.
	commit(ctx context.Context, batch []arrival) (tally, error)
	// doubt records that messages may have been missed.
	doubt(ctx context.Context) error
	filters(ctx context.Context) ([]string, error)
	setFilters(ctx context.Context, filters []string) error
	// await records messages that a route is about to publish, and reports false if
	// there is no room for them.
	await(ctx context.Context, copies []echo.Copy) (bool, error)
	// sweep forgets those that have been awaited since before the last sweep.
	sweep(ctx context.Context) error
	// miss gives up on all but their retained copies, as the broker had no session for them.
	miss(ctx context.Context) error
}

// A tally says what became of the messages of one commit.
type tally struct {
	taken, enqueued, skipped, twins, echoes, dead, oversized int
	// firstDead is the first message that became a dead letter, and cause says why.
	firstDead *client.Message
	cause     error
	// trimmed names the topics of those that were enqueued without some property.
	trimmed []string
	// mistimed is the first message whose time could not be read.
	mistimed *client.Message
	copies   intake.Copies
}

type nodeSink[Tx any] struct {
	db      store.DB[Tx]
	node    *app.Node[Tx]
	name    string
	prefix  string
	maxSize int
}

func (s nodeSink[Tx]) commit(ctx context.Context, batch []arrival) (tally, error) {
	var t tally
	_, err := intake.Commit(ctx, s.db, len(batch), func(tx Tx, limit int) (int, error) {
		t = tally{}
		err := s.fill(ctx, tx, batch[:limit], &t)
		return t.taken, err
	})
	return t, err
}

func (s nodeSink[Tx]) fill(ctx context.Context, tx Tx, batch []arrival, t *tally) error {
	data, err := s.db.Data(tx)
	if err != nil {
		return err
	}
	epoch, err := loadEpoch(data.Keys())
	if err != nil {
		return err
	}
	awaited, err := loadAwaited(data.Keys())
	if err != nil {
		return err
	}
	for _, a := range batch {
		if a.doubt {
			if epoch, err = nextEpoch(data.Keys()); err != nil {
				return err
			}
		}
		s.recognize(&a, awaited)
		// The node's own messages are remembered too, or a device's change back to the
		// value before them would pass for a repeat.
		repeat, err := remember(data.Keys(), a, epoch)
		switch {
		case err != nil:
			return err
		case a.own:
			t.echoes++
		case repeat:
			t.skipped++
		case a.twin:
			t.twins++
		default:
			if err := s.enqueue(ctx, tx, a, t); err != nil {
				return err
			}
		}
		t.taken++
	}
	return awaited.save(data.Keys())
}

func (s nodeSink[Tx]) enqueue(ctx context.Context, tx Tx, a arrival, t *tally) (err error) {
	in := a.message
	headers, complete := headersOf(in, s.maxSize)
	at, malformed := timeOf(in, headers, s.maxSize)
	if malformed {
		t.mistimed = cmp.Or(t.mistimed, in)
	}
	out := outbox.Message{Subject: subject.Join(s.prefix, topics.ToSubject(in.Topic)), Headers: headers, Data: in.Payload, Time: at}
	var cause error
	if len(in.Payload) < in.Size {
		cause = fmt.Errorf("message %w: its payload has %d bytes, and the size limit is %d, so only the start was kept", store.ErrTooLarge, in.Size, s.maxSize)
		err = intake.Bury(ctx, s.node, tx, intake.Start(out, in.Size), cause)
	} else {
		cause, err = intake.Enqueue(ctx, s.node, tx, &t.copies, out)
	}
	switch {
	case err != nil:
		return err
	case cause != nil:
		t.dead, t.firstDead, t.cause = t.dead+1, cmp.Or(t.firstDead, in), cmp.Or(t.cause, cause)
		if errors.Is(cause, store.ErrTooLarge) {
			t.oversized++
		}
		return nil
	case !complete:
		t.trimmed = append(t.trimmed, in.Topic)
	}
	t.enqueued++
	return nil
}

func (s nodeSink[Tx]) doubt(ctx context.Context) error {
	return s.db.Update(ctx, intx.Keys(s.db, func(keys store.Keys) error {
		_, err := nextEpoch(keys)
		return err
	}))
}

func (s nodeSink[Tx]) filters(ctx context.Context) (filters []string, err error) {
	err = s.db.View(ctx, intx.Keys(s.db, func(keys store.Keys) error {
		value, err := intx.Optional(keys, []byte(filtersKey))
		filters = slices.DeleteFunc(strings.Split(string(value), "\n"), func(f string) bool { return f == "" })
		return err
	}))
	return filters, err
}

func (s nodeSink[Tx]) setFilters(ctx context.Context, filters []string) error {
	return s.db.Update(ctx, intx.Keys(s.db, func(keys store.Keys) error {
		return keys.Put([]byte(filtersKey), []byte(strings.Join(filters, "\n")))
	}))
}
