package outbox

import (
	"context"
	"errors"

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
// session. But a gap can stay behind from a loss that is being healed, or from a
// dead letter that was passed and then put back. Both therefore remove the
// stream's resumeKey. It is stored again together with a fence, which is an anchor at
// this node's last message, and only what lies past the anchors is believed.
type resumer struct {
	cfg     *Config
	storage *storage
	sender  *sender

	fenced  map[string]bool // the streams that have a resumeKey
	doubted map[string]bool // those that need a new fence all the same
	asked   map[string]bool // those that were asked since the windows were loaded
	behind  bool            // more than is stored as sent may have been sent before that

	told map[string]transport.Anchor // the last messages that holds has learnt of since then
}

// load starts afresh, from windows that are at their stored positions.
func (r *resumer) load(t *txn, ws windows) error {
	r.fenced, r.asked, r.behind = map[string]bool{}, map[string]bool{}, false
	r.told = map[string]transport.Anchor{}
	for _, w := range ws {
		r.behind = r.behind || w.lane.spent.Load() > w.stored
	}
	prefix := kindKey(resumeKeys)
	for e, err := range intx.Under(t.keys, prefix) {
		if err != nil {
			return err
		}
		r.fenced[string(e.Key[len(prefix):])] = !e.Damaged
	}
	return nil
}

// abandoned notes the streams in which acknowledgements that are given up may
// have left a gap. Those are all, unless a broken session is the only reason.
func (r *resumer) abandoned(acks *acks, broken bool) {
	for name, s := range acks.streams {
		if !broken || s.wentBack || !s.stream.Adjacent {
			r.doubted[name] = true
		}
	}
}

// saved notes the fences that were stored with acks.
func (r *resumer) saved(acks *acks) {
	for name, s := range acks.streams {
		if s.fence {
			r.fenced[name], r.doubted[name] = true, false
		}
	}
}

func (r *resumer) trusts(stream string, anchors anchorList) bool {
	return r.fenced[stream] && !r.doubted[stream] && len(anchors) > 0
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
	if !can || !r.fenced[name] {
		return false
	}
	last, held, err := link.Resume(ctx, name, r.filter(), points...)
	if held && err == nil {
		r.told[name] = last
	}
	return held && err == nil
}

func (r *resumer) filter() string { return subject.Join(r.cfg.Prefix, ">") }

// due reports whether the stream should be asked before the batch is sent to it.
func (r *resumer) due(b *batch, anchors anchorList) bool {
	_, can := b.session.(transport.Resumer)
	name := b.stream.Name
	return can && b.stream.Adjacent && !r.asked[name] && (r.behind || !r.trusts(name, anchors))
}

// ask adds to acks what the batch's stream turns out to have, or else a fence
// if the stream needs one. It returns nil if it added nothing.
func (r *resumer) ask(ctx context.Context, b *batch, anchors anchorList) (*streamAcks, error) {
	name := b.stream.Name
	r.asked[name] = true
	newest, _ := anchors.newest()
	if newest.point.Waiting {
		return nil, nil // The anchor names the last pack that was acknowledged.
	}
	last, told := r.told[name]
	if !told {
		var err error
		if last, _, err = b.session.(transport.Resumer).Resume(ctx, name, r.filter()); err != nil {
			return nil, err
		}
	}
	if !r.trusts(name, anchors) {
		s := r.sender.acks.of(b.stream, r.sender.clock.now())
		s.point, s.fence = &last, true
		return s, nil
	}
	if last.Seq <= newest.point.Seq {
		return nil, nil
	}
	w, seq, err := r.pending(ctx, last.ID)
	if w == nil || err != nil {
		return nil, err
	}
	s, err := r.sender.pass(w, seq)
	if s != nil {
		s.point = &last
	}
	return s, err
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
