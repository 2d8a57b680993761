package streams

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/streamctl"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

const (
	// The time between two looks at the streams lies between these. It is what
	// the fastest senders would need to fill the room that is left.
	minInterval, maxInterval = 5 * time.Millisecond, 5 * time.Second
	// fullInterval is the longest that a nearly full stream waits for a look,
	// since nothing tells of a durable consumer's progress.
	fullInterval = time.Second
)

// Options set a [Keeper] up.
type Options struct {
	Link transport.Link
	// Dir holds the streams, if they are on this machine.
	Dir string
	// Fleet lays subjects out. It is zero on a node with no role.
	Fleet wire.Fleet
	// Size, unless it is zero, is given to each managed stream at the start.
	Size int64
	// Enrolled reports whether a node may read back only its own last message.
	// It may be nil.
	Enrolled func(node string) bool
	// Positions is that of the node's inbox.
	Positions func(context.Context) ([]inbox.Position, error)
	Logger    *slog.Logger
}

// Keeper looks after the streams of one link. It is safe for concurrent use.
type Keeper struct {
	opts  Options
	cuts  *cuts
	began time.Time
	shown atomic.Pointer[[]Stream] // as of the last look

	// turn is held by whoever changes a stream, and guards states.
	turn   chan struct{}
	states map[string]*state
}

// state is what the keeper remembers of one stream.
type state struct {
	created time.Time
	last    uint64    // the stream's last sequence at the previous look
	holesAt time.Time // when the stream last had holes
	inflow  inflow
	trouble trouble
	// pressedAt is when a node last needed room, and none of its messages could be freed.
	pressedAt time.Time
	// The sweeps, by filter, were made through sweptBy. By the next session the
	// stream may have been rolled back, and its sequences used again.
	sweeps  map[string]*sweep
	sweptBy streamctl.Control
	// absenceNoted is true once the log has named the routes that are not in use.
	absenceNoted bool

	sized     bool // Options.Size has been dealt with
	sizeTried time.Time
	sizeErr   error // of that try
}

// New loads the record of earlier cuts from db.
func New[Tx any](db store.DB[Tx], opts Options) (*Keeper, error) {
	cuts, err := loadCuts(db)
	if err != nil {
		return nil, fmt.Errorf("read what was freed of the streams: %w", err)
	}
	return &Keeper{opts: opts, cuts: cuts, began: time.Now(), turn: make(chan struct{}, 1), states: map[string]*state{}}, nil
}

// Run looks at the streams until ctx ends. It looks less often while they stand
// still, and soon after a route has read.
func (k *Keeper) Run(ctx context.Context) error {
	for quiet := time.Duration(0); ; {
		var p pace
		err := k.inTurn(ctx, func(ctl streamctl.Control) (err error) {
			p, err = k.look(ctx, ctl)
			return err
		})
		switch {
		case ctx.Err() != nil, errors.Is(err, transport.ErrClosed):
			return nil
		case err != nil:
			// The link's own state and the senders' tell of a broker that does not answer.
			p = pace{soonest: fullInterval, latest: maxInterval}
		case p.moved:
			quiet = 0
		}
		backoff.Sleep(ctx, p.soonest)
		select {
		case <-time.After(min(quiet, p.latest-p.soonest)):
		case <-k.cuts.read:
		case <-ctx.Done():
		}
		quiet = min(max(quiet*3/2, minInterval), maxInterval)
	}
}

// inTurn calls fn on the session of the moment, while nobody else changes a stream.
func (k *Keeper) inTurn(ctx context.Context, fn func(streamctl.Control) error) error {
	ctl, err := k.control(ctx)
	if err != nil {
		return err
	}
	select {
	case k.turn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() { <-k.turn }()
	return fn(ctl)
}

func (k *Keeper) control(ctx context.Context) (streamctl.Control, error) {
	session, err := k.opts.Link.Session(ctx)
	if err != nil {
		return nil, err
	}
	provider, ok := session.(streamctl.Provider)
	if !ok {
		return nil, fmt.Errorf("%w call: this kind of link cannot change streams", store.ErrInvalid)
	}
	return provider.Control(), nil
}

// pace says when the next look is due.
type pace struct {
	soonest, latest time.Duration
	moved           bool // a stream has changed since the look before
}

// look does for each stream what is due.
func (k *Keeper) look(ctx context.Context, ctl streamctl.Control) (pace, error) {
	infos, err := ctl.List(ctx)
	if err != nil {
		return pace{}, err
	}
	p := pace{soonest: maxInterval, latest: maxInterval}
	if len(infos) == 0 {
		p.soonest = minInterval // A stream may come with the first message, and be small.
	}
	var shown []Stream
	for _, info := range infos {
		j := k.newJob(ctl, info)
		busy := j.tend(ctx)
		p.moved = p.moved || busy || j.state.last != j.info.Last
		j.state.last = j.info.Last
		shown = append(shown, describe(j.info, j.state.trouble.text()))
		if j.frees() {
			p.soonest = min(p.soonest, j.timeToFill())
		}
		if j.lacksRoom() {
			p.latest = fullInterval
		}
	}
	k.shown.Store(&shown)
	p.soonest = min(p.soonest, p.latest)
	return p, nil
}

// job is one turn's work on one stream.
type job struct {
	keeper  *Keeper
	ctl     streamctl.Control
	info    streamctl.Info // as of the job's last change
	disk    int64          // the most that its disk lets the stream hold
	state   *state
	readers readers // set by findReaders
}

func (k *Keeper) newJob(ctl streamctl.Control, info streamctl.Info) *job {
	s := k.states[info.Name]
	if s == nil || !sameTime(s.created, info.Created) {
		s = &state{created: info.Created}
		k.states[info.Name] = s
	}
	if s.sweptBy != ctl {
		s.sweeps, s.sweptBy = map[string]*sweep{}, ctl
	}
	return &job{keeper: k, ctl: ctl, info: info, disk: diskRoom(k.opts.Dir, info.Bytes), state: s}
}

// sameTime allows for each replica of a stream having a creation time of its own.
func sameTime(a, b time.Time) bool { return a.Sub(b).Abs() < 2*time.Second }

// frees reports whether any of the stream's messages could ever be freed.
func (j *job) frees() bool { return j.info.Managed && j.info.Fills && !j.isForNodes() }

// tend keeps the stream's size and room, and reports whether it got anywhere.
func (j *job) tend(ctx context.Context) (busy bool) {
	sizeErr := j.applySize(ctx)
	var err error
	if j.frees() && j.info.Bytes >= j.freeAt() {
		busy, err = j.free(ctx, j.freeAt()/3*2)
	}
	if err == nil {
		err = errors.Join(j.withdrawNotice(ctx), j.fitWindow(ctx))
	}
	if ctx.Err() == nil {
		j.report(ctx, busy, err, sizeErr)
		j.noteAbsence(ctx)
	}
	return busy
}

func (j *job) refresh(ctx context.Context) error {
	info, err := j.ctl.Describe(ctx, j.info.Name)
	if err != nil {
		return err
	}
	// What was learnt of the readers holds only for the messages that were there then.
	if !sameTime(info.Created, j.info.Created) || info.Last < j.info.Last {
		return errors.New("it was replaced just now")
	}
	j.info = info
	return nil
}
