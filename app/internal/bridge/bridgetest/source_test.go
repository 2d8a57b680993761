package bridgetest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/testkit/testlog"
	"github.com/edgepost/edgepost/outbox"
)

const listPoll = 2 * time.Millisecond

// list is an origin in memory. A log's reader keeps an offset in its positions, and a
// queue's acknowledges to the list.
type list struct {
	queue bool
	fault string

	mu     sync.Mutex
	values []string
	acked  int
	down   bool
}

func (l *list) with(fn func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	fn()
}

func (l *list) origin() Origin {
	return Origin{
		Open: func() (bridge.Source, error) { return l, nil },
		Add:  func(values []string) { l.with(func() { l.values = append(l.values, values...) }) },
		AddBad: func() (place string) {
			l.with(func() { l.values, place = append(l.values, "bad"), fmt.Sprint("item ", len(l.values)) })
			return place
		},
		Interrupt: func() func() {
			l.with(func() { l.down = true })
			return func() { l.with(func() { l.down = false }) }
		},
		Poll: listPoll, RepeatsEvents: l.queue, Secrets: []string{"hunter2"},
	}
}

// Read is sound but for the list's fault.
func (l *list) Read(ctx context.Context, feed bridge.Feed) error {
	positions, err := feed.Positions(ctx)
	if err != nil {
		return err
	}
	next, _ := strconv.Atoi(string(positions["offset"]))
	if l.queue {
		l.with(func() { next = l.acked })
	}
	for backoff.Sleep(ctx, listPoll) {
		var values []string
		var down bool
		l.with(func() { values, down = l.values[next:], l.down })
		switch {
		case down && l.fault == "hides an outage":
			continue
		case down && l.fault == "shows its password":
			return errors.New("no login with hunter2")
		case down:
			return errors.New("the list is down")
		case l.fault == "acknowledges early":
			l.with(func() { l.acked = next + len(values) })
		}
		err := feed.Commit(ctx, l.batch(next, values))
		switch {
		case err != nil && l.fault == "commits again":
			continue
		case err != nil && l.fault != "ignores errors":
			return err
		}
		next += len(values)
		l.with(func() { l.acked = next })
	}
	return nil
}

func (l *list) batch(first int, values []string) bridge.Batch {
	b := bridge.Batch{Place: func(i int) string { return fmt.Sprint("item ", first+i) }}
	offsets := []int{first}
	for i, v := range values {
		r := bridge.Record{Message: outbox.Message{Subject: "list", Data: []byte(v)}}
		if l.queue && l.fault != "has no IDs" {
			r.Message.Event = v
		}
		if v == "bad" {
			r.Fault = errors.New("it is no number")
		}
		if r.Fault == nil || l.fault != "skips bad records" {
			b.Records, offsets = append(b.Records, r), append(offsets, first+i+1)
		}
	}
	if !l.queue {
		b.Positions = func(n int) bridge.Positions { return l.positions(offsets, n) }
	}
	switch l.fault {
	case "reverses a batch":
		slices.Reverse(b.Records)
	case "names no place":
		b.Place = nil
	}
	return b
}

func (l *list) positions(offsets []int, n int) bridge.Positions {
	switch last := len(offsets) - 1; {
	case l.fault == "stores the batch's end":
		n = last
	case l.fault == "stores the batch's start" && n < last:
		n = 0
	}
	positions := bridge.Positions{"offset": []byte(strconv.Itoa(offsets[n]))}
	if l.fault == "stores the time" {
		positions["looked"] = []byte(time.Now().String())
	}
	return positions
}

func TestASoundReaderOfALogPasses(t *testing.T) {
	t.Parallel()
	Source(t, func(*testing.T) Origin { return new(list).origin() })
}

func TestASoundReaderOfAQueuePasses(t *testing.T) {
	t.Parallel()
	Source(t, func(*testing.T) Origin { return (&list{queue: true}).origin() })
}

func TestEachFaultOfASourceIsFound(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		fault     string
		queue     bool
		run       func(*reading)
		complaint string
	}{
		{"reverses a batch", false, takeInOrder, "lost or late"},
		{"stores the batch's end", false, killAfterEachRecord, "lost or late"},
		{"stores the batch's end", false, waitForRoom, "lost or late"},
		{"stores the batch's start", false, killAfterEachRecord, "taken twice"},
		{"acknowledges early", true, killAfterEachRecord, "lost or late"},
		{"has no IDs", true, killAfterEachRecord, "taken twice"},
		{"commits again", false, loseEachAnswer, "taken twice"},
		{"ignores errors", false, loseEachAnswer, "lost or late"},
		{"hides an outage", false, sitOutAnOutage, "names the outage"},
		{"shows its password", false, sitOutAnOutage, "the secret"},
		{"skips bad records", false, passABadRecord, "made 0 dead letters"},
		{"names no place", false, passABadRecord, "want the place"},
		{"stores the time", false, stayIdle, "keeps writing"},
	} {
		t.Run(c.fault, func(t *testing.T) {
			t.Parallel()
			var text testlog.Buffer
			t.Cleanup(func() {
				if text.Count(c.complaint) == 0 {
					t.Errorf("the suite said %q, want %q", text.String(), c.complaint)
				}
			})
			r := newReading(complaints{t, &text}, "bolt", (&list{fault: c.fault, queue: c.queue}).origin())
			if c.fault == "hides an outage" {
				r.patience = 100 * time.Millisecond
			}
			var running sync.WaitGroup
			running.Go(func() { c.run(r) })
			running.Wait()
		})
	}
}
