package inbox

import (
	"cmp"
	"encoding/binary"
)

// Fresh messages run in the order of the log, which costs no index. That order is
// the line. One that is urgent, or that would stand behind another sender's long
// backlog, also gets a turn: a round in which it runs ahead of the line. A round
// lasts until one message has run that had no turn, and a sender has one turn in
// each. So a flood pays nothing for fairness.
//
// A message keeps its place in the line, and runs at whichever comes first.

// maxRoundTurns keeps the line moving while ever new senders come.
const maxRoundTurns = 32

// turnCounters is the turns' part of the stored counters.
type turnCounters struct {
	// past counts the rounds that are over, and used the turns of this one. No
	// turn is earlier than next, which is 0 if there is none.
	past, used, next uint64
	// crowdEnd is the Seq of the latest message that joined a long backlog of its sender.
	crowdEnd uint64
}

func (c *turnCounters) round() uint64 { return c.past + 1 }

// turns owns the index of turns.
type turns struct {
	route    *route
	keys     *keyspace
	accounts *accounts
	log      *logCounters
	counts   *turnCounters
}

// crowded reports whether the line holds a long backlog of one sender.
func (ts *turns) crowded() bool { return ts.counts.crowdEnd >= ts.log.cursor }

// deserves reports whether a new item is to get a turn, given its sender's account.
func (ts *turns) deserves(it *item, a account) bool {
	needsOne := it.urgent() || ts.accounts.counts.bySender && ts.crowded()
	hasFew := a.turn < ts.counts.past+ts.route.longBacklog()
	// Messages from before the accounts may be the same sender's.
	mayPass := !ts.route.cfg.Ordered && ts.log.cursor >= ts.accounts.counts.from && a.inLine.lets(it, ts.log.cursor)
	return needsOne && hasFew && mayPass
}

// join gives an item that was just added a turn, or else notes it as in the line.
func (ts *turns) join(it *item) {
	a := ts.accounts.open(it.msg.Sender)
	if !ts.deserves(it, *a) {
		a.inLine.note(it, it.msg.Seq)
		if a.backlog >= ts.route.longBacklog() {
			ts.counts.crowdEnd = it.msg.Seq
		}
		return
	}
	a.turn = max(a.turn+1, ts.counts.round())
	ts.counts.next = min(a.turn, cmp.Or(ts.counts.next, a.turn))
	ts.keys.put(ts.keys.key(tagTurn, "", a.turn, it.msg.Seq), binary.AppendUvarint(nil, it.streamSeq))
}

// first returns the earliest turn, if its round has come: its key, and the
// stream sequence of its message. The message may have run in the line since.
func (ts *turns) first() (key []byte, streamSeq uint64) {
	if ts.counts.next == 0 || ts.counts.next > ts.counts.round() || ts.counts.used >= maxRoundTurns {
		return nil, 0
	}
	e, ok := ts.keys.first(ts.keys.key(tagTurn, ""))
	ts.counts.next = fromEnd(e.Key, 1)
	if !ok || ts.counts.next > ts.counts.round() {
		return nil, 0
	}
	streamSeq, _ = binary.Uvarint(e.Value)
	return e.Key, streamSeq
}

// leave uses up the turn of an item that leaves the backlog, or else ends the round.
func (ts *turns) leave(it *item) {
	if it.turn == nil {
		ts.counts.past, ts.counts.used = ts.counts.past+1, 0
		return
	}
	ts.counts.used++
	ts.keys.delete(it.turn)
	it.turn = nil
}
