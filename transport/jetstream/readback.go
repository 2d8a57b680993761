package jetstream

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream/internal/conn"
	"github.com/edgepost/edgepost/transport/jetstream/internal/jsapi"
)

var errUnreadable = errors.New("the link may not read the stream's messages")

// getter reads single messages back, in whichever way is allowed and safe.
type getter struct {
	opts    *Options
	api     *jsapi.Client
	streams *jsapi.Streams
	leaf    *leafPath
	names   *namePool

	failedGets lockedMap[transport.Position, int] // how often a get through a leaf node went unanswered
}

// readBack returns the message at seq, in the best way that is allowed. Where
// that is by OwnSubjects, it returns the last of those messages instead.
//
// Behind a leaf node, a message that may be large is read through a consumer.
// Where no consumer is to be had it risks a get, but only twice.
func (g *getter) readBack(ctx context.Context, info *jsapi.StreamInfo, seq uint64) (jsapi.Message, error) {
	if !g.leaf.leadsTo(info) || g.leaf.small.get(info.Config.Name) == seq {
		return g.readByGet(ctx, info, jsapi.GetRequest{Seq: seq})
	}
	at := transport.Position{Stream: info.Config.Name, Seq: seq}
	found, err := retryLagging(ctx, info, seq, func() (jsapi.Message, error) {
		if !g.isConfined() {
			return g.getByConsumer(ctx, info, jsapi.GetRequest{Seq: seq, HeadersOnly: true})
		}
		return g.lastOwn(info, func(own string) (jsapi.Message, error) {
			return g.getByConsumer(ctx, info, jsapi.GetRequest{LastOn: own, HeadersOnly: true})
		})
	})
	if !errors.Is(err, errUnreadable) || g.failedGets.get(at) >= 2 {
		return found, err
	}
	if found, err = g.readByGet(ctx, info, jsapi.GetRequest{Seq: seq}); errors.Is(err, conn.ErrNoAnswer) {
		g.failedGets.update(at, func(n int) int { return n + 1 })
	}
	return found, err
}

// readByGet is readBack by way of a get, which brings the message's data too.
func (g *getter) readByGet(ctx context.Context, info *jsapi.StreamInfo, request jsapi.GetRequest) (jsapi.Message, error) {
	if !g.isConfined() {
		if found, err := g.api.Get(ctx, info.Config.Name, request); !conn.IsDenied(err) {
			return found, err
		}
	}
	if !info.Config.Direct {
		return jsapi.Message{}, errUnreadable
	}
	op := "DIRECT.GET." + info.Config.Name
	body, _ := json.Marshal(request) // cannot fail
	return retryLagging(ctx, info, request.Seq, func() (jsapi.Message, error) {
		if !g.isConfined() {
			if found, err := g.api.GetDirect(ctx, op, body); !conn.IsDenied(err) {
				return found, err
			}
		}
		found, err := g.lastOwn(info, func(own string) (jsapi.Message, error) { return g.api.GetDirect(ctx, op+"."+own, nil) })
		if conn.IsDenied(err) {
			err = errUnreadable
		}
		return found, err
	})
}

// isConfined reports whether the link is known to be allowed its own messages
// only. It then asks for no more, since the server logs each refusal as an error.
func (g *getter) isConfined() bool {
	return len(g.opts.OwnSubjects) > 0 && len(g.opts.Consumers) > 0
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
func (g *getter) lastOwn(info *jsapi.StreamInfo, read func(own string) (jsapi.Message, error)) (last jsapi.Message, err error) {
	err = errUnreadable
	for _, own := range g.opts.OwnSubjects {
		if !subject.Overlaps(info.Config.Subjects, own) {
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

// readOwn returns the message at seq if it is on the OwnSubjects. It takes a
// consumer, which is the only way to an earlier message for a confined link.
func (g *getter) readOwn(ctx context.Context, info *jsapi.StreamInfo, seq uint64) (jsapi.Message, error) {
	return g.lastOwn(info, func(own string) (jsapi.Message, error) {
		found, err := g.getByConsumer(ctx, info, jsapi.GetRequest{Seq: seq, NextOn: own, HeadersOnly: true})
		if found.Seq != seq {
			return jsapi.Message{}, err
		}
		return found, err
	})
}

// firstOwn returns the earliest message on the OwnSubjects, through a consumer as readOwn does.
func (g *getter) firstOwn(ctx context.Context, info *jsapi.StreamInfo) (jsapi.Message, error) {
	return g.lastOwn(info, func(own string) (jsapi.Message, error) {
		return g.getByConsumer(ctx, info, jsapi.GetRequest{Seq: 1, NextOn: own, HeadersOnly: true})
	})
}

// get is [jsapi.Client.Get] for a message that may be large.
func (g *getter) get(ctx context.Context, stream string, request jsapi.GetRequest) (jsapi.Message, error) {
	if g.leaf.exists {
		info, err := g.streams.Cached(ctx, stream)
		if err != nil {
			return jsapi.Message{}, err
		}
		if g.leaf.leadsTo(info) {
			if found, err := g.getByConsumer(ctx, info, request); !errors.Is(err, errUnreadable) {
				return found, err
			}
		}
	}
	return g.api.Get(ctx, stream, request)
}

// getByConsumer is get for a stream behind a leaf node. The answer to a get is
// a third larger than the message, or a few headers larger if it is direct. A
// consumer adds nothing, and can leave the data out.
func (g *getter) getByConsumer(ctx context.Context, stream *jsapi.StreamInfo, request jsapi.GetRequest) (jsapi.Message, error) {
	if stream.Config.Retention == jsapi.AsWorkQueue {
		return jsapi.Message{}, errUnreadable
	}
	filter := cmp.Or(request.NextOn, request.LastOn)
	granted, err := g.names.borrow(filter)
	if err != nil {
		return jsapi.Message{}, fmt.Errorf("%w: %w", errUnreadable, err)
	}
	defer g.names.giveBack(granted)
	c := &consumers{api: g.api, leaf: g.leaf, filter: filter, stream: stream, granted: granted}
	cfg := c.ephemeral(max(request.Seq, 1) - 1)
	cfg.HeadersOnly = request.HeadersOnly
	if request.LastOn != "" {
		cfg.Deliver, cfg.StartSeq = "last", 0
	}
	var d delivery
	err = g.api.UnlessDenied("CONSUMER.CREATE."+stream.Config.Name+".*."+filter, func() (err error) {
		d, err = c.fetchLarge(ctx, cfg)
		return err
	})
	switch {
	case conn.IsDenied(err), jsapi.Code(err) == jsapi.CodeMaxConsumers:
		return jsapi.Message{}, fmt.Errorf("%w: %w", errUnreadable, err)
	case err != nil || filter == "" && d.msg.Seq != request.Seq:
		return jsapi.Message{}, err
	}
	return jsapi.Message{Seq: d.msg.Seq, Subject: d.msg.Subject, Time: d.msg.Time, Data: d.msg.Data, ID: d.msg.Headers[wire.ID], Omitted: d.msg.Headers[transport.OmittedHeader]}, nil
}
