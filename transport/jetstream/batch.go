package jetstream

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

// The operations of the fast-ingest protocol (NATS ADR-50). A message's reply
// subject carries them, as <inbox>.<batch>.<ack interval>.fail.<number>.<op>.$FI.
const (
	opStart  = '0'
	opAppend = '1'
	opCommit = '2' // store this message, and end the batch
	opEnd    = '3' // end the batch, and store nothing
)

const (
	maxAckInterval = 128
	// maxInFlight stays well under the 100,000 messages that a stream queues.
	maxInFlight = 32 << 10
)

var errGap = errors.New("the server lost a message of the batch on its way")

// batch is one fast-ingest batch, which the server stops at the first gap. Its
// messages are numbered from 1.
type batch struct {
	*sending
	box      *mailbox
	prefix   string // of each reply subject
	interval int    // the server acknowledges at least this often
	opener   string // the first message's subject
	encoder  encoder

	flying    []flight // sent and not acknowledged
	bytes     int      // of those
	acked     int
	committed bool // the last message is sent
	ended     bool // the server will say no more

	fault   error // the earliest that is known
	faultAt int
}

// flight is a message on its way.
type flight struct {
	outgoing
	sent  time.Time
	ahead int // bytes that were on their way then, its own too
}

// sendBatch sends at least two messages, and goes on while they fit. It need
// not wait for the first reply: if the batch did not open, the rest is refused.
func (g *sending) sendBatch(ctx context.Context) error {
	box, err := g.s.openMailbox(ctx)
	if err != nil {
		return err
	}
	defer box.close()
	b := &batch{sending: g, box: box, opener: g.queue[0].Subject}
	b.interval = min(max(g.s.upward.size()/4/g.queue[0].size(), 1), maxAckInterval)
	b.prefix = box.address + "." + strconv.Itoa(b.interval) + ".fail."

	for !b.ended && b.fault == nil {
		if len(box.letters) == 0 && b.isOpen(g.s.upward.size()) {
			if err := b.feed(ctx); err != nil {
				return err
			}
			continue
		}
		l, err := box.await(ctx, 0)
		if err != nil {
			return b.explain(&b.flying[0].outgoing, err)
		}
		if err := b.take(ctx, l); err != nil {
			return err
		}
	}
	if b.fault != nil {
		return b.settle(ctx)
	}
	return nil
}

// isOpen reports whether another message may go. Fewer than the ack interval
// would never be answered.
func (b *batch) isOpen(window int) bool {
	return !b.committed && (len(b.flying) < b.interval || b.bytes < window && len(b.flying) < maxInFlight)
}

// feed sends as much of the queue as the window allows.
func (b *batch) feed(ctx context.Context) error {
	b.has(2)
	window, now := b.s.upward.size(), time.Now()
	before := len(b.flying)
	// The last of the queue waits until it is known whether it ends the batch.
	for b.isOpen(window) && (len(b.queue) > 1 || b.dry) {
		m := b.queue[0]
		b.queue = b.queue[1:]
		b.bytes += m.size()
		b.flying = append(b.flying, flight{outgoing: m, sent: now, ahead: b.bytes})
		outgrown := b.bytes >= window && len(b.flying) < b.interval
		b.committed = outgrown || len(b.queue) == 0 || !b.fitsBatch(&b.queue[0], window)
	}
	fresh, first, commit := b.flying[before:], b.acked+before+1, b.committed
	var posted int
	err := b.s.write(ctx, func() error {
		for ; posted < len(fresh); posted++ {
			op := byte(opAppend)
			if commit && posted == len(fresh)-1 {
				op = opCommit
			} else if first+posted == 1 {
				op = opStart
			}
			m := b.encoder.encode(fresh[posted].Message)
			m.Reply = b.replyTo(first+posted, op)
			if err := b.s.ended(ctx); err != nil {
				return err
			}
			if err := b.box.post(m); err != nil {
				return err
			}
		}
		return nil
	})
	switch {
	case isRefusedByClient(err):
		b.blame(first+posted, err)
	case err != nil:
		return err
	}
	// Only the batch's last message may be needed again.
	for i := range len(fresh) - b.heldBack() {
		fresh[i].Headers, fresh[i].Data = nil, nil
	}
	return nil
}

func (b *batch) replyTo(n int, op byte) string {
	return b.prefix + strconv.Itoa(n) + "." + string(op) + ".$FI"
}

// take acts on a reply.
func (b *batch) take(ctx context.Context, l letter) error {
	if l.denied != "" {
		if i := slices.IndexFunc(b.flying, func(f flight) bool { return f.Subject == l.denied }); i >= 0 {
			b.blame(b.acked+i+1, deniedError{l.denied})
		}
		return nil
	}
	number, _, _ := strings.Cut(strings.TrimPrefix(l.Subject, b.prefix), ".")
	n, _ := strconv.Atoi(number)
	if l.status() == statusNoResponders {
		b.blame(n, nats.ErrNoResponders)
		return nil
	}
	ack, ok := parseAck(l.Data)
	if !ok {
		return nil
	}
	switch err := ack.failure(b.stream.Config.Name); {
	case err != nil:
		b.blame(n, err)
	case ack.Type == "gap":
		b.blame(n, errGap)
	case ack.Type == "ack" && ack.Seq == 0 && b.acked == 0:
		b.timed(b.flying[0].size(), l.at.Sub(b.flying[0].sent))
	case ack.Type == "ack":
		// The last message waits for the final reply, which has its sequence.
		b.advance(min(int(ack.Seq), b.sent()-b.heldBack()), l.at)
	case ack.Type == "":
		return b.finish(ctx, ack, l.at)
	}
	return nil
}

func (b *batch) sent() int { return b.acked + len(b.flying) }

// heldBack counts the message that ends the batch, once it is sent.
func (b *batch) heldBack() int {
	if b.committed {
		return 1
	}
	return 0
}

// finish takes the server's last word on the batch.
func (b *batch) finish(ctx context.Context, ack pubAck, at time.Time) error {
	b.ended = true
	b.seq = max(b.seq, ack.Seq)
	if !b.committed || ack.Count < b.sent() {
		b.blame(max(ack.Count, b.acked)+1, errGap)
	}
	if b.fault == nil && ack.Seq == 0 {
		// All were duplicates. Alone, a duplicate is told its sequence.
		b.advance(ack.Count-1, at)
		if err := b.store(ctx, &b.flying[0].outgoing); err != nil {
			return err
		}
	}
	b.advance(ack.Count, at)
	return nil
}

// advance counts the first n messages as stored, but none past a fault.
func (b *batch) advance(n int, at time.Time) {
	if b.fault != nil {
		n = min(n, b.faultAt-1)
	}
	n = min(n-b.acked, len(b.flying))
	if n <= 0 {
		return
	}
	last := &b.flying[n-1]
	b.s.upward.carried(last.ahead, at.Sub(last.sent))
	for i := range n {
		b.bytes -= b.flying[i].size()
	}
	b.flying = b.flying[n:]
	b.acked += n
	b.s.moved.Store(true)
	b.src.Acked(n)
}

// blame keeps the earliest fault, and prefers a cause to a bare gap.
func (b *batch) blame(n int, err error) {
	if n > b.acked && (b.fault == nil || n < b.faultAt || n == b.faultAt && errors.Is(b.fault, errGap)) {
		b.fault, b.faultAt = err, n
	}
}

// settle finds out how far a failed batch got, so that the error is that of
// the first message which is not acknowledged.
func (b *batch) settle(ctx context.Context) error {
	if !b.ended && b.faultAt > 1 {
		end := &nats.Msg{Subject: b.opener, Reply: b.replyTo(b.sent()+1, opEnd)}
		if err := b.s.write(ctx, func() error { return b.box.post(end) }); err != nil {
			return err
		}
	}
	// After some failures the server says no more, and a gap may have no cause.
	limited, cancel := context.WithTimeout(ctx, 2*b.s.upward.horizon())
	defer cancel()
	for b.acked < b.faultAt-1 || errors.Is(b.fault, errGap) {
		l, err := b.box.await(limited, 0)
		if err != nil {
			break
		}
		if err := b.take(ctx, l); err != nil {
			return err
		}
	}
	if err := b.s.ended(ctx); err != nil {
		return err
	}
	if len(b.flying) == 0 {
		return b.explain(&b.queue[0], b.fault)
	}
	if b.doubt = b.faultAt - b.acked; b.doubt > 1 {
		// The fault lies further on, and must not be taken for a verdict on
		// this message. The next Send walks up to it.
		later := &b.flying[min(b.doubt, len(b.flying))-1]
		return errors.New("the batch broke off at a later message: " + b.explain(&later.outgoing, b.fault).Error())
	}
	return b.explain(&b.flying[0].outgoing, b.fault)
}
