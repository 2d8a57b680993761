package outbox

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/transport"
)

const (
	// recheckInterval is how often an idle relay checks that the broker still
	// has what history could replace.
	recheckInterval = time.Hour
	// A pack that waits is asked about less often the longer it has waited.
	minPackInterval = 250 * time.Millisecond
	maxPackInterval = 5 * time.Minute
)

// lossDetector takes anchors, and checks them to learn whether the broker has
// lost messages that it acknowledged. It writes nothing to the store.
type lossDetector struct {
	cfg     *Config
	clock   *clocks
	resumer *resumer
	session transport.Session

	anchors    map[string]anchorList // by stream, as they are stored
	suspect    bool                  // a check must come before anything more is sent
	refuted    int                   // how many anchors were found not to hold
	checkedAt  time.Duration         // when the last complete check began
	created    map[string]time.Time  // of each stream, when a batch last began
	saidDenied bool                  // the log has said that a stream may not be read
}

// load reads the stored anchors. A damaged list is replaced by a void anchor
// that covers all that can be resent, so that the next check resends it.
func (d *lossDetector) load(t *txn, resendable laneRanges) error {
	d.anchors = map[string]anchorList{}
	prefix := kindKey(anchorKeys)
	for e, err := range intx.Under(t.keys, prefix) {
		if err != nil {
			return err
		}
		stream := string(e.Key[len(prefix):])
		d.anchors[stream] = decodeAnchors(stream, e.Value)
		if e.Damaged || len(d.anchors[stream]) == 0 {
			d.anchors[stream] = anchorList{{void: true, covers: resendable}}
		}
	}
	return nil
}

// recreated reports, once, that s has replaced the stream that was sent to. No
// Send fails to show that when another user of the link, such as a route, was
// the first to find the stream missing.
func (d *lossDetector) recreated(s transport.Stream) bool {
	before, known := d.created[s.Name]
	if list := d.anchors[s.Name]; !known && len(list) > 0 && !list[len(list)-1].point.Waiting {
		before, known = list[len(list)-1].point.Created, true
	}
	d.created[s.Name] = s.Created
	return known && !before.Equal(s.Created)
}

// due returns when a check could next confirm an anchor, or is routinely due.
func (d *lossDetector) due() time.Duration {
	due, wait := never, d.cfg.SyncWait
	for _, list := range d.anchors {
		open, newest := list.unconfirmed(), list[len(list)-1]
		newestAge := d.checkedAt - newest.at
		if len(open) == 0 && newestAge < d.cfg.HistoryAge { // History could still mend a loss.
			due = min(due, d.checkedAt+max(recheckInterval, d.cfg.Linger))
		}
		if len(open) > 0 && newest.point.Waiting { // A pack is yet to be unpacked.
			interval := min(max(newestAge, minPackInterval), maxPackInterval)
			due = min(due, d.checkedAt+interval+d.cfg.Linger)
		}
		if i := slices.IndexFunc(open, func(a anchor) bool { return !a.point.Waiting }); i >= 0 {
			// Checks stay half a sync wait apart, unless one can confirm all anchors sooner.
			firstRipe, allRipe, spaced := open[i].at+wait, newest.at+wait, d.checkedAt+wait/2
			due = min(due, max(firstRipe, min(spaced, allRipe))+d.cfg.Linger)
		}
	}
	return due
}

// check anchors the new acknowledgements and checks the earlier anchors. It
// returns the anchors to store or, for the first stream that fails, the loss.
func (d *lossDetector) check(ctx context.Context, acks *acks, ws windows, start time.Duration) (map[string]anchorList, *loss, error) {
	// New anchors are taken first. One that was taken after the check could
	// follow a loss, and would then wrongly vouch for the anchors before it.
	fresh := make(map[string]anchor, len(acks.streams))
	for _, stream := range slices.Sorted(maps.Keys(acks.streams)) {
		a, err := d.take(ctx, stream, acks)
		if err != nil {
			return nil, nil, fmt.Errorf("read back from stream %s: %w", stream, err)
		}
		fresh[stream] = a
	}
	lists := make(map[string]anchorList, len(d.anchors))
	for _, stream := range slices.Sorted(maps.Keys(d.anchors)) {
		list := slices.Clone(d.anchors[stream])
		switch holds, err := d.review(ctx, list, start); {
		case err != nil:
			return nil, nil, fmt.Errorf("check that stream %s still has what it acknowledged: %w", stream, err)
		case !holds:
			lost, err := d.findLoss(ctx, stream, list, ws)
			return nil, lost, err
		}
		lists[stream] = list
	}
	for stream, a := range fresh {
		// A confirmed anchor vouches for those before it, so they must be confirmed too.
		a.confirmed = d.isRipe(&a, start) && len(lists[stream].unconfirmed()) == 0
		lists[stream] = lists[stream].with(a)
	}
	return lists, nil, nil
}

func (d *lossDetector) holds(ctx context.Context, a anchor) (bool, error) {
	if a.void {
		d.refuted++
		return false, nil
	}
	holds, err := d.session.Holds(ctx, a.point)
	if err == nil && !holds {
		d.refuted++
	}
	return holds, err
}

// isRipe reports whether a's sync wait had ended when a check began at start.
func (d *lossDetector) isRipe(a *anchor, start time.Duration) bool {
	return !a.point.Waiting && (a.synced || d.cfg.SyncWait == 0 || a.at+d.cfg.SyncWait <= start)
}

// stillHolds checks an anchor that the later ones do not vouch for. If the
// stream does not hold it, those are void too.
func (d *lossDetector) stillHolds(ctx context.Context, list anchorList, n int) (bool, error) {
	holds, err := d.holds(ctx, list[n])
	for i := n; i < len(list) && !holds; i++ {
		list[i].void = true
	}
	return holds && err == nil, err
}

// holdsEnd checks the newest anchor. One that was made from an acknowledgement
// was stored with no check of the one before, which the stream may have lost
// while it was in use. So after a break that one is checked too.
func (d *lossDetector) holdsEnd(ctx context.Context, list anchorList) (bool, error) {
	n := len(list) - 1
	end := anchorList{list[n]}
	if d.suspect && n > 0 && list[n].fromAck() {
		end = append(end, list[n-1])
	}
	if d.suspect && d.resumer.holds(ctx, d.session, end) {
		return true, nil
	}
	if holds, err := d.holds(ctx, list[n]); err != nil || !holds || len(end) == 1 {
		return holds && err == nil, err
	}
	return d.stillHolds(ctx, list, n-1)
}

// review reports whether the stream holds all of list. If so, it confirms in
// list the anchors whose sync wait had ended when the check began at start.
func (d *lossDetector) review(ctx context.Context, list anchorList, start time.Duration) (bool, error) {
	if holds, err := d.holdsEnd(ctx, list); !holds {
		return false, err
	}
	newest := list[len(list)-1]
	ripe := -1 // the newest anchor whose sync wait has ended
	for i := len(list) - len(list.unconfirmed()); i < len(list); i++ {
		a := &list[i]
		d.land(a)
		if d.isRipe(a, start) {
			ripe = i
		}
	}
	// A waiting anchor holds as long as its pack waits, which says nothing of
	// the stream. So the anchor to be confirmed is checked as well.
	if ripe >= 0 && newest.point.Waiting {
		if holds, err := d.stillHolds(ctx, list, ripe); !holds {
			return false, err
		}
	}
	for i := range ripe + 1 {
		list[i].confirmed = true
	}
	return true, nil
}

// findLoss walks back from the newest anchor of list, which the stream does not
// hold, to the first that it does hold.
func (d *lossDetector) findLoss(ctx context.Context, stream string, list anchorList, ws windows) (*loss, error) {
	kept := len(list) - 1
	for ; kept > 0; kept-- {
		holds, err := d.holds(ctx, list[kept-1])
		if err != nil {
			return nil, fmt.Errorf("find out what stream %s has lost: %w", stream, err)
		}
		if holds {
			break
		}
	}
	l := &loss{stream: stream, ranges: list[kept:].covered(), kept: list[:kept]}
	// An anchor that was stored with no check may cover what was sent after a loss.
	checked := kept + 1
	for checked < len(list) && !list[checked].fromAck() {
		checked++
	}
	d.findSurvivor(ctx, l, list[kept:checked].covered(), ws)
	return l, nil
}

// findSurvivor anchors the message that the stream now ends in, if that is among
// the candidates. Its lane is almost surely whole up to there, which is enough to
// keep a report exact. It is not enough to skip a resend: after an earlier loss,
// a message can lie in the stream behind a later one.
func (d *lossDetector) findSurvivor(ctx context.Context, l *loss, candidates laneRanges, ws windows) {
	end, err := d.session.Anchor(ctx, l.stream, 0)
	id, _ := ids.Parse(end.ID)
	// A copy, or what was sent since the last checkpoint, may have come after
	// the loss.
	if retry := ws.of(retryLog); err != nil || id.String() != end.ID || retry.lane.tail.Load() > retry.stored {
		return
	}
	for _, w := range ws {
		r, sent := candidates[w.lane.number]
		if held, _, ok := r.split(id); sent && ok && !w.lane.holdsCopies() && held.last <= w.stored {
			l.survived = laneRanges{w.lane.number: held}
			l.kept = l.kept.with(anchor{point: end, at: d.clock.now(), covers: l.survived})
			return
		}
	}
}
