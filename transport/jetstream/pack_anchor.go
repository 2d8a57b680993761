package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/pack"
	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/transport"
)

var _ transport.Lander = (*session)(nil)

// packedSeq is what Send returns for messages that have no sequence yet.
const packedSeq = math.MaxUint64

// trail is what a session knows of the packs that lead to one stream. It
// outlasts a session only as an anchor, which Holds turns back into a trail.
// That is how a link with packing off knows to wait for earlier packs.
type trail struct {
	place pack.Names
	last  pack.Point // the pack that nothing may overtake; zero if none
	own   bool       // this session sent it
	open  bool       // its run can go on

	progress pack.Progress // as last read
	called   time.Time     // when a hub last said that it unpacks
	ratio    float64       // the last pack's compression
}

func (s *session) trailOf(stream string) trail {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.trails[stream]
}

func (s *session) setTrail(stream string, t trail) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.trails[stream] = t
}

// anchor returns that of the last pack.
func (t *trail) anchor(stream string) transport.Anchor {
	var w record.Writer
	w.Text(t.place.Stream)
	w.Text(t.place.Word)
	w.Text(t.place.Node)
	w.Uint(t.last.Run)
	w.Uint(t.last.N)
	return transport.Anchor{Stream: stream, Pack: string(w), Waiting: true}
}

func packOf(a transport.Anchor) (pack.Names, pack.Point) {
	r := record.Read([]byte(a.Pack))
	return pack.Names{Stream: r.Text(), Word: r.Text(), Node: r.Text()}, pack.Point{Run: r.Uint(), N: r.Uint()}
}

// Anchor pins the last pack if the stream's last messages went in one.
func (s *session) Anchor(ctx context.Context, stream string, seq uint64) (transport.Anchor, error) {
	if seq == packedSeq {
		seq = 0
	}
	if t := s.trailOf(stream); seq == 0 && t.last.N > 0 {
		return t.anchor(stream), s.ended(ctx)
	}
	return s.anchorPlain(ctx, stream, seq)
}

// Holds reports whether all that led up to a is in its stream, or on its way
// there in packs.
func (s *session) Holds(ctx context.Context, a transport.Anchor) (holds bool, err error) {
	switch {
	case a.Waiting:
		holds, _, err = s.followPack(ctx, a)
	case a.Pack != "":
		holds, err = s.holdsUnpacked(ctx, a)
	default:
		holds, err = s.holdsPlain(ctx, a)
	}
	switch t := s.trailOf(a.Stream); {
	case err != nil:
	case !holds:
		// The caller goes back to an anchor that holds, and sends from there.
		if t.own {
			s.link.losses.add(s.opts)
		}
		s.setTrail(a.Stream, trail{})
	case a.Waiting && t.last.N == 0:
		t.place, t.last = packOf(a)
		s.setTrail(a.Stream, t)
	}
	return holds, err
}

// Landed moves a into its stream if its pack was last seen to be unpacked.
func (s *session) Landed(a transport.Anchor) transport.Anchor {
	_, point := packOf(a)
	run, _ := s.trailOf(a.Stream).progress.Find(point.Run)
	if !a.Waiting || run.Done < point.N {
		return a
	}
	run.Anchor.Pack = a.Pack
	return run.Anchor
}

// followPack finds out whether the messages of a's pack are safe so far, and
// whether they are in their stream.
func (s *session) followPack(ctx context.Context, a transport.Anchor) (holds, landed bool, err error) {
	place, point := packOf(a)
	// A hub records its progress before it removes a pack. So a pack is lost
	// if it is gone, and progress that is read after that does not cover it.
	for looks, enough := 0, 1; ; looks++ {
		run, err := s.readRun(ctx, a)
		switch {
		case err != nil:
			return false, false, err
		case run.Done >= point.N:
			holds, err := s.holdsPlain(ctx, run.Anchor)
			if t := s.trailOf(a.Stream); holds && t.own && t.last.Run == point.Run {
				s.link.losses.clear()
			}
			return holds, holds, err
		case run.Broken || looks == enough:
			return false, false, nil
		}
		packs, err := s.waitingPacks(ctx, place)
		switch {
		case code(err) == codeNoStream:
		case err != nil:
			return false, false, err
		case len(packs.State.Subjects) > 0:
			// If they are later ones, the hub will find the gap and say so.
			return true, false, nil
		case packs.Config.Replicas > 1:
			// The replica that tells the progress may lag.
			enough = 4
			backoff.Sleep(ctx, backoff.Delay(looks+1, 100*time.Millisecond, time.Second))
		}
	}
}

// holdsUnpacked does not take a later message for proof by itself: a hub that
// was restored unpacks old packs again, at new sequences.
func (s *session) holdsUnpacked(ctx context.Context, a transport.Anchor) (bool, error) {
	there, err := s.anchorPlain(ctx, a.Stream, a.Seq)
	if err == nil && there.Seq == a.Seq && !a.Time.IsZero() && there.Time.Equal(a.Time) {
		return true, nil
	}
	_, point := packOf(a)
	run, err := s.readRun(ctx, a)
	if err != nil || run.Done < point.N {
		return false, err
	}
	return s.holdsPlain(ctx, a)
}

// waitingPacks returns the info of the packs' stream, with the subjects at
// place that have any.
func (s *session) waitingPacks(ctx context.Context, place pack.Names) (*streamInfo, error) {
	return s.learn(ctx, "STREAM.INFO.", place.Stream, map[string]string{"subjects_filter": place.Subject()})
}

// readRun returns how far the hub has come with the run of a's pack.
func (s *session) readRun(ctx context.Context, a transport.Anchor) (pack.Run, error) {
	place, point := packOf(a)
	var progress pack.Progress
	reply, err := s.request(ctx, &nats.Msg{Subject: s.apiSubject("DIRECT.GET." + place.DoneStream() + "." + place.DoneSubject())})
	switch {
	case errors.Is(err, nats.ErrNoResponders):
		if _, infoErr := s.info(ctx, place.DoneStream()); code(infoErr) == codeNoStream {
			err = nil
		} else {
			err = cmp.Or(infoErr, errors.New("it does not answer: see that its allow_direct setting is on"))
		}
	case err != nil:
	case (letter{Msg: reply}).status() == "":
		progress, err = pack.DecodeProgress(reply.Data, a.Stream)
	case reply.Header.Get("Status") != statusNotFound:
		err = fmt.Errorf("%s %s", reply.Header.Get("Status"), reply.Header.Get("Description"))
	}
	if err != nil {
		return pack.Run{}, fmt.Errorf("read the hub's progress from stream %s: %w", place.DoneStream(), err)
	}
	t := s.trailOf(a.Stream)
	t.progress = progress
	s.setTrail(a.Stream, t)
	run, _ := progress.Find(point.Run)
	return run, nil
}

// awaitUnpacking returns nil once no pack is left for a plain message to
// overtake. It soon gives up, so that the caller can say what it waits for.
func (s *session) awaitUnpacking(ctx context.Context, stream string) error {
	const mostLooks = 6
	t := s.trailOf(stream)
	if t.last.N == 0 {
		return nil
	}
	for looks := 1; ; looks++ {
		switch holds, landed, err := s.followPack(ctx, t.anchor(stream)); {
		case err != nil:
			return err
		case landed:
			s.setTrail(stream, trail{progress: s.trailOf(stream).progress, called: t.called, ratio: t.ratio})
			return nil
		case !holds:
			// Only the caller's anchors say where to go on from, and a new
			// session has it ask about them.
			s.link.losses.add(s.opts)
			s.end(fmt.Errorf("packed messages did not reach stream %s, and must be sent again", stream))
			return s.down()
		case looks == mostLooks:
			return fmt.Errorf("it must follow packs that wait in stream %s: see that a hub unpacks them, and that stream %s has room", t.place.Stream, stream)
		}
		backoff.Sleep(ctx, backoff.Delay(looks, 20*time.Millisecond, time.Second))
	}
}

// plainSpell is how long a link goes plain after its packs kept failing.
const plainSpell = 10 * time.Minute

// packLosses counts how often in a row packed messages did not arrive. The
// same packs might fail for ever, while plain messages each get a verdict.
type packLosses struct {
	mu    sync.Mutex
	count int
	until time.Time
}

func (p *packLosses) add(opts *Options) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.count++; p.count >= 2 {
		p.until = time.Now().Add(plainSpell)
		opts.Logger.Warn("packs keep failing, so messages go plain for a while: the hub's status says why", "for", plainSpell)
	}
}

func (p *packLosses) clear() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.count = 0
}

func (p *packLosses) tooMany() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Now().Before(p.until)
}
