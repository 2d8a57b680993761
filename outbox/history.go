package outbox

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/edgepost/edgepost/internal/intx"
)

// diskFullTime is how long no history is kept after some was pruned to make
// room on a full disk.
const diskFullTime = 10 * time.Minute

// history decides how long confirmed messages stay, and removes them. Its
// methods need a transaction that has read all lanes.
type history struct {
	offUntil atomic.Int64 // no history is kept before this running time
}

// diskFull turns history off, and reports whether it was on. diskFullTime
// starts only when tidy prunes.
func (h *history) diskFull(now time.Duration) bool {
	return time.Duration(h.offUntil.Swap(int64(never))) <= now
}

func (h *history) off(now time.Duration) bool { return now < time.Duration(h.offUntil.Load()) }

// tidy does one step of confirming and pruning in each lane.
func (h *history) tidy(t *txn, all []*laneTxn) error {
	for _, lt := range all {
		if err := confirm(t, lt); err != nil {
			return err
		}
		var through uint64
		for _, a := range lt.state.ages {
			if ageLimit(t, a) <= t.now {
				through = a.seq
			}
		}
		if through > 0 {
			if err := h.prune(t, lt, through, 0); err != nil {
				return err
			}
		}
	}
	if over, lt := h.excess(t, all), largestHistory(all); over > 0 && lt != nil {
		h.offUntil.CompareAndSwap(int64(never), int64(t.now+diskFullTime))
		return h.prune(t, lt, 0, over)
	}
	return nil
}

// due returns the running time at which tidy next needs a commit of its own. Old
// history can wait for a checkpoint that is coming, which tidies too.
func (h *history) due(t *txn, all []*laneTxn) time.Duration {
	if h.excess(t, all) > 0 {
		return 0
	}
	due := never
	for _, lt := range all {
		if lt.state.confirmed < lt.state.confirmable {
			return 0
		}
		if len(lt.state.ages) > 0 && lt.acked() == lt.state.sent {
			due = min(due, ageLimit(t, lt.state.ages[0]))
		}
	}
	return due
}

// excess returns by how many bytes history is over its limit.
func (h *history) excess(t *txn, all []*laneTxn) (over int64) {
	if !h.off(t.now) {
		over = -t.cfg.HistorySize
	}
	for _, lt := range all {
		over += lt.state.historyBytes
	}
	return over
}

// giveUp prunes the given lanes until over is not positive or they have no history.
func (h *history) giveUp(t *txn, lanes []*laneTxn, over func() int64) error {
	for over() > 0 && largestHistory(lanes) != nil {
		lt := largestHistory(lanes)
		if err := confirm(t, lt); err != nil {
			return err
		}
		if err := h.prune(t, lt, 0, over()); err != nil {
			return err
		}
	}
	return nil
}

// prune removes one step's worth of the oldest history: all up to the
// sequence through, and beyond that until size bytes are freed.
func (h *history) prune(t *txn, lt *laneTxn, through uint64, size int64) error {
	s := &lt.state
	end := s.confirmed
	var step step
	if h.off(t.now) {
		// Deleting needs disk space too, and the store's reserve is small.
		step.bytes = stepBytes - 256<<10
	}
	for e, err := range lt.log.Scan(s.removed + 1) {
		if err != nil {
			return err
		}
		if e.Seq > end || e.Seq > through && size <= 0 || !step.take(e.Value) {
			end = min(end, e.Seq-1)
			break
		}
		size -= cost(e.Value)
		s.bytes -= cost(e.Value)
		s.historyBytes -= cost(e.Value)
		if !isStub(e.Value) {
			s.history = less(s.history, 1)
			s.removedID = peek(e.Value).id
		}
	}
	if end == s.removed {
		return nil
	}
	if err := lt.log.Delete(s.removed+1, end); err != nil {
		return err
	}
	s.removed = end
	s.ages = slices.DeleteFunc(s.ages, func(a age) bool { return a.seq <= end })
	// Damage can put the counts off, so they are reset when nothing is left.
	if end == s.confirmed {
		s.history, s.historyBytes = 0, 0
	}
	if end == s.last {
		s.bytes = 0
	}
	return pruneSeries(t, lt)
}

// pruneSeries forgets the lane's series of which no message is left.
func pruneSeries(t *txn, lt *laneTxn) error {
	list, err := lt.series()
	if err != nil || len(list) < 2 {
		return err
	}
	// A copy can still become a dead letter, even after a loss out of history.
	for _, number := range []uint16{retryLog, replayLog} {
		if copies := &t.openedLane(number).state; copies.removed < copies.last {
			return nil
		}
	}
	for i, s := range list[:min(len(list)-1, stepRecords)] {
		number, end := lt.lane.number, list[i+1].first
		if end > lt.state.removed+1 {
			break
		}
		_, hasDead, err := intx.First(t.keys.Scan(seqKey(deadKeys, number, s.first), seqKey(deadKeys, number, end)))
		if err == nil && !hasDead {
			err = t.keys.Delete(seqKey(seriesKeys, number, s.first))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// confirm moves one step's worth of confirmable messages into history.
func confirm(t *txn, lt *laneTxn) error {
	s := &lt.state
	if s.confirmed >= s.confirmable {
		return nil
	}
	through := s.confirmable
	var step step
	for e, err := range lt.log.Scan(s.confirmed + 1) {
		if err != nil {
			return err
		}
		if e.Seq > through || !step.take(e.Value) {
			through = min(through, e.Seq-1)
			break
		}
		s.historyBytes += cost(e.Value)
		if !isStub(e.Value) {
			s.history++
			s.unconfirmed = less(s.unconfirmed, 1)
		}
	}
	s.confirmed = through
	if through == s.sent {
		s.unconfirmed = 0
	}

	// History expires in some 24 groups, which keeps the list of ages short and
	// the commits few.
	keep := t.cfg.HistoryAge
	until := t.now + min(keep, never/4)
	if n := len(s.ages) - 1; n >= 0 && s.ages[n].until >= until {
		s.ages[n].seq = through
	} else {
		s.ages = append(s.ages, age{through, until + keep/24})
	}
	return nil
}

// ageLimit returns when a group of history expires. That is at once if the
// group was stored under a much longer HistoryAge than today's.
func ageLimit(t *txn, a age) time.Duration {
	if (a.until-t.now)/2 > t.cfg.HistoryAge {
		return t.now
	}
	return a.until
}

// largestHistory returns the lane with the most history, or nil if none has any.
func largestHistory(lanes []*laneTxn) (largest *laneTxn) {
	for _, lt := range lanes {
		if s := &lt.state; s.removed < s.confirmable && (largest == nil || s.historyBytes > largest.state.historyBytes) {
			largest = lt
		}
	}
	return largest
}
