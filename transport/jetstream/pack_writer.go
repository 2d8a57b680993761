package jetstream

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/internal/pack"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream/internal/conn"
	"github.com/edgepost/edgepost/transport/jetstream/internal/jsapi"
)

const (
	// firstRatio is the compression that is expected before any was seen.
	firstRatio = 8
	// leanPack is a size at which a pack's own overhead has become small.
	leanPack = 2 << 10
)

// builders lets an idle link hold no compressor.
var builders = sync.Pool{New: func() any { return new(pack.Builder) }}

// packWriter is the part of one call of Send that goes in packs.
//
// Packs go as ordinary publishes, several at once. One may be stored after
// another was refused, but it is numbered, and no hub unpacks past a gap.
type packWriter struct {
	call    *sendCall
	sender  *sender
	packs   *packTracker
	state   packState // a copy, which sendPacks writes back
	largest int       // the size of the largest pack that the broker takes
	next    pack.Head // of the next pack
	weight  int       // what the steps of the next pack would take, each packed alone

	inFlight        []sentPack
	bytes, messages int  // in those packs
	stored          bool // some pack was stored
}

// sentPack is a pack on its way.
type sentPack struct {
	point        pack.Point
	reply        string
	bytes, count int
	ahead        int // bytes that were on their way with it
	sent         time.Time
	answered     bool
	err          error
}

// sendPacked sends all of the source. What cannot be packed goes plain, once
// the packs before it are unpacked, and so gets the broker's own verdict.
func sendPacked(ctx context.Context, call *sendCall, packs *packTracker) error {
	name := call.stream.Config.Name
	p := &packWriter{call: call, sender: call.sender, packs: packs}
	if packs.states.get(name).names != packs.opts.names() {
		if err := packs.awaitUnpacked(ctx, name); err != nil {
			return err
		}
	}
	for call.has(1) {
		p.state = packs.states.get(name)
		if p.largest == 0 || p.state.last.N == 0 && p.fits(&call.queue[0]) {
			if err := p.prepare(ctx); err != nil {
				return err
			}
		}
		var err error
		if p.fits(&call.queue[0]) {
			err = p.sendPacks(ctx)
		} else if err = packs.awaitUnpacked(ctx, name); err == nil {
			err = call.sendAlone(ctx)
		}
		if err != nil {
			return err
		}
	}
	if p.stored {
		call.seq = packedSeq
	}
	return nil
}

// prepare finds out, in one round trip at most, whether packs are welcome and
// what the next one follows.
func (p *packWriter) prepare(ctx context.Context) error {
	s := p.sender
	p.state.names = p.packs.opts.names()
	var calls sync.WaitGroup
	var baseErr error
	p.next = pack.Head{Point: pack.Point{Run: rand.Uint64(), N: 1}}
	switch {
	case p.state.open:
		p.next.Point = pack.Point{Run: p.state.last.Run, N: p.state.last.N + 1}
	case p.state.last.N > 0 && !p.state.landed:
		p.next.After = p.state.last
	default:
		// Plain messages may have followed a pack that has landed.
		calls.Go(func() {
			var now *jsapi.StreamInfo
			if now, baseErr = s.streams.Fetch(ctx, p.call.stream.Config.Name); baseErr == nil {
				p.next.Base = transport.Anchor{Created: now.Created, Seq: now.State.LastSeq, Time: now.State.LastTime}
			}
		})
	}
	packs, err := p.packs.welcome(ctx)
	calls.Wait()
	if err := cmp.Or(err, baseErr); err != nil {
		return err
	}
	if took := p.packs.hub.roundTrip(); took > 0 {
		s.timed(0, took)
	}
	largest := min(int64(s.conn.MaxPayload()), pack.MaxBytes)
	for _, limit := range []int64{packs.Config.MaxMsgSize, packs.Config.MaxBytes / 4} {
		if limit > 0 {
			largest = min(largest, limit)
		}
	}
	p.largest = int(largest)
	if s.leaf.leadsTo(p.call.stream) {
		p.largest = min(p.largest, s.leaf.limit.trusted())
	}
	return nil
}

// fits reports whether m can go in a pack, and would be taken from there.
func (p *packWriter) fits(m *outgoing) bool {
	return !m.risky && p.call.stream.TakesSize(m.payload) &&
		m.packSize() <= p.largest-pack.Overhead && pack.Check(m.msg, p.packs.opts.Prefix) == nil
}

// sendPacks sends packs for as long as the next message fits one.
func (p *packWriter) sendPacks(ctx context.Context) (err error) {
	box := p.packs.spare.Swap(nil)
	if box == nil {
		if box, err = p.sender.api.Router.Open(ctx); err != nil {
			return err
		}
	}
	builder := builders.Get().(*pack.Builder)
	defer func() {
		builders.Put(builder)
		p.sender.conn.AddBulk(-p.bytes)
		p.state.open = err == nil
		p.packs.states.set(p.call.stream.Config.Name, p.state)
		if err != nil {
			p.sender.streams.Forget(p.state.names.Stream)
		}
		box.Reset()
		if err != nil || !p.packs.spare.CompareAndSwap(nil, box) {
			box.Close()
		}
	}()
	for {
		// A pack may go if most of it fits the window.
		room := p.bytes+p.packBytes()/2 < p.sender.packWindow.size() && p.messages < maxInFlight
		switch {
		case room && len(box.Replies) == 0 && p.has(0) && p.fits(&p.call.queue[0]):
			err = p.post(ctx, box, builder)
		case len(p.inFlight) == 0 && len(box.Replies) == 0:
			return nil
		default:
			var reply conn.Reply
			if reply, err = box.Await(ctx, 0); err == nil {
				err = p.take(reply)
			}
		}
		if err != nil {
			return p.explain(err)
		}
	}
}

// packBytes is the size that a pack should have: a second of link time, but
// at most half the window, so that one is on its way while another is answered.
// A break wastes the pack that it cuts, so a quarter does if that compresses well.
func (p *packWriter) packBytes() int {
	w := p.sender.packWindow
	size := w.size()
	return min(int(float64(size)/max(w.horizon().Seconds(), 2)), max(size/4, leanPack))
}

// fullSize returns the [pack.Size] that takes target bytes, by the last pack's compression.
func (p *packWriter) fullSize(target int) int {
	return int(min(float64(target)*cmp.Or(p.state.ratio, firstRatio), pack.MaxSize/2))
}

// has reports whether there is a message for a pack that has so much
// [pack.Size] already. It takes no more from the source than the pack lacks.
// The next messages may shrink far less than the last, so they are taken in
// steps, and each step is weighed.
func (p *packWriter) has(size int) bool {
	if len(p.call.queue) > 0 {
		return true
	}
	target := p.packBytes()
	full, step := p.fullSize(target), 2*target
	if size >= full || p.weight >= step || !p.call.take(min(full-size, step)) {
		return false
	}
	if full > 2*step {
		p.weight += packedSize(p.call.queue)
	}
	return true
}

// fill adds the messages of one pack. The first is known to fit.
func (p *packWriter) fill(b *pack.Builder) {
	full := p.fullSize(p.packBytes())
	for b.Count() < pack.MaxMessages && b.Size() < full && p.has(b.Size()) {
		m := &p.call.queue[0]
		if size := m.packSize(); b.Count() > 0 && (b.Len()+size > p.largest-pack.Overhead || b.Size()+size > pack.MaxSize || !p.fits(m)) {
			return
		}
		b.Add(m.msg)
		p.call.queue = p.call.queue[1:]
	}
}

func (p *packWriter) post(ctx context.Context, box *conn.Mailbox, b *pack.Builder) error {
	p.fill(b)
	p.weight = 0
	count, size := b.Count(), b.Size()
	data, err := b.Finish(p.next)
	if err != nil {
		return err
	}
	p.state.ratio = max(1, float64(size)/float64(len(data)))
	m := &nats.Msg{Subject: p.state.names.Subject(), Reply: box.NextAddress(), Header: nats.Header{wire.ID: {pack.ID(data)}}, Data: data}
	p.bytes += len(data)
	p.messages += count
	p.sender.conn.AddBulk(len(data))
	p.inFlight = append(p.inFlight, sentPack{point: p.next.Point, reply: m.Reply, bytes: len(data), count: count, ahead: p.bytes, sent: time.Now()})
	p.next = pack.Head{Point: pack.Point{Run: p.next.Run, N: p.next.N + 1}}
	return box.Post(ctx, m)
}

// take acts on a reply, and returns the failure of the oldest pack.
func (p *packWriter) take(reply conn.Reply) error {
	if reply.Denied != "" {
		return reply.Failure()
	}
	i := slices.IndexFunc(p.inFlight, func(f sentPack) bool { return f.reply == reply.Msg.Subject })
	ack, ok := jsapi.ParseAck(reply.Msg.Data)
	switch {
	case i < 0:
		return nil // a second answer
	case reply.Status() == conn.StatusNoResponders:
		p.inFlight[i].err = nats.ErrNoResponders
	case !ok:
		return nil
	default:
		p.inFlight[i].err = ack.Failure(p.state.names.Stream)
	}
	p.inFlight[i].answered = true
	for len(p.inFlight) > 0 && p.inFlight[0].answered {
		f := p.inFlight[0]
		if f.err != nil {
			return f.err
		}
		p.sender.packWindow.acked(f.ahead, reply.At.Sub(f.sent))
		p.sender.conn.AddBulk(-f.bytes)
		p.inFlight, p.bytes, p.messages = p.inFlight[1:], p.bytes-f.bytes, p.messages-f.count
		p.state.last, p.state.own, p.state.landed, p.stored = f.point, true, false, true
		p.call.acked(f.count)
	}
	return nil
}

// explain never returns a rejection: whatever happens to a pack is an outage.
func (p *packWriter) explain(err error) error {
	if isFull(err) {
		return fmt.Errorf("stream %s is full: %w: the hub unpacks too slowly, or stream %s is full too", p.state.names.Stream, err, p.call.stream.Config.Name)
	}
	return fmt.Errorf("store a pack in stream %s: %w", p.state.names.Stream, err)
}
