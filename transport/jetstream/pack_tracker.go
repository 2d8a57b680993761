package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/pack"
	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream/internal/conn"
	"github.com/edgepost/edgepost/transport/jetstream/internal/jsapi"
)

// packedSeq is what Send returns for messages that have no sequence yet.
const packedSeq = math.MaxUint64

// packState is what a session knows of the packs that lead to one stream. It
// outlasts a session only as an anchor, from which holds restores it. That is
// how a link with packing off knows to wait for earlier packs.
type packState struct {
	names  pack.Names
	last   pack.Point // the pack that nothing may overtake; zero if none
	own    bool       // this session sent that pack
	open   bool       // the next pack can continue its run
	landed bool       // that pack was seen to be unpacked
	passed bool       // plain messages came after all packs, so no anchor may bring last back

	progress pack.Progress // as last read
	small    int           // calls of Send that packed only to keep order
	ratio    float64       // the last pack's compression
}

// isBlank reports whether only an anchor can tell what was sent last.
func (s packState) isBlank() bool { return s.last.N == 0 && !s.passed }

// anchor returns a waiting anchor for the last pack.
func (s packState) anchor(stream string) transport.Anchor {
	var w record.Writer
	w.Text(s.names.Stream)
	w.Text(s.names.Word)
	w.Text(s.names.Node)
	w.Uint(s.last.Run)
	w.Uint(s.last.N)
	return transport.Anchor{Stream: stream, Pack: string(w), Waiting: true}
}

func packOf(a transport.Anchor) (pack.Names, pack.Point) {
	r := record.Read([]byte(a.Pack))
	return pack.Names{Stream: r.Text(), Word: r.Text(), Node: r.Text()}, pack.Point{Run: r.Uint(), N: r.Uint()}
}

// packTracker follows packs until their messages are in their stream, and keeps
// later messages from overtaking them.
type packTracker struct {
	opts    PackOptions
	api     *jsapi.Client
	streams *jsapi.Streams
	anchors *anchors
	losses  *packLosses
	hub     hubCall
	states  lockedMap[string, packState] // by the messages' stream
	spare   atomic.Pointer[conn.Mailbox] // saves most calls of Send a subscription of their own
}

// holds reports whether all that led up to a is in its stream, or on its way
// there in packs.
func (p *packTracker) holds(ctx context.Context, a transport.Anchor) (holds bool, err error) {
	var landed bool
	switch {
	case a.Waiting:
		if p.opts.Prefix != "" && p.states.get(a.Stream).isBlank() {
			// The session before broke off while it packed, so this one is likely to
			// pack. Asking meanwhile saves a round trip, and a failure shows again then.
			go func() { _, _ = p.welcome(p.api.Conn.Ctx) }()
		}
		holds, landed, err = p.followPack(ctx, a)
	case a.Pack != "":
		holds, err = p.holdsUnpacked(ctx, a)
	default:
		holds, err = p.anchors.holds(ctx, a)
	}
	state := p.states.get(a.Stream)
	switch {
	case err != nil:
	case !holds:
		// The caller goes back to an anchor that holds, and sends from there.
		if state.own {
			p.losses.add()
		}
		p.states.set(a.Stream, packState{})
	case a.Waiting && state.isBlank():
		state.names, state.last = packOf(a)
		state.landed = landed
		p.states.set(a.Stream, state)
	}
	return holds, err
}

// landed returns the anchor in the stream for a, if its pack was last seen to be unpacked.
func (p *packTracker) landed(a transport.Anchor) transport.Anchor {
	_, point := packOf(a)
	run, _ := p.states.get(a.Stream).progress.Find(point.Run)
	if !a.Waiting || run.Done < point.N {
		return a
	}
	run.Anchor.Pack = a.Pack
	return run.Anchor
}

// followPack finds out whether the messages of a's pack are safe so far, and
// whether they are in their stream.
func (p *packTracker) followPack(ctx context.Context, a transport.Anchor) (holds, landed bool, err error) {
	names, point := packOf(a)
	holdsRun := p.anchors.holds
	if p.states.get(a.Stream).isBlank() {
		holdsRun = p.holdsSoon(ctx, a.Stream)
	}
	// A hub records its progress before it removes a pack. So a pack is lost
	// if it is gone, and progress that is read after that does not cover it.
	for tries, enough := 0, 1; ; tries++ {
		run, err := p.readRun(ctx, a)
		switch {
		case err != nil:
			return false, false, err
		case run.Done >= point.N:
			holds, err := holdsRun(ctx, run.Anchor)
			if state := p.states.get(a.Stream); holds && state.last.Run == point.Run {
				if state.own {
					p.losses.clear()
				}
				state.landed = run.Done >= state.last.N
				p.states.set(a.Stream, state)
			}
			return holds, holds, err
		case run.Broken || tries == enough:
			return false, false, nil
		}
		packs, err := p.streams.FetchSubjects(ctx, names.Stream, names.Subject())
		switch {
		case jsapi.Code(err) == jsapi.CodeNoStream:
		case err != nil:
			return false, false, err
		case len(packs.State.Subjects) > 0:
			// If the packs that wait are later ones, the hub will find the gap and say so.
			return true, false, nil
		case packs.Config.Replicas > 1:
			// The replica that tells the progress may lag.
			enough = 4
			backoff.Sleep(ctx, backoff.Delay(tries+1, 100*time.Millisecond, time.Second))
		}
	}
}

// holdsSoon returns [anchors.holds] for an anchor that is about to be known. It
// describes the stream meanwhile, which saves a new session a round trip.
func (p *packTracker) holdsSoon(ctx context.Context, stream string) func(context.Context, transport.Anchor) (bool, error) {
	described := make(chan *jsapi.StreamInfo, 1)
	go func() {
		defer close(described)
		if info, err := p.streams.Fetch(ctx, stream); err == nil {
			described <- info
		}
	}()
	return func(ctx context.Context, a transport.Anchor) (bool, error) {
		info := <-described
		if info == nil || info.State.LastSeq < a.Seq {
			return p.anchors.holds(ctx, a) // The hub may have unpacked more since.
		}
		return p.anchors.check(ctx, info, a, func() (jsapi.Message, error) { return p.anchors.getter.readBack(ctx, info, a.Seq) })
	}
}

// holdsUnpacked does not take a later message for proof by itself: a hub that
// was restored unpacks old packs again, at new sequences.
func (p *packTracker) holdsUnpacked(ctx context.Context, a transport.Anchor) (bool, error) {
	there, err := p.anchors.take(ctx, a.Stream, a.Seq)
	if err == nil && there.Seq == a.Seq && !a.Time.IsZero() && there.Time.Equal(a.Time) {
		return true, nil
	}
	_, point := packOf(a)
	run, err := p.readRun(ctx, a)
	if err != nil || run.Done < point.N {
		return false, err
	}
	return p.anchors.holds(ctx, a)
}

// readRun returns how far the hub has come with the run of a's pack.
func (p *packTracker) readRun(ctx context.Context, a transport.Anchor) (pack.Run, error) {
	names, point := packOf(a)
	var progress pack.Progress
	reply, err := p.api.Router.Request(ctx, &nats.Msg{Subject: p.api.Subject("DIRECT.GET." + names.DoneStream() + "." + names.DoneSubject())})
	switch {
	case errors.Is(err, nats.ErrNoResponders):
		if _, infoErr := p.streams.Fetch(ctx, names.DoneStream()); jsapi.Code(infoErr) == jsapi.CodeNoStream {
			err = nil
		} else {
			err = cmp.Or(infoErr, errors.New("it does not answer: see that its allow_direct setting is on"))
		}
	case err != nil:
	case reply.Status() == "":
		progress, err = pack.DecodeProgress(reply.Msg.Data, a.Stream)
	case reply.Status() != conn.StatusNotFound:
		err = fmt.Errorf("%s %s", reply.Status(), reply.Msg.Header.Get("Description"))
	}
	if err != nil {
		return pack.Run{}, fmt.Errorf("read the hub's progress from stream %s: %w", names.DoneStream(), err)
	}
	state := p.states.get(a.Stream)
	state.progress = progress
	p.states.set(a.Stream, state)
	run, _ := progress.Find(point.Run)
	return run, nil
}

// awaitUnpacked returns nil once no pack is left for a plain message to
// overtake. It soon gives up, so that the caller can say what it waits for.
func (p *packTracker) awaitUnpacked(ctx context.Context, stream string) error {
	const mostTries = 6
	state := p.states.get(stream)
	if state.last.N == 0 {
		return nil
	}
	for tries := 1; !state.landed; tries++ {
		switch holds, landed, err := p.followPack(ctx, state.anchor(stream)); {
		case err != nil:
			return err
		case landed:
			state.landed = true
			continue
		case !holds:
			// Only the caller's anchors say where to go on from, and a new
			// session makes the caller check them.
			p.losses.add()
			p.api.Conn.End(fmt.Errorf("packed messages did not reach stream %s, and must be sent again", stream))
			return p.api.Conn.Down()
		case tries == mostTries:
			return fmt.Errorf("it must follow packs that wait in stream %s: see that a hub unpacks them, and that stream %s has room", state.names.Stream, stream)
		}
		backoff.Sleep(ctx, backoff.Delay(tries, 20*time.Millisecond, time.Second))
	}
	p.states.set(stream, packState{progress: p.states.get(stream).progress, ratio: state.ratio, passed: true})
	return nil
}

// packingPause is how long a link goes plain after its packs kept failing.
const packingPause = 10 * time.Minute

// packLosses counts how often in a row packed messages did not arrive. The
// same packs might fail for ever, while plain messages each get a verdict.
type packLosses struct {
	logger *slog.Logger
	mu     sync.Mutex
	count  int
	until  time.Time // when packing resumes
}

func (p *packLosses) add() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.count++
	if p.count >= 2 {
		p.until = time.Now().Add(packingPause)
		p.logger.Warn("packs keep failing, so messages go plain for a while: the hub's status says why", "for", packingPause)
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
