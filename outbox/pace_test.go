package outbox

import (
	"fmt"
	"testing"
	"time"

	"github.com/edgepost/edgepost/internal/clock"
	"github.com/edgepost/edgepost/transport"
)

func TestBatchesShrinkAfterWastedWorkAndGrowWhenAFullOneIsSaved(t *testing.T) {
	p := newPacer(&Config{}, 0)
	p.abandoned(4000)
	for _, c := range []struct{ room, used int64 }{{1001, 500}, {1001, 1001}, {2002, 0}} {
		if room := p.room(0); room != c.room {
			t.Fatalf("the room is %d, want %d", room, c.room)
		}
		p.sent(c.room, c.used, time.Millisecond)
		p.saved(c.used, 0)
	}
}

func TestABatchThatOvershootsTheRateIsPaidOffFirst(t *testing.T) {
	p := newPacer(&Config{Rate: 1000}, 0)
	p.sent(p.room(0), 3000, 0)
	for at, want := range []int64{-2000, -1000, 0, 1000, 1000} {
		if room := p.room(time.Duration(at) * time.Second); room != want {
			t.Errorf("after %d seconds the room is %d, want %d", at, room, want)
		}
	}
}

func TestTheRateCountsWhatTheLinkCarriedIfThatIsLess(t *testing.T) {
	for carried, want := range map[int64]int64{0: 0, 200: 800, 875: 125, 900: 0, 1000: 0, 5000: 0} {
		p := newPacer(&Config{Rate: 1000}, 0)
		p.sent(p.room(0), 1000, 0)
		p.carried(carried, 1000)
		if room, later := p.room(0), p.room(time.Second/4); room != want || later < 250 {
			t.Errorf("after the link carried %d bytes, the room is %d and then %d, want %d", carried, room, later, want)
		}
	}
}

func TestAPauseForTheRateBringsAFlushNoCheckpoint(t *testing.T) {
	for rate, paused := range map[int64]bool{1: true, 1 << 20: false} {
		t.Run(fmt.Sprint(rate), func(t *testing.T) {
			r := offline(t, Config{Rate: rate})
			r.link = &countingLink{}
			relay, _ := r.byHand()
			r.control.flushes.Add(1)
			r.put(numbered(0, 3, 4)...)
			r.sendBatch(relay)
			if due := relay.checkpointDue(true); (due > 0) != paused {
				t.Errorf("the checkpoint is due at %v", due)
			}
		})
	}
}

func TestLingerCountsFromTheOldestPendingMessage(t *testing.T) {
	r := offline(t, Config{Linger: time.Hour})
	var l linger
	ws := windows{{lane: r.storage.lanes[defaultLog]}}
	for i, want := range []bool{false, false, false, true} { // The first check finds nothing pending.
		r.must(l.check(t.Context(), r.storage, ws))
		if l.open != want {
			t.Fatalf("check %d gave %+v", i, l)
		}
		r.age(40 * time.Minute)
		r.put(msg("reading"))
	}
}

// countingLink is a link that only has a byte count.
type countingLink struct {
	transport.Link
	bytes uint64
}

func (l *countingLink) State() transport.State { return transport.State{Bytes: l.bytes} }

func TestABudgetIsRenewedOnlyByALaterDate(t *testing.T) {
	link := &countingLink{}
	var date time.Time
	clocks := &clocks{running: clock.Resume(0), read: func() clock.Stamp { return clock.Stamp{Date: date.UnixMilli()} }}
	b := budget{cfg: &Config{Budget: 1000, BudgetPeriod: Month}, clock: clocks, link: link}
	for _, c := range []struct {
		year int
		left int64
	}{{2027, 900}, {1970, 800}, {2027, 700}, {2028, 1000}, {2028, 900}} {
		date = time.Date(c.year, 3, 1, 0, 0, 0, 0, time.UTC)
		link.bytes += 100
		if left := b.left(); left != c.left {
			t.Errorf("in %d, %d bytes are left, want %d", c.year, left, c.left)
		}
	}
}
