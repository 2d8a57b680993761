package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/internal/pack"
	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/transport"
)

const (
	// maxPackBytes is the default max_payload of a server.
	maxPackBytes = 1 << 20
	// firstRatio is the compression that is expected before any was seen.
	firstRatio = 4
	// callInterval is how long a hub's word that it unpacks is relied on.
	callInterval = 10 * time.Second
)

// builders lets an idle link hold no compressor.
var builders = sync.Pool{New: func() any { return new(pack.Builder) }}

// packing is the part of one call of Send that goes in packs.
//
// Packs go as ordinary publishes, several at once. One may be stored after
// another was refused, but it is numbered, and no hub unpacks past a gap.
type packing struct {
	*sending
	trail
	largest int       // pack that the broker takes
	next    pack.Head // of the next pack

	flying          []packFlight
	bytes, messages int  // of those
	stored          bool // whether any pack was
}

// packFlight is a pack on its way.
type packFlight struct {
	point        pack.Point
	reply        string
	bytes, count int
	ahead        int
	sent         time.Time
	answered     bool
	err          error
}

// packs reports whether messages for the stream should go in packs.
func (s *session) packs(stream *streamInfo) bool {
	prefix := s.opts.Pack.Prefix
	return prefix != "" && subject.MatchAny(stream.Config.Subjects, prefix+".>") && !s.link.losses.tooMany()
}

// sendPacked sends all of the source. What cannot be packed goes plain, once
// the packs before it are unpacked, and so gets the broker's own verdict.
func (g *sending) sendPacked(ctx context.Context) error {
	name := g.stream.Config.Name
	p := &packing{sending: g}
	if g.s.trailOf(name).place != g.s.opts.Pack.place() {
		if err := g.s.awaitUnpacking(ctx, name); err != nil {
			return err
		}
	}
	for g.has(1) {
		if p.trail = g.s.trailOf(name); p.largest == 0 || p.last.N == 0 && p.fits(&g.queue[0]) {
			if err := p.prepare(ctx); err != nil {
				return err
			}
		}
		var err error
		if p.fits(&g.queue[0]) {
			err = p.sendPacks(ctx)
		} else if err = g.s.awaitUnpacking(ctx, name); err == nil {
			err = g.sendAlone(ctx)
		}
		if err != nil {
			return err
		}
	}
	if p.stored {
		g.seq = packedSeq
	}
	return nil
}

// prepare finds out, in one round trip at most, whether packs are welcome and
// what the next one follows.
func (p *packing) prepare(ctx context.Context) error {
	s := p.s
	p.place = s.opts.Pack.place()
	var (
		calls                      sync.WaitGroup
		callErr, packsErr, baseErr error
	)
	if time.Since(p.called) > callInterval {
		calls.Go(func() { callErr = p.call(ctx) })
	}
	switch {
	case p.open:
		p.next = pack.Head{Point: pack.Point{Run: p.last.Run, N: p.last.N + 1}}
	case p.last.N > 0:
		p.next = pack.Head{Point: pack.Point{Run: rand.Uint64(), N: 1}, After: p.last}
	default:
		calls.Go(func() {
			var now *streamInfo
			if now, baseErr = s.info(ctx, p.stream.Config.Name); baseErr == nil {
				base := transport.Anchor{Created: now.Created, Seq: now.State.LastSeq, Time: now.State.LastTime}
				p.next = pack.Head{Point: pack.Point{Run: rand.Uint64(), N: 1}, Base: base}
			}
		})
	}
	packs, packsErr := s.known(ctx, p.place.Stream)
	calls.Wait()
	if err := cmp.Or(callErr, packsErr, baseErr); err != nil {
		return err
	}
	largest := min(s.maxPayload.Load(), maxPackBytes)
	for _, limit := range []int64{packs.Config.MaxMsgSize, packs.Config.MaxBytes / 4} {
		if limit > 0 {
			largest = min(largest, limit)
		}
	}
	if p.largest = int(largest); s.behindLeaf(p.stream) {
		p.largest = min(p.largest, s.leaf.trusted())
	}
	return nil
}

// call asks whether any hub unpacks, and in which format.
func (p *packing) call(ctx context.Context) error {
	began := time.Now()
	reply, err := p.s.request(ctx, &nats.Msg{Subject: p.place.CallSubject()})
	switch {
	case errors.Is(err, nats.ErrNoResponders), errors.Is(err, errNoAnswer):
		return fmt.Errorf("no hub unpacks stream %s: run one, or turn packing off", p.place.Stream)
	case err != nil:
		return fmt.Errorf("ask whether a hub unpacks: %w", err)
	case len(reply.Data) == 0 || reply.Data[0] < pack.Version:
		return fmt.Errorf("the hub cannot read packs of version %d: upgrade it, or turn packing off", pack.Version)
	}
	p.timed(0, time.Since(began))
	p.called = time.Now()
	return nil
}

// fits reports whether m can go in a pack, and would be taken from there.
func (p *packing) fits(m *outgoing) bool {
	return !m.odd && p.stream.takesSize(m.payload) &&
		pack.Size(m.Message) <= p.largest-pack.Overhead && pack.Check(m.Message, p.s.opts.Pack.Prefix) == nil
}

// sendPacks sends packs for as long as the next message fits one.
func (p *packing) sendPacks(ctx context.Context) (err error) {
	box, err := p.s.borrowMailbox(ctx)
	if err != nil {
		return err
	}
	builder := builders.Get().(*pack.Builder)
	defer func() {
		builders.Put(builder)
		p.s.bulk.Add(-int64(p.bytes))
		p.open = err == nil
		p.s.setTrail(p.stream.Config.Name, p.trail)
		if err == nil {
			p.s.returnMailbox(box)
		} else {
			box.close()
			p.s.forget(p.place.Stream)
		}
	}()
	for {
		// A second pack keeps the link busy while the first is answered.
		room := len(p.flying) < 2 || p.bytes < p.s.upward.size() && p.messages < maxInFlight
		switch {
		case room && len(box.letters) == 0 && p.has(1) && p.fits(&p.queue[0]):
			err = p.post(ctx, box, builder)
		case len(p.flying) == 0 && len(box.letters) == 0:
			return nil
		default:
			var l letter
			if l, err = box.await(ctx, 0); err == nil {
				err = p.take(l)
			}
		}
		if err != nil {
			return p.explain(err)
		}
	}
}

// fill takes what should come to a second of link time.
func (p *packing) fill(b *pack.Builder) {
	second := float64(p.s.upward.size()) / p.s.upward.horizon().Seconds()
	want := int(min(second*cmp.Or(p.ratio, firstRatio), pack.MaxSize/2))
	for b.Count() < pack.MaxMessages && b.Size() < want && p.has(1) {
		m := &p.queue[0]
		if b.Count() > 0 && (!p.fits(m) || b.Len()+pack.Size(m.Message) > p.largest-pack.Overhead) {
			return
		}
		b.Add(m.Message)
		p.queue = p.queue[1:]
	}
}

func (p *packing) post(ctx context.Context, box *mailbox, b *pack.Builder) error {
	p.fill(b)
	count, size := b.Count(), b.Size()
	data, err := b.Finish(p.next)
	if err != nil {
		return err
	}
	p.ratio = max(1, float64(size)/float64(len(data)))
	m := &nats.Msg{Subject: p.place.Subject(), Reply: box.nextAddress(), Header: nats.Header{wire.ID: {pack.ID(data)}}, Data: data}
	p.bytes += len(data)
	p.messages += count
	p.s.bulk.Add(int64(len(data)))
	p.flying = append(p.flying, packFlight{point: p.next.Point, reply: m.Reply, bytes: len(data), count: count, ahead: p.bytes, sent: time.Now()})
	p.next = pack.Head{Point: pack.Point{Run: p.next.Run, N: p.next.N + 1}}
	return p.s.write(ctx, func() error { return box.post(m) })
}

// take acts on a reply, and returns the failure of the oldest pack.
func (p *packing) take(l letter) error {
	if l.denied != "" {
		return deniedError{l.denied}
	}
	i := slices.IndexFunc(p.flying, func(f packFlight) bool { return f.reply == l.Subject })
	ack, ok := parseAck(l.Data)
	switch {
	case i < 0:
		return nil // a second answer
	case l.status() == statusNoResponders:
		p.flying[i].err = nats.ErrNoResponders
	case !ok:
		return nil
	default:
		p.flying[i].err = ack.failure(p.place.Stream)
	}
	p.flying[i].answered = true
	for len(p.flying) > 0 && p.flying[0].answered {
		f := p.flying[0]
		if f.err != nil {
			return f.err
		}
		p.s.upward.carried(f.ahead, l.at.Sub(f.sent))
		p.s.bulk.Add(-int64(f.bytes))
		p.flying, p.bytes, p.messages = p.flying[1:], p.bytes-f.bytes, p.messages-f.count
		p.last, p.own, p.stored = f.point, true, true
		p.s.moved.Store(true)
		p.src.Acked(f.count)
	}
	return nil
}

// explain never blames a message: whatever happens to a pack is an outage.
func (p *packing) explain(err error) error {
	if isFull(err) {
		return fmt.Errorf("stream %s is full: %w: the hub unpacks too slowly, or stream %s is full too", p.place.Stream, err, p.stream.Config.Name)
	}
	return fmt.Errorf("store a pack in stream %s: %w", p.place.Stream, err)
}
