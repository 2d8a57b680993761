package jetstream

import (
	"cmp"
	"context"
	"errors"

	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/streamctl"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream/internal/jsapi"
)

// anchors takes and checks the anchors of messages that are in their stream.
type anchors struct {
	streams *jsapi.Streams
	getter  *getter
	packing bool

	held lockedMap[string, bool] // the streams in which this session has found an anchor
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
	found, err := an.getter.readBack(ctx, info, a.Seq)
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

// resume anchors the last message on filter, or else this node's last one, and
// checks the anchors with that answer where it can.
func (an *anchors) resume(ctx context.Context, stream, filter string, list []transport.Anchor) (last transport.Anchor, held bool, err error) {
	info, err := an.streams.Cached(ctx, stream)
	if err != nil {
		return last, false, err
	}
	found, err := an.getter.readByGet(ctx, info, jsapi.GetRequest{LastOn: filter})
	last = transport.Anchor{Stream: stream, Created: info.Created, Seq: found.Seq, Time: found.Time, ID: found.ID}
	if errors.Is(err, errUnreadable) {
		last.Denied = true
		return last, false, nil
	}
	for _, a := range list {
		if err != nil || found.Seq < a.Seq {
			return last, false, err
		}
		held, err = an.check(ctx, info, a, func() (jsapi.Message, error) {
			if found.Seq == a.Seq || an.getter.isConfined() {
				return found, nil
			}
			return an.getter.readBack(ctx, info, a.Seq)
		})
		if !held {
			return last, false, err
		}
	}
	return last, err == nil, err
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
	return an.check(ctx, info, a, func() (jsapi.Message, error) { return an.getter.readBack(ctx, info, a.Seq) })
}

// check is holds for a stream that reaches a. It calls readBack at most once.
func (an *anchors) check(ctx context.Context, info *jsapi.StreamInfo, a transport.Anchor, readBack func() (jsapi.Message, error)) (bool, error) {
	if a.Time.IsZero() && a.ID == "" || info.State.FirstSeq > a.Seq {
		return info.CreatedAt(a.Created), nil
	}
	found, err := readBack()
	if err == nil && found.Seq > a.Seq && an.mayBeUnpackedAgain(a, found) {
		found, err = an.lookPastLater(ctx, info, a)
	}
	if errors.Is(err, errUnreadable) {
		return info.CreatedAt(a.Created), nil
	}
	if err != nil {
		return false, err
	}
	held, err := an.judge(ctx, info, a, found)
	if held {
		an.held.set(a.Stream, true)
	}
	return held, err
}

// mayBeUnpackedAgain reports whether a message that lies past a may have been
// sent before it. A hub that was restored unpacks old packs at new sequences.
func (an *anchors) mayBeUnpackedAgain(a transport.Anchor, later jsapi.Message) bool {
	anchored, ours := ids.Parse(a.ID)
	found, _ := ids.Parse(later.ID)
	follows := found.Series == anchored.Series && found.N > anchored.N && anchored.String() == a.ID
	return an.packing && ours && !follows && !an.held.get(a.Stream)
}

// lookPastLater returns a's own message. If that was freed, along with all of the
// node's before it, it returns the first that is left.
func (an *anchors) lookPastLater(ctx context.Context, info *jsapi.StreamInfo, a transport.Anchor) (jsapi.Message, error) {
	found, err := an.getter.readOwn(ctx, info, a.Seq)
	if err != nil || found.Seq != 0 || info.Config.Description != streamctl.Mark || info.State.Holes == 0 {
		return found, err
	}
	return an.getter.firstOwn(ctx, info)
}

// mayHaveRemoved reports whether a message for which nothing was read back may
// have been removed on purpose, ahead of older ones.
func (an *anchors) mayHaveRemoved(info *jsapi.StreamInfo) bool {
	cfg, opts := &info.Config, an.getter.opts
	switch {
	case cfg.Description == streamctl.Mark && len(opts.OwnSubjects) == 0:
		return true // The link asked by sequence, and a rollback leaves no hole.
	case cfg.PerSubject == holesNotice && an.getter.isConfined():
		return false // Freeing makes no hole of a node's last message.
	}
	return cfg.PerSubject > 0 || cfg.Rollup // A newer message on its subject may have replaced it.
}

// judge reports whether what was read back for a shows that a holds.
func (an *anchors) judge(ctx context.Context, info *jsapi.StreamInfo, a transport.Anchor, found jsapi.Message) (bool, error) {
	same := info.CreatedAt(a.Created)
	switch {
	case found.Seq == a.Seq && a.Time.IsZero():
		return same && found.ID == a.ID, nil
	case found.Seq == a.Seq:
		// The message itself outweighs the stream's creation time.
		return found.Time.Equal(a.Time) && (a.ID == "" || found.ID == a.ID), nil
	case found.Seq > a.Seq, info.Config.Retention != jsapi.ByLimits:
		return same, nil
	case found.Seq == 0 && an.mayHaveRemoved(info):
		return same, nil
	}
	// Retention may have removed the message just now. If not, the stream has lost it.
	info, err := an.streams.Fetch(ctx, a.Stream)
	if err != nil {
		return false, err
	}
	return info.CreatedAt(a.Created) && info.State.FirstSeq > a.Seq, nil
}
