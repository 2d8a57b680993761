package outbox

import (
	"context"
	"errors"
	"slices"

	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

// resumer spares a lane from sending again what a broken session or a crashed
// run had delivered. It asks the stream for this node's last message, and takes
// that as the acknowledgement of its lane up to there.
//
// That is true only if the lane has no gap in the stream. An adjacent stream
// gets none by itself, since it loses messages only at its end and with the
// session. But a gap can stay behind from a loss that is being healed, from a
// batch that failed, or from a dead letter that was passed and then put back. Each
// therefore removes the stream's resumeKey. It is stored again together with a fence, which
// is an anchor at this node's last message, and only what lies past the anchors is believed.
type resumer struct {
	cfg     *Config
	storage *storage
	sender  *sender

	streams map[string]*resumable
	behind  bool // more than is stored as sent may have been sent before the windows were loaded
}

// resumable is what the resumer knows of one stream.
type resumable struct {
	fenced  bool // it has a resumeKey
	doubted bool // it needs a new fence all the same, since that key could not be removed
	// fenceFailed says that the latest try at a fence got no answer. The last
	// message may be another's, and too large for a link that keeps breaking.
	fenceFailed bool

	// These count from when the windows were loaded.
	asked bool
	told  *transport.Anchor // its last message, if holds has learnt of that
}

func (s *resumable) trusted(anchors anchorList) bool {
	return s.fenced && !s.doubted && len(anchors) > 0
}

func (r *resumer) of(stream string) *resumable {
	if r.streams[stream] == nil {
		r.streams[stream] = &resumable{}
	}
	return r.streams[stream]
}

// load starts afresh, from windows that are at their stored positions.
func (r *resumer) load(t *txn, ws windows) error {
	for _, s := range r.streams {
		*s = resumable{doubted: s.doubted, asked: s.fenceFailed}
	}
	r.behind = slices.ContainsFunc(ws, func(w *window) bool { return w.lane.spent.Load() > w.stored })
	prefix := kindKey(resumeKeys)
	for e, err := range intx.Under(t.keys, prefix) {
		if err != nil {
			return err
		}
		r.of(string(e.Key[len(prefix):])).fenced = !e.Damaged
	}
	return nil
}

// doubt notes that a lane may have a gap in the stream.
func (r *resumer) doubt(ctx context.Context, stream string) {
	s := r.of(stream)
	s.told = nil
	if s.fenced {
		err := r.storage.update(ctx, func(t *txn) error { return t.keys.Delete(resumeKey(stream)) })
		s.fenced, s.doubted = false, err != nil
	}
}

// saved notes the fences that were stored with acks.
func (r *resumer) saved(acks *acks) {
	for name, a := range acks.streams {
		if s := r.of(name); a.fence {
			s.fenced, s.doubted = true, false
		}
	}
}

// holds reports whether a stream surely holds the anchors, and learns its last
// message in the same round trip. False leaves the question open.
func (r *resumer) holds(ctx context.Context, session transport.Session, list anchorList) bool {
	link, can := session.(transport.Resumer)
	var points []transport.Anchor
	for _, a := range list {
		can = can && !a.void && a.point.Pack == ""
		points = append(points, a.point)
	}
	name := points[0].Stream
	if !can || !r.of(name).fenced || r.cfg.Prefix == "" {
		return false
	}
	last, held, err := link.Resume(ctx, name, subject.Join(r.cfg.Prefix, ">"), points...)
	if held && err == nil {
		r.of(name).told = &last
	}
	return held && err == nil
}

// due reports whether the stream should be asked before the batch is sent to it.
func (r *resumer) due(b *batch, anchors anchorList) bool {
	_, can := b.session.(transport.Resumer)
	s := r.of(b.stream.Name)
	return can && b.stream.Adjacent && !s.asked && (r.behind || !s.trusted(anchors))
}

// ask adds to acks what the batch's stream turns out to have, or else a fence
// if the stream needs one. It returns nil if it added nothing.
func (r *resumer) ask(ctx context.Context, b *batch, anchors anchorList) (*streamAcks, error) {
	s := r.of(b.stream.Name)
	s.asked = true
	newest, _ := anchors.newest()
	if newest.point.Waiting {
		return nil, nil // The anchor names the last pack that was acknowledged.
	}
	trusted := s.trusted(anchors)
	last, err := r.last(ctx, b, anchors)
	if err != nil {
		s.fenceFailed = !trusted
		return nil, err
	}
	if !trusted {
		fence := r.sender.acks.of(b.stream, r.sender.clock.now())
		fence.point, fence.fence = &last, true
		return fence, nil
	}
	if last.Seq <= newest.point.Seq {
		return nil, nil
	}
	w, seq, err := r.pending(ctx, last.ID)
	if w == nil || err != nil {
		return nil, err
	}
	passed, err := r.sender.pass(w, seq)
	if passed != nil {
		passed.point = &last
	}
	return passed, err
}

// last anchors this node's last message. With no prefix to tell that by, a fence
// lies at the stream's end, and a lane goes by the subject that it sends next.
func (r *resumer) last(ctx context.Context, b *batch, anchors anchorList) (transport.Anchor, error) {
	s := r.of(b.stream.Name)
	switch {
	case s.told != nil:
		return *s.told, nil
	case len(anchors) == 0 && !r.behind: // Nothing was ever sent there.
		return transport.Anchor{Stream: b.stream.Name, Created: b.stream.Created}, nil
	}
	filter := subject.Join(r.cfg.Prefix, ">")
	if r.cfg.Prefix == "" && s.trusted(anchors) {
		filter = b.subject
	}
	last, _, err := b.session.(transport.Resumer).Resume(ctx, b.stream.Name, filter)
	return last, err
}

// pending finds the message with that ID among those that wait in their own
// lane. The window is nil for any other: a copy goes out of its lane's order.
func (r *resumer) pending(ctx context.Context, header string) (w *window, seq uint64, err error) {
	id, ok := ids.Parse(header)
	if !ok || id.String() != header {
		return nil, 0, nil
	}
	err = r.storage.view(ctx, func(t *txn) error {
		lt, at, err := locate(t, header)
		if err != nil {
			return err
		}
		e, err := lt.entry(at)
		if e.whole() && e.id == id && at > lt.state.sent {
			w, seq = r.sender.windows.of(lt.lane.number), at
		}
		return err
	})
	if errors.Is(err, store.ErrNotFound) {
		return nil, 0, nil
	}
	return w, seq, err
}
