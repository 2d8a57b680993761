package rabbitmq

import (
	"cmp"
	"errors"
	"slices"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/inbox"
)

// An outBatch holds the messages of one call of Deliver, and what has become of each.
type outBatch struct {
	messages []inbox.Message
	// keys are the messages' order keys. Those in refused have had a message refused.
	keys    []string
	refused map[string]bool
	// open has the indexes of the messages that may yet be sent, in order.
	open     []int
	outcomes inbox.Outcomes
}

func newOutBatch(messages []inbox.Message, order bridge.Order) *outBatch {
	n := len(messages)
	b := &outBatch{messages: messages, keys: make([]string, n), refused: map[string]bool{}, open: make([]int, n), outcomes: make(inbox.Outcomes, n)}
	for i := range messages {
		b.keys[i], b.open[i], b.outcomes[i] = order.Key(&messages[i]), i, inbox.ErrNotTried
	}
	return b
}

// acceptLate counts as done the messages that have their ID in confirmed, and takes them out of it.
func (b *outBatch) acceptLate(confirmed map[uint64]string) {
	for i := range b.messages {
		if id, ok := confirmed[b.messages[i].Seq]; ok && id == b.messages[i].IdempotencyKey {
			b.outcomes[i] = nil
			delete(confirmed, b.messages[i].Seq)
		}
	}
}

// hasWork reports whether any message is left to send.
func (b *outBatch) hasWork() bool {
	b.open = slices.DeleteFunc(b.open, func(i int) bool { return tried(b.outcomes[i]) || b.refused[b.keys[i]] })
	return len(b.open) > 0
}

func (b *outBatch) hasOutcome() bool { return slices.ContainsFunc(b.outcomes, tried) }

func tried(outcome error) bool { return !errors.Is(outcome, inbox.ErrNotTried) }

// nextRound returns the open messages that may go together. Behind one that must wait
// stay all of its sender's, so that they reach the broker in order whatever their keys.
// A message that convert refuses is refused for good.
func (b *outBatch) nextRound(p *pace, convert func(*inbox.Message) (*outgoing, error)) (round []*outgoing) {
	busyKeys, waitingSenders := map[string]bool{}, map[string]bool{}
	for _, i := range b.open {
		m, key := &b.messages[i], b.keys[i]
		if b.refused[key] {
			continue
		}
		alone, busy := p.mayBeTooLarge(m.Data), busyKeys[key]
		busyKeys[key] = key != ""
		if busy || waitingSenders[m.Sender] || alone && len(round) > 0 {
			waitingSenders[m.Sender] = true
			continue
		}
		out, err := convert(m)
		if err != nil {
			b.refuse(i, err)
			continue
		}
		out.index = i
		round = append(round, out)
		if p.routed.inDoubt(out) {
			waitingSenders[m.Sender] = true
		}
		if alone || len(round) == p.size() {
			break
		}
	}
	return round
}

func (b *outBatch) refuse(i int, err error) {
	b.outcomes[i] = inbox.Permanent(err)
	b.refused[b.keys[i]] = b.keys[i] != ""
}

// settle takes the verdicts on a round, and returns the first that is an outage. A
// refusal closes the channel and names no message, so it counts only against one that went alone.
func (b *outBatch) settle(r *round) (outage error) {
	for i, verdict := range r.verdicts {
		switch index := r.messages[i].index; {
		case verdict == nil:
			b.outcomes[index] = nil
		case !isRefusal(verdict):
			outage = cmp.Or(outage, verdict)
		case len(r.messages) == 1:
			b.refuse(index, verdict)
		}
	}
	return outage
}

// interrupt ends the batch with an outage.
func (b *outBatch) interrupt(outage error) {
	if b.hasWork() {
		b.outcomes[b.open[0]] = inbox.Unavailable(outage)
	}
}

// result is nil if all are done.
func (b *outBatch) result() error {
	if cmp.Or(b.outcomes...) == nil {
		return nil
	}
	return b.outcomes
}
