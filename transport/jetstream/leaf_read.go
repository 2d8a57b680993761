package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/transport"
)

// sizeHeader takes the place of the data for a consumer that wants headers only.
const sizeHeader = "Nats-Msg-Size"

// errOversize means that the next message may be too large for a leaf node.
var errOversize = errors.New("the next message is over the server's max_payload")

// deliveryOverhead is more than a pull's limit counts beyond a message's
// payload: the subject and the reply subject.
const deliveryOverhead = 2 << 10

// largestPull returns the most bytes that a request may ask for without the
// risk of a message that breaks a leaf node's connection, or 0 for any number.
func (r *reading) largestPull() int {
	if !r.s.behindLeaf(r.stream) {
		return 0
	}
	if r.consumer.Durable != "" {
		// It cannot look at a message first, so all that fits must come this way.
		return int(r.s.maxPayload.Load()) + deliveryOverhead
	}
	return int(r.s.maxPayload.Load())
}

// passOversize returns the message that no request could take, and goes on
// behind it with a new consumer.
func (r *reading) passOversize(ctx context.Context) ([]transport.Delivery, error) {
	if r.consumer.Durable != "" {
		// To acknowledge it unread could remove the only copy.
		return nil, fmt.Errorf("%w of %d bytes, and cannot come through the leaf node: raise that limit, or delete the message", errOversize, r.s.maxPayload.Load())
	}
	r.box.close()
	r.discard(r.consumer)
	after := max(r.last.Seq, r.position.Seq)
	d, err := r.fetchLarge(ctx, r.passing(after))
	if err != nil {
		return nil, err
	}
	if cause := d.Headers[transport.OmittedHeader]; cause != "" && !r.query.AllowOmitted {
		return nil, errors.New(cause + ": raise that limit, or delete the message")
	}
	box, err := r.s.openMailbox(ctx)
	if err != nil {
		return nil, err
	}
	r.box, r.consumer, r.pull = box, r.passing(max(after, d.Seq)), pull{}
	if err := r.start(ctx); err != nil || d.Seq == 0 {
		return nil, err
	}
	r.noteJump(d.Seq, r.last.pending+1)
	r.last.Delivery, r.position.Scanned = d.Delivery, 0
	return []transport.Delivery{d.Delivery}, nil
}

// fetchLarge returns the first message of a consumer like cfg. If that is too
// large to come through the leaf node, it comes without its data, and says why.
func (r *reading) fetchLarge(ctx context.Context, cfg consumerConfig) (delivery, error) {
	cfg.HeadersOnly = true
	d, err := r.fetch(ctx, cfg, 0)
	if err != nil || d.Seq == 0 {
		return d, err
	}
	text := d.Headers[sizeHeader]
	size, err := strconv.Atoi(text)
	if err != nil {
		return delivery{}, fmt.Errorf("read the size of message %d: %w", d.Seq, err)
	}
	if delete(d.Headers, sizeHeader); len(d.Headers) > 0 {
		size += d.payload - len(sizeHeader+": \r\n"+text)
	}
	if limit := r.s.maxPayload.Load(); int64(size) > limit {
		d.Headers[transport.OmittedHeader] = fmt.Sprintf("message %d of stream %s has %d bytes, and cannot come through a leaf node whose max_payload is %d", d.Seq, r.stream.Config.Name, size, limit)
		return d, nil
	}
	return r.fetch(ctx, r.passing(d.Seq-1), size)
}

// look is [session.get] for a stream behind a leaf node. The answer to a get is
// a third larger than the message, or a few headers larger if it is direct. A
// consumer adds nothing, and can leave the data out.
func (s *session) look(ctx context.Context, stream *streamInfo, request getRequest) (storedMessage, error) {
	if stream.Config.Retention == asWorkQueue {
		return storedMessage{}, errUnreadable
	}
	filter := cmp.Or(request.NextOn, request.LastOn)
	granted, err := s.link.names.borrow(filter)
	if err != nil {
		return storedMessage{}, fmt.Errorf("%w: %w", errUnreadable, err)
	}
	defer s.link.names.giveBack(granted)
	r := &reading{s: s, query: transport.Query{Filter: filter}, stream: stream, granted: granted}
	cfg := r.passing(max(request.Seq, 1) - 1)
	if request.LastOn != "" {
		cfg.Deliver, cfg.StartSeq = "last", 0
	}
	var d delivery
	err = s.unlessDenied("CONSUMER.CREATE."+stream.Config.Name+".*."+filter, func() (err error) {
		if cfg.HeadersOnly = request.headersOnly; cfg.HeadersOnly {
			d, err = r.fetch(ctx, cfg, 0)
		} else {
			d, err = r.fetchLarge(ctx, cfg)
		}
		return err
	})
	switch {
	case isDenied(err), code(err) == codeMaxConsumers:
		return storedMessage{}, fmt.Errorf("%w: %w", errUnreadable, err)
	case err != nil || filter == "" && d.Seq != request.Seq:
		return storedMessage{}, err
	}
	return storedMessage{Seq: d.Seq, Time: d.Time, Data: d.Data, id: d.Headers[wire.ID], omitted: d.Headers[transport.OmittedHeader]}, nil
}

// readBackAcross is [session.readBack] for a message that may be large, behind a
// leaf node. Where no consumer is to be had it risks a get, but only twice.
func (s *session) readBackAcross(ctx context.Context, stream *streamInfo, seq uint64) (mark, error) {
	at := streamSeq{stream.Config.Name, seq}
	found, err := s.fromAnyReplica(ctx, stream, seq, s.lookBack)
	if !errors.Is(err, errUnreadable) || s.leaf.failedGets(at) >= 2 {
		return found, err
	}
	if found, err = s.getBack(ctx, stream, seq); errors.Is(err, errNoAnswer) {
		s.leaf.noteFailedGet(at)
	}
	return found, err
}

// lookBack is [session.readBack] by way of a consumer.
func (s *session) lookBack(ctx context.Context, stream *streamInfo, seq uint64) (last mark, err error) {
	requests := []getRequest{{Seq: seq, headersOnly: true}}
	if s.isConfined() {
		requests = nil
		for _, own := range s.ownSubjects(stream) {
			requests = append(requests, getRequest{LastOn: own, headersOnly: true})
		}
	}
	err = errUnreadable
	for _, request := range requests {
		var found storedMessage
		if found, err = s.look(ctx, stream, request); err != nil {
			return mark{}, err
		}
		if found.Seq > last.seq {
			last = found.mark()
		}
	}
	return last, err
}

// getAny is [session.get] for a message that may be large.
func (s *session) getAny(ctx context.Context, stream string, request getRequest) (storedMessage, error) {
	if s.leaf != nil {
		info, err := s.known(ctx, stream)
		if err != nil {
			return storedMessage{}, err
		}
		if s.behindLeaf(info) {
			if found, err := s.look(ctx, info, request); !errors.Is(err, errUnreadable) {
				return found, err
			}
		}
	}
	return s.get(ctx, stream, request)
}
