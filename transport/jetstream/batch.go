package jetstream

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/transport/jetstream/internal/conn"
	"github.com/edgepost/edgepost/transport/jetstream/internal/jsapi"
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
	// A batch keeps the ack interval that it began with. So it gives way to a
	// new one once the window calls for an interval this many times as long.
	intervalGrowth = 16
	// maxInFlight stays well under the 100,000 messages that a stream queues.
	maxInFlight = 32 << 10
)

var errGap = errors.New("the server lost a message of the batch on its way")

// batch is one fast-ingest batch, which the server stops at the first gap. Its
// messages are numbered from 1.
type batch struct {
	call     *sendCall
	conn     *conn.Conn
	window   *flowControl
	box      *conn.Mailbox
	prefix   string // of each reply subject
	interval int    // the server acknowledges at least this often
	opener   string // the first message's subject
	encoder  encoder

	inFlight  []sentMessage // sent and not acknowledged
	bytes     int           // of those messages
	acked     int           // how many messages are stored
	committed bool          // the last message is sent
	ended     bool          // the server will say no more

	fault   error // the earliest that is known
	faultAt int   // the number of the message that it concerns
}

// sentMessage is a message on its way.
type sentMessage struct {
	out   outgoing
	sent  time.Time
	ahead int // bytes that were on their way then, its own too
}

// sendPlain uses batches where that is safe, and otherwise sends each message
// after the one before was acknowledged.
func sendPlain(ctx context.Context, call *sendCall) (err error) {
	for err == nil && call.has(1) {
		window := call.sender.window.size()
		if call.stream.Config.Batched && call.alone == 0 &&
			call.fitsBatch(&call.queue[0], window) && call.has(2) && call.fitsBatch(&call.queue[1], window) {
			err = sendBatch(ctx, call)
		} else {
			err = call.sendAlone(ctx)
		}
	}
	return err
}

// sendBatch sends at least two messages, and goes on while they fit. It need
// not wait for the first reply: if the batch did not open, the rest is refused.
func sendBatch(ctx context.Context, call *sendCall) error {
	box, err := call.sender.api.Router.Open(ctx)
	if err != nil {
		return err
	}
	defer box.Close()
	b := &batch{call: call, conn: call.sender.conn, window: call.sender.window, box: box, opener: call.queue[0].msg.Subject}
	b.interval = ackInterval(b.window.size(), &call.queue[0])
	b.prefix = box.Address + "." + strconv.Itoa(b.interval) + ".fail."

	for !b.ended && b.fault == nil {
		if len(box.Replies) == 0 && b.isOpen(b.window.size()) {
			if err := b.feed(ctx); err != nil {
				return err
			}
			continue
		}
		reply, err := box.Await(ctx, 0)
		if err != nil {
			return b.call.explain(&b.inFlight[0].out, err)
		}
		if err := b.take(ctx, reply); err != nil {
			return err
		}
	}
	if b.fault != nil {
		return b.resolveFault(ctx)
	}
	return nil
}

// ackInterval has a window of messages like m confirmed in four steps.
func ackInterval(window int, m *outgoing) int {
	return min(max(window/4/m.size(), 1), maxAckInterval)
}

// isOpen reports whether another message may go. The window gives way to the
// ack interval, since fewer messages than that would never be answered.
func (b *batch) isOpen(window int) bool {
	return !b.committed && (len(b.inFlight) < b.interval || b.bytes < window && len(b.inFlight) < maxInFlight)
}

// feed sends as much of the queue as the window allows.
func (b *batch) feed(ctx context.Context) error {
	b.call.has(2)
	window, now := b.window.size(), time.Now()
	before := len(b.inFlight)
	// The last of the queue waits until it is known whether it ends the batch.
	for b.isOpen(window) && (len(b.call.queue) > 1 || b.call.drained) {
		m := b.call.queue[0]
		b.call.queue = b.call.queue[1:]
		b.bytes += m.size()
		b.inFlight = append(b.inFlight, sentMessage{out: m, sent: now, ahead: b.bytes})
		misfit := b.bytes >= window && (len(b.inFlight) < b.interval || ackInterval(window, &m) >= intervalGrowth*b.interval)
		b.committed = misfit || len(b.call.queue) == 0 || !b.call.fitsBatch(&b.call.queue[0], window)
	}
	fresh, first, commit := b.inFlight[before:], b.acked+before+1, b.committed
	var posted int
	err := b.conn.Do(ctx, func() error {
		for ; posted < len(fresh); posted++ {
			op := byte(opAppend)
			if commit && posted == len(fresh)-1 {
				op = opCommit
			} else if first+posted == 1 {
				op = opStart
			}
			m := b.encoder.encode(fresh[posted].out.msg)
			m.Reply = b.replyTo(first+posted, op)
			if err := b.conn.Err(ctx); err != nil {
				return err
			}
			if err := b.box.Publish(m); err != nil {
				return err
			}
		}
		return nil
	})
	switch {
	case conn.IsRefusedByClient(err):
		b.noteFault(first+posted, err)
	case err != nil:
		return err
	}
	// Only the batch's last message may be needed again.
	for i := range len(fresh) - b.heldBack() {
		fresh[i].out.msg.Headers, fresh[i].out.msg.Data = nil, nil
	}
	return nil
}

func (b *batch) replyTo(n int, op byte) string {
	return b.prefix + strconv.Itoa(n) + "." + string(op) + ".$FI"
}

// take acts on a reply.
func (b *batch) take(ctx context.Context, reply conn.Reply) error {
	if reply.Denied != "" {
		if i := slices.IndexFunc(b.inFlight, func(f sentMessage) bool { return f.out.msg.Subject == reply.Denied }); i >= 0 {
			b.noteFault(b.acked+i+1, reply.Failure())
		}
		return nil
	}
	number, _, _ := strings.Cut(strings.TrimPrefix(reply.Msg.Subject, b.prefix), ".")
	n, _ := strconv.Atoi(number)
	if reply.Status() == conn.StatusNoResponders {
		b.noteFault(n, nats.ErrNoResponders)
		return nil
	}
	ack, ok := jsapi.ParseAck(reply.Msg.Data)
	if !ok {
		return nil
	}
	switch err := ack.Failure(b.call.stream.Config.Name); {
	case err != nil:
		b.noteFault(n, err)
	case ack.Type == "gap":
		b.noteFault(n, errGap)
	case ack.Type == "ack" && ack.Seq == 0 && b.acked == 0:
		// On a compressed stream the first message arrives only with those that
		// were written with it, so a large window makes the round trip look long.
		if b.bytes <= 2*firstSendWindow || !b.window.isTimed() {
			b.call.sender.timed(b.inFlight[0].out.size(), reply.At.Sub(b.inFlight[0].sent))
		}
	case ack.Type == "ack":
		// The last message waits for the final reply, which has its sequence.
		b.advance(min(int(ack.Seq), b.sent()-b.heldBack()), reply.At)
	case ack.Type == "":
		return b.finish(ctx, ack, reply.At)
	}
	return nil
}

func (b *batch) sent() int { return b.acked + len(b.inFlight) }

// heldBack counts the message that ends the batch, once it is sent.
func (b *batch) heldBack() int {
	if b.committed {
		return 1
	}
	return 0
}

// finish acts on the server's final reply.
func (b *batch) finish(ctx context.Context, ack jsapi.PubAck, at time.Time) error {
	b.ended = true
	b.call.seq = max(b.call.seq, ack.Seq)
	if !b.committed || ack.Count < b.sent() {
		b.noteFault(max(ack.Count, b.acked)+1, errGap)
	}
	if b.fault == nil && ack.Seq == 0 {
		// All were duplicates, and the server tells the sequence of a duplicate only if it comes alone.
		b.advance(ack.Count-1, at)
		if err := b.call.store(ctx, &b.inFlight[0].out); err != nil {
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
	n = min(n-b.acked, len(b.inFlight))
	if n <= 0 {
		return
	}
	last := &b.inFlight[n-1]
	b.window.acked(last.ahead, at.Sub(last.sent))
	for i := range n {
		b.bytes -= b.inFlight[i].out.size()
	}
	b.inFlight = b.inFlight[n:]
	b.acked += n
	b.call.acked(n)
}

// noteFault keeps the earliest fault, and prefers a cause to a bare gap.
func (b *batch) noteFault(n int, err error) {
	if n > b.acked && (b.fault == nil || n < b.faultAt || n == b.faultAt && errors.Is(b.fault, errGap)) {
		b.fault, b.faultAt = err, n
	}
}

// resolveFault finds out how far a failed batch got, so that the error is that of
// the first message which is not acknowledged.
func (b *batch) resolveFault(ctx context.Context) error {
	if !b.ended && b.faultAt > 1 {
		end := &nats.Msg{Subject: b.opener, Reply: b.replyTo(b.sent()+1, opEnd)}
		if err := b.box.Post(ctx, end); err != nil {
			return err
		}
	}
	// After some failures the server says no more, and a gap may have no cause.
	limited, cancel := context.WithTimeout(ctx, 2*b.window.horizon())
	defer cancel()
	for b.acked < b.faultAt-1 || errors.Is(b.fault, errGap) {
		reply, err := b.box.Await(limited, 0)
		if err != nil {
			break
		}
		if err := b.take(ctx, reply); err != nil {
			return err
		}
	}
	if err := b.conn.Err(ctx); err != nil {
		return err
	}
	if len(b.inFlight) == 0 {
		return b.call.explain(&b.call.queue[0], b.fault)
	}
	b.call.alone = b.faultAt - b.acked
	if b.call.alone > 1 {
		// The fault lies further on, and must not be taken for a verdict on
		// this message. The next Send goes one message at a time up to there.
		later := &b.inFlight[min(b.call.alone, len(b.inFlight))-1]
		return errors.New("the batch broke off at a later message: " + b.call.explain(&later.out, b.fault).Error())
	}
	return b.call.explain(&b.inFlight[0].out, b.fault)
}
