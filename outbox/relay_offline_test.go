package outbox

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/transport"
)

// memorySession is a broker with one stream, which keeps only message IDs.
type memorySession struct {
	transport.Session
	stored  []string
	loseAck string // the message with this ID is stored, and not acknowledged
}

func (s *memorySession) Done() <-chan struct{} { return nil }

func (s *memorySession) Stream(context.Context, string) (transport.Stream, error) {
	return transport.Stream{Name: "S"}, nil
}

func (s *memorySession) Send(_ context.Context, _ string, src transport.Source) (uint64, error) {
	for msgs := src.Next(1000); len(msgs) > 0; msgs = src.Next(1000) {
		for _, m := range msgs {
			s.stored = append(s.stored, m.Headers[wire.ID])
			if m.Headers[wire.ID] == s.loseAck {
				return 0, errors.New("no answer")
			}
			src.Acked(1)
		}
	}
	return uint64(len(s.stored)), nil
}

func (s *memorySession) Anchor(_ context.Context, stream string, seq uint64) (transport.Anchor, error) {
	if seq == 0 {
		seq = uint64(len(s.stored))
	}
	a := transport.Anchor{Stream: stream, Seq: seq}
	if 0 < seq && seq <= uint64(len(s.stored)) {
		a.ID, a.Time = s.stored[seq-1], time.Unix(1, 0)
	}
	return a, nil
}

func (s *memorySession) Holds(_ context.Context, a transport.Anchor) (bool, error) {
	return a.Seq <= uint64(len(s.stored)) && s.stored[a.Seq-1] == a.ID, nil
}

// byHand returns a relay that a test drives call by call.
func (r *rig) byHand() (*relay, *memorySession) {
	relay, session := newRelay(r.Outbox, nil), &memorySession{}
	relay.session, relay.detector.session = session, session
	r.must(relay.load(r.t.Context()))
	return relay, session
}

func (r *rig) sendBatch(relay *relay) {
	r.t.Helper()
	_, err := relay.send(r.t.Context())
	r.must(err)
}

// sendAndAnchor sends three new messages, and returns their IDs.
func (r *rig) sendAndAnchor(relay *relay) []string {
	r.t.Helper()
	ids := r.put(numbered(0, 3, 4)...)
	r.sendBatch(relay)
	r.must(relay.checkpoint(r.t.Context()))
	return ids
}

func TestTheDetectorWalksBackToTheNewestAnchorThatIsHeld(t *testing.T) {
	r := offline(t, Config{})
	relay, session := r.byHand()
	sent := slices.Concat(r.sendAndAnchor(relay), r.sendAndAnchor(relay), r.sendAndAnchor(relay))
	session.stored = session.stored[:4]

	_, lost, err := relay.detector.check(t.Context(), relay.acks, relay.windows, r.clock.now())
	r.must(err)
	if lost == nil {
		t.Fatal("it found no loss")
	}
	if got := lost.ranges[defaultLog]; got.first != 4 || got.last != 9 || lost.survived[defaultLog].last != 4 {
		t.Errorf("got %+v", lost)
	}
	r.must(relay.heal(t.Context(), lost))
	r.sendBatch(relay)
	r.wantSame("the stream", session.stored, slices.Concat(sent[:4], sent[3:]))
}

func TestTheDetectorConfirmsOnlyAfterTheSyncWait(t *testing.T) {
	r := offline(t, Config{SyncWait: time.Hour})
	relay, _ := r.byHand()
	r.sendAndAnchor(relay)
	for _, want := range []uint64{0, 3} {
		r.age(40 * time.Minute)
		r.must(relay.checkpoint(t.Context()))
		if got := r.state().confirmable; got != want {
			t.Errorf("%d are confirmed, want %d", got, want)
		}
	}
}

func TestALossSinceTheLastCheckpointFailsTheReadBack(t *testing.T) {
	r := offline(t, Config{})
	relay, session := r.byHand()
	r.put(numbered(0, 3, 4)...)
	r.sendBatch(relay)
	session.stored[2] = "another's"
	if err := relay.checkpoint(t.Context()); err == nil || !strings.Contains(err.Error(), "another's") || r.state().sent != 0 {
		t.Errorf("got %v, and %d are stored as sent", err, r.state().sent)
	}
}

func TestTheSenderRepeatsAMessageWhoseAcknowledgementNeverCame(t *testing.T) {
	r := offline(t, Config{})
	relay, session := r.byHand()
	sent := r.put(numbered(0, 3, 4)...)
	session.loseAck = sent[1]
	r.sendBatch(relay)
	if s := r.status(); s.Pending != 2 || !strings.Contains(s.Lanes[0].Stalled, sent[1]) || !relay.detector.suspect {
		t.Errorf("got %+v", s)
	}
	session.loseAck = ""
	r.age(time.Second)
	r.sendBatch(relay)
	r.wantSame("the stream", session.stored, slices.Concat(sent[:2], sent[1:]))
}

func TestTheReaderRemovesWhatExpiredAndProtectsWhatCouldBeDropped(t *testing.T) {
	r := offline(t, Config{})
	r.put(expiring(time.Hour, "expired"), latest("a", "protected"))
	r.age(2 * time.Hour)
	w := &window{lane: r.storage.lanes[defaultLog]}
	reader := reader{storage: r.storage, control: r.control, retry: &window{}}
	for _, c := range []struct {
		hasStream bool
		queued    int
		protected uint64
	}{{false, 0, 0}, {true, 1, 2}} {
		_, err := reader.fill(t.Context(), w, 1000, func(*item) bool { return c.hasStream })
		r.must(err)
		if s := r.state(); len(w.queue) != c.queued || s.protected != c.protected || s.dropped.Expired != 1 {
			t.Errorf("%+v: %d are queued: %+v", c, len(w.queue), s)
		}
	}
}

func TestAWindowPassesTrailingHolesOnlyOnceAllBeforeThemIsAcknowledged(t *testing.T) {
	w := &window{lane: &lane{cfg: Lane{Share: 1}}}
	items := []item{{after: cursor{seq: 1, messages: 1}}, {after: cursor{seq: 3, messages: 2}}}
	w.load(items, cursor{seq: 5, messages: 2})
	w.hand()
	w.hand()
	for i, want := range []uint64{1, 5} {
		w.ack(&items[i])
		if w.acked.seq != want {
			t.Errorf("acknowledgement %d moved it to %d, want %d", i+1, w.acked.seq, want)
		}
	}
}

func TestALaterProofVouchesForAnEarlierOneOnlyWithoutASilence(t *testing.T) {
	var s streamAcks
	for _, p := range []proof{{seq: 5}, {seq: 9}, {seq: 7}, {seq: 12, afterSilence: true}} {
		s.prove(p, nil)
	}
	if len(s.proofs) != 2 || s.proofs[0].seq != 9 || s.proofs[1].seq != 12 {
		t.Errorf("got %+v", s.proofs)
	}
}

func TestMergedAnchorsStillCoverAllThatWasSent(t *testing.T) {
	var list anchorList
	for seq := uint64(1); seq <= 100; seq++ {
		id := ids.ID{N: seq}
		list = list.with(anchor{at: time.Duration(seq), covers: laneRanges{defaultLog: {seq, seq, id, id}}})
	}
	next := uint64(1)
	for _, a := range decodeAnchors("S", list.encode()) {
		if r := a.covers[defaultLog]; r.first != next {
			t.Fatalf("%+v follows %d", r, next-1)
		}
		next = a.covers[defaultLog].last + 1
	}
	if len(list) != maxAnchors || next != 101 {
		t.Errorf("%d anchors reach %d", len(list), next-1)
	}
}

func TestASlowStreamIsNamedUntilItIsFast(t *testing.T) {
	r := offline(t, Config{})
	for _, setting := range []string{"a setting", ""} {
		r.notices.noteSlow(transport.Stream{Name: "S", Slow: setting})
		if slow := r.status().Slow; !strings.HasSuffix(slow, setting) || (slow == "") != (setting == "") {
			t.Errorf("for %q the status says %q", setting, slow)
		}
	}
}
