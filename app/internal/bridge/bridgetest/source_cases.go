package bridgetest

import (
	"errors"
	"strings"
	"time"

	"github.com/edgepost/edgepost/outbox"
)

// burst is how many records are added for each fault.
const burst = 3

var errLostAnswer = errors.New("the commit's answer was lost")

func takeInOrder(r *reading) {
	r.add(40)
	r.start()
	r.add(1)
	r.add(7)
	r.expectAll()
	if s := r.status(); s.Taken != uint64(len(r.added)) || s.Dead != 0 || s.Stalled != "" {
		r.t.Fatalf("after %d good records the status is %+v", len(r.added), s)
	}
}

// The node dies before a batch, after each part of it, and before the source hears
// that all of it is stored.
func killAfterEachRecord(r *reading) {
	for stored := 0; stored <= burst; stored++ {
		r.add(burst)
		r.breakAfter(stored, true)
		r.start()
		r.awaitBreak()
		r.stop()
		r.start()
		r.expectAll()
		r.stop()
	}
}

func loseEachAnswer(r *reading) {
	for stored := 0; stored <= burst; stored++ {
		r.add(burst)
		r.breakAfter(stored, false)
		r.start()
		r.awaitBreak()
		r.expectAll()
		r.stop()
	}
}

// The first outage is there from the start, with records waiting, and the second comes later.
func sitOutAnOutage(r *reading) {
	r.add(burst)
	mend := r.origin.Interrupt()
	r.start()
	for outage := range 2 {
		if outage > 0 {
			mend = r.origin.Interrupt()
		}
		r.until("the status names the outage", func() bool { return r.status().Stalled != "" })
		mend()
		r.expectAll()
		r.until("the stall is over", func() bool { return r.status().Stalled == "" })
	}
	if s := r.status(); s.Dead != 0 {
		r.t.Fatalf("an outage made a dead letter: %s", s.LastDead)
	}
}

// The node is killed right after the bad record, which must not come again.
func passABadRecord(r *reading) {
	r.add(2)
	place := r.origin.AddBad()
	r.add(2)
	r.breakAfter(3, true)
	r.start()
	r.awaitBreak()
	r.stop()
	r.start()
	r.expectAll()
	dead, s := r.list(outbox.Dead), r.status()
	switch {
	case len(dead) == 0, len(dead) > 1 && !r.origin.RepeatsEvents:
		r.t.Fatalf("one bad record made %d dead letters", len(dead))
	case !strings.Contains(dead[0].Error, place) || !strings.Contains(s.LastDead, place):
		r.t.Fatalf("the dead letter says %q and the status %q, want the place %q", dead[0].Error, s.LastDead, place)
	}
}

func waitForRoom(r *reading) {
	r.quota = 4 * SourceMaxMessage
	r.add(300)
	r.start()
	r.until("the status says that the outbox is full", func() bool { return strings.Contains(r.status().Stalled, "is full") })
	r.expectNoWrites("waits for room")
	before := r.status().Taken
	r.drain()
	r.until("the source uses the room", func() bool { return r.status().Taken > before })
	r.stop() // The source has read further than it has stored.
	r.quota = 0
	r.start()
	r.expectAll()
	if s := r.status(); s.Dead != 0 {
		r.t.Fatalf("a full outbox made a dead letter: %s", s.LastDead)
	}
}

func stayIdle(r *reading) {
	r.start()
	r.expectAll()
	r.expectNoWrites("is idle")
}

// expectNoWrites lets the source finish what it had begun, and then wants a quiet spell.
func (r *reading) expectNoWrites(state string) {
	r.t.Helper()
	for range 3 {
		before := r.db.Commits()
		time.Sleep(2*r.origin.Poll + 50*time.Millisecond)
		if r.db.Commits() == before {
			return
		}
	}
	r.t.Fatalf("the source keeps writing while it %s", state)
}
