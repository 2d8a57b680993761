package mqtt

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/edgepost/edgepost/app/internal/mqtt/broker"
	"github.com/edgepost/edgepost/app/internal/mqtt/echo"
	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/store"
)

// In MQTT 3.1.1 a message of the node's own has no mark. So the store lists each
// before it is published, and the first equal message that comes in is struck off and
// not enqueued. If that was a device's, ours comes in for it, and nothing is lost.
const (
	awaitedKey = keyPrefix + "o"
	// maxAwaited is half of Mosquitto's usual queue, so that a route cannot fill that.
	maxAwaited = usualQueue / 2
	// roomWait is how long a route waits for room before that counts as an outage.
	roomWait = 3 * time.Second
	// A message that never comes back would hide a device's equal one, so it is
	// forgotten at the second sweep. Only time in which it could have come counts.
	sweepTicks = int(time.Minute / longestWait)
)

// Await is an [echo.Announce]. Once it has returned nil, the copies will not be taken in.
func (b *Bridge) Await(ctx context.Context, at broker.Broker, copies []echo.Copy) error {
	copies = slices.DeleteFunc(slices.Clone(copies), func(c echo.Copy) bool {
		return !slices.ContainsFunc(b.filters, func(filter string) bool { return covers(unshared(filter), c.Topic) })
	})
	if len(copies) == 0 || !b.broker.Same(at) {
		return nil
	}
	for start, tries := time.Now(), 1; ; tries++ {
		stored, err := b.sink.await(ctx, copies)
		if err != nil {
			return fmt.Errorf("record the messages for MQTT in to leave out: %w", err)
		}
		if stored {
			return nil
		}
		if time.Since(start) > roomWait || !backoff.Sleep(ctx, backoff.Delay(tries, 5*time.Millisecond, 200*time.Millisecond)) {
			return fmt.Errorf("MQTT in has yet to read back about %d messages that the node has published in MQTT 3.1.1, and could not tell more from a device's", maxAwaited)
		}
	}
}

type awaitedEntry struct {
	Digest, Attempt uint64
	Retain          bool
	// Missed says that the broker had no session to queue the message for, so that only
	// its retained copy can come.
	Missed bool
	Swept  bool
}

// An awaitedList is the node's messages that have yet to come back, oldest first.
type awaitedList struct {
	entries []awaitedEntry
	changed bool
}

func loadAwaited(keys store.Keys) (*awaitedList, error) {
	stored, err := intx.Optional(keys, []byte(awaitedKey))
	if err != nil {
		return nil, err
	}
	list := &awaitedList{entries: make([]awaitedEntry, len(stored)/binary.Size(awaitedEntry{}))}
	_, err = binary.Decode(stored, binary.BigEndian, list.entries)
	return list, err
}

func (l *awaitedList) save(keys store.Keys) error {
	switch {
	case !l.changed:
		return nil
	case len(l.entries) == 0:
		return keys.Delete([]byte(awaitedKey))
	}
	value, err := binary.Append(nil, binary.BigEndian, l.entries)
	if err != nil {
		return err
	}
	return keys.Put([]byte(awaitedKey), value)
}

// strike removes and returns the oldest entry that matches.
func (l *awaitedList) strike(matches func(awaitedEntry) bool) (e awaitedEntry, found bool) {
	i := slices.IndexFunc(l.entries, matches)
	if i < 0 {
		return e, false
	}
	e = l.entries[i]
	l.entries, l.changed = slices.Delete(l.entries, i, i+1), true
	return e, true
}

// expected counts the messages that the broker is to send for the session.
func (l *awaitedList) expected() (n int) {
	for _, e := range l.entries {
		if !e.Missed {
			n++
		}
	}
	return n
}

// recognize notes in a whether it has gone out from this node. A retained copy with no
// mark that has come live before needs no entry: it is a repeat like any other.
func (s nodeSink[Tx]) recognize(a *arrival, awaited *awaitedList) {
	switch m := a.message; {
	case len(m.Properties) > 0:
		a.own = echo.Passed(m, s.name)
	case len(awaited.entries) > 0 && !a.twin:
		sum := echo.Received(m)
		e, found := awaited.strike(func(e awaitedEntry) bool { return e.Digest == sum && e.Missed == m.Retained })
		a.own, a.kept = found, e.Retain
	}
}

func (s nodeSink[Tx]) await(ctx context.Context, copies []echo.Copy) (stored bool, err error) {
	err = s.db.Update(ctx, intx.Keys(s.db, func(keys store.Keys) error {
		list, err := loadAwaited(keys)
		if err != nil {
			return err
		}
		stored = list.expected() < maxAwaited
		if !stored {
			return nil
		}
		for _, c := range copies {
			// A send that an outage has cut short may never have reached the broker. To await
			// it twice could cost a device's message, and to await it once only lets ours in.
			attempt := digest([]byte(c.Attempt))
			list.strike(func(e awaitedEntry) bool { return e.Attempt == attempt })
			list.entries, list.changed = append(list.entries, awaitedEntry{Digest: c.Digest, Attempt: attempt, Retain: c.Retain}), true
		}
		return list.save(keys)
	}))
	return stored, err
}

func (s nodeSink[Tx]) sweep(ctx context.Context) error {
	return s.revise(ctx, func(e *awaitedEntry) (keep bool) {
		keep, e.Swept = !e.Swept, true
		return keep
	})
}

func (s nodeSink[Tx]) miss(ctx context.Context) error {
	return s.revise(ctx, func(e *awaitedEntry) (keep bool) {
		keep, e.Missed = e.Retain && !e.Missed, true
		return keep
	})
}

// revise changes or drops each awaited message. It writes nothing if there is none.
func (s nodeSink[Tx]) revise(ctx context.Context, change func(*awaitedEntry) (keep bool)) error {
	var list *awaitedList
	load := func(keys store.Keys) (err error) {
		list, err = loadAwaited(keys)
		return err
	}
	if err := s.db.View(ctx, intx.Keys(s.db, load)); err != nil || len(list.entries) == 0 {
		return err
	}
	return s.db.Update(ctx, intx.Keys(s.db, func(keys store.Keys) error {
		if err := load(keys); err != nil {
			return err
		}
		revised := awaitedList{changed: true}
		for _, e := range list.entries {
			keep := change(&e)
			if keep {
				revised.entries = append(revised.entries, e)
			}
		}
		return revised.save(keys)
	}))
}

// tick sweeps when that is due. If it fails, the next sweep does the work.
func (c *connection) tick(ctx context.Context) {
	c.session.ticks++
	if c.session.ticks%sweepTicks == 0 {
		_ = c.session.sink.sweep(ctx)
	}
}
