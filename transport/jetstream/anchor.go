package jetstream

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream/internal/conn"
	"github.com/edgepost/edgepost/transport/jetstream/internal/jsapi"
)

var errUnreadable = errors.New("the link may not read the stream's messages")

// anchors takes and checks the anchors of messages that are in their stream. It
// reads single messages back for that, in whichever way is allowed and safe.
type anchors struct {
	opts    *Options
	api     *jsapi.Client
	streams *jsapi.Streams
	leaf    *leafPath
	names   *namePool

	failedGets lockedMap[transport.Position, int] // how often a get through a leaf node went unanswered
}

// take reads back the message at seq, or else this node's last one.
func (an *anchors) take(ctx context.Context, stream string, seq uint64) (transport.Anchor, error) {
	// The cached info saves a round trip. Should the stream have been
	// re-created since, the anchor at worst fails to hold.
	describe := an.streams.Cached
	if seq == 0 {
		describe = an.streams.Fetch
	}
	info, err := describe(ctx, stream)
	if err != nil {
		return transport.Anchor{}, err
	}
	a := transport.Anchor{Stream: stream, Created: info.Created, Seq: cmp.Or(seq, info.State.LastSeq)}
	if a.Seq == 0 {
		return a, nil
	}
	found, err := an.readBack(ctx, info, a.Seq)
	switch {
	case errors.Is(err, errUnreadable):
		a.Denied = true
	case err != nil:
		return transport.Anchor{}, err
	case found.Seq >= max(seq, 1):
		a.Seq, a.Time, a.ID = found.Seq, found.Time, found.ID
	}
	return a, nil
}

// last anchors the last message on filter, or else this node's last one.
func (an *anchors) last(ctx context.Context, stream, filter string) (transport.Anchor, error) {
	info, err := an.streams.Cached(ctx, stream)
	if err != nil {
		return transport.Anchor{}, err
	}
	found, err := an.readByGet(ctx, info, jsapi.GetRequest{LastOn: filter})
	a := transport.Anchor{Stream: stream, Created: info.Created, Seq: found.Seq, Time: found.Time, ID: found.ID}
	if errors.Is(err, errUnreadable) {
		a.Denied, err = true, nil
	}
	return a, err
}

// holds reports whether the stream still has all that led up to a.
func (an *anchors) holds(ctx context.Context, a transport.Anchor) (bool, error) {
	info, err := an.streams.Fetch(ctx, a.Stream)
	if jsapi.Code(err) == jsapi.CodeNoStream {
		return false, nil
	}
	if err != nil || info.State.LastSeq < a.Seq {
		return false, err
	}
	same := info.CreatedAt(a.Created)
	if a.Time.IsZero() && a.ID == "" || info.State.FirstSeq > a.Seq {
		return same, nil
	}
	found, err := an.readBack(ctx, info, a.Seq)
	switch {
	case errors.Is(err, errUnreadable):
		return same, nil
	case err != nil:
		return false, err
	case found.Seq == a.Seq && a.Time.IsZero():
		return same && found.ID == a.ID, nil
	case found.Seq == a.Seq:
		// The message itself outweighs the stream's creation time.
		return found.Time.Equal(a.Time) && (a.ID == "" || found.ID == a.ID), nil
	case found.Seq > a.Seq, info.Config.Retention != jsapi.ByLimits:
		return same, nil
	case found.Seq == 0 && (info.Config.PerSubject > 0 || info.Config.Rollup):
		// A newer message on its subject may have replaced it.
		return same, nil
	}
	// Retention may have removed the message just now. If not, the stream has lost it.
	if info, err = an.streams.Fetch(ctx, a.Stream); err != nil {
		return false, err
	}
	return info.CreatedAt(a.Created) && info.State.FirstSeq > a.Seq, nil
}

// readBack returns the message at seq, in the best way that is allowed. Where
// that is by OwnSubjects, it returns the last of those messages instead.
//
// Behind a leaf node, a message that may be large is read through a consumer.
// Where no consumer is to be had it risks a get, but only twice.
func (an *anchors) readBack(ctx context.Context, info *jsapi.StreamInfo, seq uint64) (jsapi.Message, error) {
	if !an.leaf.leadsTo(info) || an.leaf.small.get(info.Config.Name) == seq {
		return an.readByGet(ctx, info, jsapi.GetRequest{Seq: seq})
	}
	at := transport.Position{Stream: info.Config.Name, Seq: seq}
	found, err := retryLagging(ctx, info, seq, func() (jsapi.Message, error) {
		if !an.isConfined() {
			return an.getByConsumer(ctx, info, jsapi.GetRequest{Seq: seq, HeadersOnly: true})
		}
		return an.lastOwn(info, func(own string) (jsapi.Message, error) {
			return an.getByConsumer(ctx, info, jsapi.GetRequest{LastOn: own, HeadersOnly: true})
		})
	})
	if !errors.Is(err, errUnreadable) || an.failedGets.get(at) >= 2 {
		return found, err
	}
	if found, err = an.readByGet(ctx, info, jsapi.GetRequest{Seq: seq}); errors.Is(err, conn.ErrNoAnswer) {
		an.failedGets.update(at, func(n int) int { return n + 1 })
	}
	return found, err
}

// readByGet is readBack by way of a get, which brings the message's data too.
func (an *anchors) readByGet(ctx context.Context, info *jsapi.StreamInfo, request jsapi.GetRequest) (jsapi.Message, error) {
	if !an.isConfined() {
		if found, err := an.api.Get(ctx, info.Config.Name, request); !conn.IsDenied(err) {
			return found, err
		}
	}
	if !info.Config.Direct {
		return jsapi.Message{}, errUnreadable
	}
	op := "DIRECT.GET." + info.Config.Name
	body, _ := json.Marshal(request) // cannot fail
	return retryLagging(ctx, info, request.Seq, func() (jsapi.Message, error) {
		if !an.isConfined() {
			if found, err := an.api.GetDirect(ctx, op, body); !conn.IsDenied(err) {
				return found, err
			}
		}
		found, err := an.lastOwn(info, func(own string) (jsapi.Message, error) { return an.api.GetDirect(ctx, op+"."+own, nil) })
		if conn.IsDenied(err) {
			err = errUnreadable
		}
		return found, err
	})
}

// isConfined reports whether the link is known to be allowed its own messages
// only. It then asks for no more, since the server logs each refusal as an error.
func (an *anchors) isConfined() bool {
	return len(an.opts.OwnSubjects) > 0 && len(an.opts.Consumers) > 0
}

// retryLagging calls read again while a replica that lags may have answered.
func retryLagging(ctx context.Context, info *jsapi.StreamInfo, seq uint64, read func() (jsapi.Message, error)) (jsapi.Message, error) {
	for tries := 1; ; tries++ {
		found, err := read()
		if err != nil || found.Seq >= seq || info.Config.Replicas <= 1 || tries == 5 {
			return found, err
		}
		if !backoff.Sleep(ctx, backoff.Delay(tries, 100*time.Millisecond, time.Second)) {
			return jsapi.Message{}, ctx.Err()
		}
	}
}

// lastOwn returns the latest message that read finds on the OwnSubjects in the stream.
func (an *anchors) lastOwn(info *jsapi.StreamInfo, read func(own string) (jsapi.Message, error)) (last jsapi.Message, err error) {
	err = errUnreadable
	for _, own := range an.opts.OwnSubjects {
		if !jsapi.Overlaps(info.Config.Subjects, own) {
			continue
		}
		var found jsapi.Message
		if found, err = read(own); err != nil {
			return jsapi.Message{}, err
		}
		if found.Seq > last.Seq {
			last = found
		}
	}
	return last, err
}

// get is [jsapi.Client.Get] for a message that may be large.
func (an *anchors) get(ctx context.Context, stream string, request jsapi.GetRequest) (jsapi.Message, error) {
	if an.leaf.exists {
		info, err := an.streams.Cached(ctx, stream)
		if err != nil {
			return jsapi.Message{}, err
		}
		if an.leaf.leadsTo(info) {
			if found, err := an.getByConsumer(ctx, info, request); !errors.Is(err, errUnreadable) {
				return found, err
			}
		}
	}
	return an.api.Get(ctx, stream, request)
}

// getByConsumer is get for a stream behind a leaf node. The answer to a get is
// a third larger than the message, or a few headers larger if it is direct. A
// consumer adds nothing, and can leave the data out.
func (an *anchors) getByConsumer(ctx context.Context, stream *jsapi.StreamInfo, request jsapi.GetRequest) (jsapi.Message, error) {
	if stream.Config.Retention == jsapi.AsWorkQueue {
		return jsapi.Message{}, errUnreadable
	}
	filter := cmp.Or(request.NextOn, request.LastOn)
	granted, err := an.names.borrow(filter)
	if err != nil {
		return jsapi.Message{}, fmt.Errorf("%w: %w", errUnreadable, err)
	}
	defer an.names.giveBack(granted)
	c := &consumers{api: an.api, leaf: an.leaf, filter: filter, stream: stream, granted: granted}
	cfg := c.ephemeral(max(request.Seq, 1) - 1)
	cfg.HeadersOnly = request.HeadersOnly
	if request.LastOn != "" {
		cfg.Deliver, cfg.StartSeq = "last", 0
	}
	var d delivery
	err = an.api.UnlessDenied("CONSUMER.CREATE."+stream.Config.Name+".*."+filter, func() (err error) {
		d, err = c.fetchLarge(ctx, cfg)
		return err
	})
	switch {
	case conn.IsDenied(err), jsapi.Code(err) == jsapi.CodeMaxConsumers:
		return jsapi.Message{}, fmt.Errorf("%w: %w", errUnreadable, err)
	case err != nil || filter == "" && d.msg.Seq != request.Seq:
		return jsapi.Message{}, err
	}
	return jsapi.Message{Seq: d.msg.Seq, Time: d.msg.Time, Data: d.msg.Data, ID: d.msg.Headers[wire.ID], Omitted: d.msg.Headers[transport.OmittedHeader]}, nil
}
