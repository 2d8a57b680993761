package sim

import (
	"math/rand/v2"
	"time"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/outbox"
)

// fault is something that can go wrong within a call.
type fault string

const (
	failedAccess   fault = "a read or write of the store fails"
	failedCommit   fault = "a commit fails"
	doubtfulCommit fault = "a commit ends in doubt"
	fullDisk       fault = "the disk is full"
	brokenSession  fault = "the session breaks"
	lostAnswer     fault = "the broker's answer is lost"
	cutFrame       fault = "the link is cut within a compressed frame"
	damagedFrame   fault = "a compressed frame is damaged"
	failedHandler  fault = "the handler fails"
	lostSignal     fault = "a signal is lost"
	slowSignal     fault = "a signal holds up those behind it"
	lateSignal     fault = "a signal is overtaken"
	repeatedSignal fault = "a signal comes twice"
)

var faults = []fault{failedAccess, failedCommit, doubtfulCommit, fullDisk, brokenSession, lostAnswer, cutFrame, damagedFrame, failedHandler}

// leastQuota is an inbox's quota that a dozen messages fill.
const leastQuota = 5000

// plan is what a seed decides before a run. Each run leaves out many kinds of
// trouble, so that the rest reach states which a little of all would hide.
type plan struct {
	senders, streams int
	events           int
	// pace is the most calls that go on between two events.
	pace int
	// odds has a fault strike once in so many chances, or never if absent.
	odds map[fault]int
	// weights go with the list of events.
	weights []int

	outbox      outbox.Config
	brokerSyncs bool
	// adjacent has nodes connect to the broker itself, and not to a leaf node.
	// findsOwn lets them find their own last message among those of others.
	adjacent, findsOwn bool
	compressed         bool
	route              inbox.Route
	inboxQuota         int64
	// shared has receivers tell senders by the subject, as a hub does, and so hold
	// back those that flood or are stuck.
	shared bool
	// batches has receivers use HandleBatch.
	batches bool

	lanes                 []string
	keys, ttl, keepLatest bool
}

func oneOf[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func newPlan(r *rand.Rand) plan {
	half := func() bool { return r.IntN(2) == 0 }
	p := plan{
		senders: oneOf(r, 1, 1, 2), streams: oneOf(r, 1, 1, 2),
		events: oneOf(r, 15, 30, 60), pace: oneOf(r, 8, 25, 80),
		outbox: outbox.Config{
			Quota:       oneOf[int64](r, 0, 0, 2000, 6000),
			SyncWait:    oneOf(r, 3*time.Minute, 3*time.Minute, 10*time.Second, -1),
			HistoryAge:  oneOf(r, 3*time.Hour, 3*time.Hour, time.Minute, -1),
			HistorySize: oneOf[int64](r, 0, 0, 1000),
			Rate:        oneOf[int64](r, 0, 0, 0, 200, 5000),
			Linger:      oneOf(r, 0, 0, 0, 20*time.Second),
			Lanes:       []outbox.Lane{{Name: "bulk", DropOldest: half(), Quota: oneOf[int64](r, 0, 1200), WaitOnRejected: half()}},
		},
		brokerSyncs: r.IntN(6) == 0,
		adjacent:    r.IntN(3) > 0, findsOwn: r.IntN(3) > 0, compressed: half(),
		route:      inbox.Route{Name: "all", Ordered: half(), MaxAttempts: oneOf(r, 2, 20), MaxBacklog: oneOf(r, 0, 3), MaxBackoff: time.Minute},
		inboxQuota: oneOf[int64](r, 0, 0, 40_000),
		lanes:      oneOf(r, []string{"default"}, []string{"bulk"}, []string{"default", "default", "bulk", "urgent"}),
		keys:       r.IntN(4) > 0, ttl: half(), keepLatest: half(),
	}
	if p.shared = r.IntN(3) == 0; p.shared {
		p.senders, p.route.Ordered = oneOf(r, 2, 3), false
		p.route.MaxBacklog = oneOf(r, 2, 4, 12)
		if !p.ttl && r.IntN(4) > 0 { // Expired dead letters would be evicted, and the verdict counts on them.
			p.route.MaxBacklog, p.inboxQuota = 0, leastQuota
		}
	}
	p.chooseTrouble(r, faults, events)
	p.batches = r.IntN(4) == 0
	return p
}

// chooseTrouble leaves out about half of the faults and of the events.
func (p *plan) chooseTrouble(r *rand.Rand, faults []fault, events []event) {
	p.odds = map[fault]int{}
	for _, f := range faults {
		if r.IntN(2) == 0 {
			p.odds[f] = oneOf(r, 10, 40, 150)
		}
	}
	for _, e := range events {
		if e.always || r.IntN(2) == 0 {
			p.weights = append(p.weights, e.weight*oneOf(r, 1, 1, 1, 4))
		} else {
			p.weights = append(p.weights, 0)
		}
	}
}

// syncWait is how long the broker leaves a message unsynced.
func (p *plan) syncWait() time.Duration {
	if p.brokerSyncs {
		return 0
	}
	return max(0, p.outbox.SyncWait)
}

// jitter stands in for that of backoffs. It draws on the bubble's clock alone,
// so it does not matter which goroutine asks first, or what runs in another
// bubble.
func jitter(limit time.Duration) time.Duration {
	r := rand.New(rand.NewPCG(uint64(time.Now().UnixNano()), uint64(limit)))
	return time.Duration(r.Int64N(int64(limit)))
}
