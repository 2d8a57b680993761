package share

import (
	"time"

	"github.com/edgepost/edgepost/internal/streamctl"
)

const (
	// nobody holds the messages whose subjects name no node.
	nobody = ""
	// An admitted message is stored within one or two periods, or never: the
	// server may drop it as a duplicate. The same goes for unpacking a pack.
	period = time.Second
	// The tally is in doubt if it may be wrong by more than this part of the stream's bytes.
	doubtParts = 32
)

// account is what one node holds.
type account struct {
	stored sizes
	recent recent
	packed int64 // the size of packs that were admitted, and are not unpacked yet
	// packedAt is when packed last changed.
	packedAt time.Time
	urgent   int64     // the bytes that were admitted beyond the share
	logged   time.Time // when the log last said that the node is held
}

// holds counts the waiting packs as two messages, so that their node is not taken for empty.
func (a *account) holds() span {
	return a.stored.total.plus(span{min(a.packed, 2), a.packed})
}

// recent counts the messages that were admitted in this period and the one before.
type recent struct{ now, before int64 }

func (r recent) count() int64 { return r.now + r.before }

// tally is what the stream holds, as far as the hub knows.
type tally struct {
	accounts map[string]*account
	stream   streamctl.Info // as it was at the last survey
	used     int64          // its bytes, with those that were admitted since
	flying   sizes          // admitted, and not yet seen in the stream
	recent   recent
	period   time.Time // when this one began
	guessed  int64     // bytes that were put down to a node with no message to go by
}

func (t *tally) of(node string) *account {
	a := t.accounts[node]
	if a == nil {
		a = &account{}
		t.accounts[node] = a
	}
	return a
}

// add counts a message that is on its way into the stream.
func (t *tally) add(a *account, size int64) {
	a.stored.add(span{1, size})
	t.flying.add(span{1, size})
	t.used += size
	a.recent.now++
	t.recent.now++
}

// observe takes the state of the whole stream.
func (t *tally) observe(stream streamctl.Info, now time.Time) {
	if now.Sub(t.period) >= period {
		t.period, t.recent = now, recent{before: t.recent.now}
		for _, a := range t.accounts {
			a.recent = recent{before: a.recent.now}
		}
	}
	arrived := int64(stream.Last - min(t.stream.Last, stream.Last))
	t.flying.keep(min(t.flying.total.Messages-arrived, t.recent.count()))
	if !stream.Fills {
		stream.Limit = 0
	}
	t.stream, t.used = stream, stream.Bytes+t.flying.total.Bytes
}

// correct takes the number of each node's messages, as of the last observe. It
// reports whether that settles the tally, which messages on their way prevent.
func (t *tally) correct(counts map[string]int64) (settled bool) {
	for node := range counts {
		t.of(node)
	}
	for node, a := range t.accounts {
		count, known := counts[node], a.stored.total
		switch unknown := count - known.Messages; {
		case unknown <= 0:
			a.stored.keep(count + min(a.recent.count(), t.flying.total.Messages))
		case known.Messages > 0:
			a.stored.add(span{unknown, known.part(unknown)})
		default:
			a.stored.add(span{unknown, span{int64(t.stream.Messages), t.stream.Bytes}.part(unknown)})
			t.guessed += a.stored.total.Bytes
		}
		if a.holds().Messages == 0 && a.recent.count() == 0 && time.Since(a.logged) > logPause {
			delete(t.accounts, node)
		}
	}
	return t.flying.total.Messages == 0
}

// scaled returns counts for a stream that has too many subjects to list: those
// of the tally, less an even part of what is gone.
func (t *tally) scaled() map[string]int64 {
	kept := min(float64(t.stream.Messages)/float64(max(t.sum().Messages, 1)), 1)
	counts := make(map[string]int64, len(t.accounts))
	for node, a := range t.accounts {
		counts[node] = int64(kept * float64(a.stored.total.Messages))
	}
	return counts
}

// replace takes what was found by weighing each message.
func (t *tally) replace(weighed map[string]*sizes) {
	for _, a := range t.accounts {
		a.stored = sizes{}
	}
	for node, stored := range weighed {
		t.of(node).stored = *stored
	}
	t.guessed = 0
}

func (t *tally) sum() (all span) {
	for _, a := range t.accounts {
		all = all.plus(a.stored.total)
	}
	return all
}

// inDoubt reports whether a tally that was just corrected may be far off.
func (t *tally) inDoubt() bool {
	sum := t.sum().Bytes
	return t.guessed+max(sum-t.used, t.stream.Bytes-sum, 0) > t.stream.Bytes/doubtParts+t.flying.total.Bytes
}
