package inbox

import (
	"time"

	"github.com/edgepost/edgepost/store"
)

// candidate returns the next message that waits for nothing, or nil. Those that
// were only interrupted come first, since a later one of their lane must not pass
// them. The line comes last, since all other messages arrived before it.
func (l *messageLog) candidate(now time.Duration, broker *brokerClock) *item {
	e, isDue := l.firstDue(now)
	if atOnce := isDue && l.ends(e) == 0; atOnce {
		return l.at(due, e)
	}
	if l.counts.in[untimed] > 0 && broker.known() {
		if e, ok := l.first(untimed, ""); ok {
			return l.at(untimed, e)
		}
	}
	if it := l.nextByTurn(); it != nil || l.spent() {
		return it
	}
	// Where senders share a route, the line goes first in every other round, or one
	// sender's retries and long queues would stop it.
	if lineFirst := l.accounts.counts.bySender && l.turns.counts.round()%2 == 0; isDue && !lineFirst {
		return l.at(due, e)
	}
	if it := l.nextInLine(); it != nil || !isDue {
		return it
	}
	return l.at(due, e)
}

// firstDue returns the entry of the first message whose backoff is over.
func (l *messageLog) firstDue(now time.Duration) (e store.Entry, ok bool) {
	if l.counts.in[due] == 0 || l.nextDue > now {
		return e, false
	}
	e, ok = l.first(due, "")
	l.nextDue = forever
	if ok {
		l.nextDue = l.ends(e)
	}
	return e, l.nextDue <= now
}

// nextByTurn returns the fresh message whose turn it is, or nil. It deletes the
// turns of messages that have run in the line.
func (l *messageLog) nextByTurn() *item {
	for ; !l.spent(); l.steps++ {
		key, streamSeq := l.turns.first()
		if key == nil {
			break
		}
		it, unreadable := l.read(fromEnd(key, 0))
		if it != nil && !unreadable && it.phase == fresh && it.streamSeq == streamSeq && it.msg.Seq >= l.counts.cursor {
			it.turn = key
			return it
		}
		l.keys.delete(key)
	}
	return nil
}

// nextInLine returns the first fresh message, or nil. It moves the cursor over
// those that have run by turn.
func (l *messageLog) nextInLine() *item {
	for ; l.counts.cursor < l.counts.end && !l.spent(); l.steps++ {
		it := l.fetch(fresh, l.counts.cursor, store.Entry{})
		if !it.damaged || !l.keys.has(l.leftLineKey(it.msg.Seq)) {
			return it
		}
		l.keys.delete(l.leftLineKey(it.msg.Seq))
		l.counts.cursor++
	}
	return nil
}

// leftLineKey names the record that tells a message that has run by turn from one that is lost.
func (l *messageLog) leftLineKey(seq uint64) []byte { return l.keys.key(tagLeftLine, "", seq) }

// leftLine returns the Seqs that have such a record, in order.
func (l *messageLog) leftLine() (seqs []uint64) {
	l.keys.each(tagLeftLine, func(e store.Entry) { seqs = append(seqs, fromEnd(e.Key, 0)) })
	return seqs
}
