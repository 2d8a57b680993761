package outbox

import (
	"fmt"

	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/store"
)

// loss is what a stream acknowledged and may no longer have.
type loss struct {
	stream   string
	ranges   laneRanges // what has to be sent again
	survived laneRanges // a part of that which the stream seems to have after all
	kept     anchorList // the anchors that the stream still holds
}

// repair makes the lost messages pending again, reports those that history no
// longer has, and stores the anchors that are left. t must have read all lanes.
func (l *loss) repair(t *txn, ws windows) error {
	for _, w := range ws {
		lt := t.openedLane(w.lane.number)
		if lost, ok := l.ranges[lt.lane.number]; ok {
			if err := l.noteMissing(t, lt, lost); err != nil {
				return err
			}
			if err := l.rewind(t, lt, lost); err != nil {
				return err
			}
		}
	}
	if err := returnCopies(t); err != nil {
		return err
	}
	if err := forbidResuming(t.keys); err != nil {
		return err
	}
	if len(l.kept) == 0 {
		return t.keys.Delete(anchorKey(l.stream))
	}
	return t.keys.Put(anchorKey(l.stream), l.kept.encode())
}

// noteMissing reports the part of lost that did not survive in the stream, and
// that history no longer has.
func (l *loss) noteMissing(t *txn, lt *laneTxn, lost seqRange) error {
	survivor := l.survived[lt.lane.number].lastID
	if _, rest, ok := lost.split(survivor); ok && survivor.N > 0 {
		lost = rest
	}
	if lost.last > lt.state.removed {
		lost.last, lost.lastID = lt.state.removed, lt.state.removedID
	}
	// If the last message removed comes before the range, the range is only holes.
	onlyHoles := lost.lastID == survivor || lost.lastID.Series == lost.firstID.Series && lost.lastID.N < lost.firstID.N
	if lost.first > lost.last || lt.lane.number == replayLog || onlyHoles && !lt.lane.holdsCopies() {
		return nil
	}
	return noteGap(t, Gap{
		Lane: lt.lane.cfg.Name, First: lost.firstID.String(), Last: lost.lastID.String(), Count: lost.last - lost.first + 1,
		Cause: fmt.Sprintf("stream %s lost them, and history no longer reaches that far", l.stream),
	})
}

// rewind makes the lane pending from the start of lost, or from as far back as
// history reaches. Messages in between that went to another stream go again
// too, since their subjects may belong to a different stream by now.
func (l *loss) rewind(t *txn, lt *laneTxn, lost seqRange) error {
	s := &lt.state
	if lost.first > min(s.sent, lost.last) {
		return nil
	}
	from := max(lost.first-1, s.removed)
	var before, again uint64
	for e, err := range lt.log.Scan(s.removed + 1) {
		if err != nil {
			return err
		}
		if e.Seq > s.sent {
			break
		}
		if !isStub(e.Value) && e.Seq > from {
			again++
		} else if !isStub(e.Value) {
			before++
		}
	}
	s.protected = max(s.protected, s.sent)
	s.sent, s.untold = from, nil
	s.pending += again
	s.acked = less(s.acked, again)
	// Upkeep counts afresh what stays history.
	s.confirmed, s.confirmable = s.removed, min(s.confirmable, from)
	s.unconfirmed, s.history, s.historyBytes, s.ages = before, 0, 0, nil
	if again > 0 {
		t.cfg.Logger.Warn("the broker lost acknowledged messages, so they are sent again", "stream", l.stream, "lane", lt.lane.cfg.Name, "messages", again)
	}
	return nil
}

// Gap is a range of a lane that is missing and cannot be sent again.
type Gap struct {
	Lane string `json:"lane"`
	// First and Last are message IDs, and Count is how many were given out
	// from one through the other. If the message before the gap was the last of
	// its series, First may be the next number in that series.
	First string `json:"first"`
	Last  string `json:"last"`
	Count uint64 `json:"count"`
	Cause string `json:"cause"`
}

// maxGaps is how many of the latest gaps the status keeps.
const maxGaps = 16

func noteGap(t *txn, g Gap) error {
	t.cfg.Logger.Error("messages are missing for good", "lane", g.Lane, "first", g.First, "last", g.Last, "count", g.Count, "cause", g.Cause)
	gaps, err := readGaps(t.keys)
	if err != nil {
		return err
	}
	gaps = append(gaps[max(0, len(gaps)+1-maxGaps):], g)
	var w record.Writer
	w.Uint(uint64(len(gaps)))
	for _, g := range gaps {
		w.Text(g.Lane)
		w.Text(g.First)
		w.Text(g.Last)
		w.Uint(g.Count)
		w.Text(g.Cause)
	}
	return t.keys.Put(kindKey(gapKeys), w)
}

func readGaps(keys store.Keys) (gaps []Gap, err error) {
	rec, err := optional(keys, kindKey(gapKeys))
	r := record.Read(rec)
	for range r.Count() {
		gaps = append(gaps, Gap{Lane: r.Text(), First: r.Text(), Last: r.Text(), Count: r.Uint(), Cause: r.Text()})
	}
	return gaps, err
}
