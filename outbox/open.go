package outbox

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/edgepost/edgepost/internal/clock"
	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/store"
)

// open finds the lanes and resumes the clock. It writes only for a lane that
// is new or whose state was damaged, so a node starts on a full disk too.
func (c *core) open(ctx context.Context) error {
	var stateless []*lane
	err := c.view(ctx, func(l *ledger) (err error) {
		stateless, err = l.findLanes()
		return err
	})
	if err != nil {
		return err
	}
	if len(stateless) > 0 {
		err := c.update(ctx, func(l *ledger) error {
			for _, ln := range stateless {
				if err := l.rebuild(ln); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return c.view(ctx, func(l *ledger) error {
		books, err := l.allBooks()
		if err != nil {
			return err
		}
		var latest time.Duration
		for _, b := range books {
			b.lane.series, b.lane.first = ids.NewSeries(), b.last+1
			b.lane.tail.Store(b.last)
			b.lane.spent.Store(b.last)
			latest = max(latest, b.clock)
		}
		if err := l.loadMeter(); err != nil {
			return err
		}
		c.clock = clock.Resume(max(latest, c.meter.since))
		return nil
	})
}

// findLanes sets core.lanes, and returns those that have no usable state. A
// stored lane that is no longer configured takes nothing new, but drains.
func (l *ledger) findLanes() (stateless []*lane, err error) {
	names := map[uint16]string{defaultLog: DefaultLane, urgentLog: UrgentLane, retryLog: retryLane, replayLog: replayLane}
	usable := map[uint16]bool{}
	prefix := kindKey(laneKeys)
	for e, err := range under(l.keys, prefix) {
		if err != nil {
			return nil, err
		}
		if rest := e.Key[len(prefix):]; len(rest) > 1 && rest[0] < layout.MaxLanes && !usable[uint16(rest[0])] {
			_, err := decodeLaneState(e.Value)
			names[uint16(rest[0])], usable[uint16(rest[0])] = string(rest[1:]), err == nil && !e.Damaged
		}
	}

	var free []uint16
	for number := range uint16(layout.MaxLanes) {
		if names[number] != "" {
			continue
		}
		switch last, err := l.data.Log(number).Last(); {
		case err != nil:
			return nil, err
		case last > 0:
			names[number] = fmt.Sprintf("_salvaged-%d", number)
		default:
			free = append(free, number)
		}
	}
	for _, given := range l.cfg.Lanes {
		if slices.Contains(slices.Collect(maps.Values(names)), given.Name) {
			continue
		}
		if len(free) == 0 {
			return nil, fmt.Errorf("%w lane %q: a store holds at most %d lanes, past ones included", store.ErrInvalid, given.Name, retryLog)
		}
		names[free[0]], free = given.Name, free[1:]
	}

	for _, number := range slices.Sorted(maps.Keys(names)) {
		settings, given := l.cfg.lane(names[number])
		ln := &lane{Lane: settings, number: number, offered: given || number <= urgentLog}
		l.lanes = append(l.lanes, ln)
		if !usable[number] {
			stateless = append(stateless, ln)
		}
	}
	return stateless, nil
}

// rebuild makes a lane's state from what the store holds of it, which for a
// new lane is nothing. Every message that is found counts as pending: sending
// one twice is harmless.
func (l *ledger) rebuild(ln *lane) error {
	b := &book{lane: ln, log: l.data.Log(ln.number), keys: l.keys}
	l.books = append(l.books, b)
	list, err := readSeries(l.keys, ln.number)
	if err != nil {
		return err
	}
	if len(list) > 0 {
		b.last = list[len(list)-1].first
	}
	for e, err := range under(l.keys, laneKey(deadKeys, ln.number)) {
		if err != nil {
			return err
		}
		b.dead++
		b.deadBytes += deadCost(e.Value)
		b.last = max(b.last, seqOf(e.Key))
	}
	for e, err := range b.log.Scan(1) {
		if err != nil {
			return err
		}
		b.last = e.Seq - 1
		break
	}
	b.removed, b.confirmed, b.confirmable, b.sent = b.last, b.last, b.last, b.last
	if err := b.catchUp(); err != nil {
		return err
	}
	if b.claimed = b.last; b.last > 0 {
		l.log.Warn("a lane's state was damaged, so all that it holds is sent again", "lane", ln.Name, "messages", b.pending)
	}
	return nil
}
