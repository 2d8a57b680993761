package streams

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/streamctl"
	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/store"
)

const (
	// minSize catches a size that was given without its unit.
	minSize = 64 << 10
	// intakeSample is how long a stream's intake is watched before it shrinks.
	intakeSample = 100 * time.Millisecond
)

// Stream is the form of app.Stream within this package.
type Stream struct {
	Name     string
	Messages uint64
	Bytes    int64
	Limit    int64
	Managed  bool
	Stalled  string
}

// Purged is the form of app.Purged within this package.
type Purged struct {
	Messages, Unread uint64
	KeptLast         bool
}

func describe(info streamctl.Info, trouble string) Stream {
	s := Stream{Name: info.Name, Messages: info.Messages, Bytes: info.Bytes, Limit: info.Limit, Managed: info.Managed}
	if trouble != "" {
		s.Stalled = "stream " + info.Name + " " + trouble
	}
	return s
}

// Status describes the streams as of the last look, and asks nothing.
func (k *Keeper) Status() []Stream {
	if shown := k.shown.Load(); shown != nil {
		return *shown
	}
	return nil
}

// List describes the streams as they are now.
func (k *Keeper) List(ctx context.Context) (all []Stream, err error) {
	if err := k.checkLink(); err != nil {
		return nil, err
	}
	ctl, err := k.control(ctx)
	if err != nil {
		return nil, err
	}
	infos, err := ctl.List(ctx)
	shown := k.Status()
	for _, info := range infos {
		s := describe(info, "")
		if i := slices.IndexFunc(shown, func(old Stream) bool { return old.Name == s.Name }); i >= 0 {
			s.Stalled = shown[i].Stalled
		}
		all = append(all, s)
	}
	return all, err
}

// checkLink spares an operator the wait for a link that is down.
func (k *Keeper) checkLink() error {
	if state := k.opts.Link.State(); !state.Up {
		return fmt.Errorf("the streams' server is %w, or cannot be reached: %w", store.ErrBusy, state.Err)
	}
	return nil
}

// operate calls fn on a managed stream, and then brings the status up to date.
func (k *Keeper) operate(ctx context.Context, name string, fn func(*job) error) error {
	if err := k.checkLink(); err != nil {
		return err
	}
	return k.inTurn(ctx, func(ctl streamctl.Control) error {
		infos, err := ctl.List(ctx)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(infos, func(info streamctl.Info) bool { return info.Name == name })
		switch {
		case i < 0:
			return fmt.Errorf("stream %.80q was %w among this node's own", name, store.ErrNotFound)
		case !infos[i].Managed:
			return errUnmanaged(name)
		}
		if err := fn(k.newJob(ctl, infos[i])); err != nil {
			return fmt.Errorf("stream %s: %w", name, err)
		}
		_, _ = k.look(ctx, ctl) // The change is made, and the next look does as well.
		return nil
	})
}

func errUnmanaged(stream string) error {
	return fmt.Errorf("%w: edgepost did not make stream %s, and never changes it: use your own tools, or give it the description %q",
		store.ErrConflict, stream, streamctl.Mark)
}

// Resize gives a stream a new limit, and removes no message that is not taken.
func (k *Keeper) Resize(ctx context.Context, name string, size int64) error {
	if size < minSize {
		return fmt.Errorf("%w size of %d bytes: a stream needs at least %d", store.ErrInvalid, size, minSize)
	}
	return k.operate(ctx, name, func(j *job) error {
		err := j.resize(ctx, size)
		j.state.sized = j.state.sized || err == nil
		return err
	})
}

// applySize gives the stream Options.Size once, so that a later resize stands.
func (j *job) applySize(ctx context.Context) error {
	size := j.keeper.opts.Size
	switch {
	case j.state.sized || size == 0 || size == j.info.Limit:
	case !j.info.Managed:
		j.keeper.opts.Logger.Warn("the size that is set has no effect", "error", errUnmanaged(j.info.Name))
	case time.Since(j.state.sizeTried) < fullInterval:
		return j.state.sizeErr
	default:
		j.state.sizeTried, j.state.sizeErr = time.Now(), j.resize(ctx, size)
		if j.state.sizeErr != nil {
			return j.state.sizeErr
		}
	}
	j.state.sized = true
	return nil
}

func (j *job) resize(ctx context.Context, size int64) error {
	old := j.info.Limit
	if size == old {
		return nil
	}
	if old == 0 || size < old {
		if err := j.makeFit(ctx, size); err != nil {
			return err
		}
	}
	if err := j.ctl.Resize(ctx, j.info.Name, size); err != nil {
		return err
	}
	j.keeper.opts.Logger.Info("a stream was resized", "stream", j.info.Name, "from", old, "to", size)
	return j.refresh(ctx)
}

// makeFit frees the stream until a lower limit is safe. The server would delete
// the oldest messages to get under it, so there must also be room for what
// arrives until the limit is set.
func (j *job) makeFit(ctx context.Context, size int64) (err error) {
	for busy := j.frees(); busy && j.info.Bytes > size/2; {
		last := j.info.Last
		if busy, err = j.free(ctx, size/2); err != nil {
			return err
		}
		busy = busy && j.info.Last == last // Senders could keep this going for ever.
	}
	margin := min(size/4, 2*j.info.MaxMessage)
	if before := j.info.Bytes; before+margin <= size {
		backoff.Sleep(ctx, intakeSample)
		if err := j.refresh(ctx); err != nil {
			return err
		}
		margin += 10 * max(j.info.Bytes-before, 0)
	}
	if j.info.Bytes+margin > size {
		return fmt.Errorf("%w: it holds %d bytes that cannot be freed yet, and needs %d more for what may arrive, which is over %d: let them be read, purge them, or choose a larger size",
			store.ErrConflict, j.info.Bytes, margin, size)
	}
	return nil
}

// FreeNode frees the taken messages of a node, however much room there is.
func (k *Keeper) FreeNode(ctx context.Context, node string) error {
	filter, err := k.filterOf(k.opts.Fleet.From, node)
	if err != nil {
		return err
	}
	return k.inTurn(ctx, func(ctl streamctl.Control) error {
		infos, err := ctl.List(ctx)
		for _, info := range infos {
			if j := k.newJob(ctl, info); err == nil && j.frees() && subject.Overlaps(info.Subjects, filter) {
				err = j.freeOn(ctx, filter)
			}
		}
		return err
	})
}

func (j *job) freeOn(ctx context.Context, filter string) error {
	err := j.cutAll(ctx)
	s := &sweep{filter: filter}
	for err == nil && s.next < j.readers.horizon([]string{filter}) {
		var moved bool
		if moved, err = j.sweepOn(ctx, s, math.MaxUint64); !moved {
			break
		}
	}
	return err
}

func (k *Keeper) filterOf(prefixOf func(node string) string, node string) (string, error) {
	if err := subject.CheckName(node); err != nil {
		return "", fmt.Errorf("%w node name: %w", store.ErrInvalid, err)
	}
	if k.opts.Fleet.Up == "" {
		return "", fmt.Errorf("%w call: only with a role do subjects name a node", store.ErrInvalid)
	}
	return prefixOf(node) + ".>", nil
}

// Purge removes all of a stream's messages, or those from or for one node.
func (k *Keeper) Purge(ctx context.Context, name, node string) (purged Purged, err error) {
	err = k.operate(ctx, name, func(j *job) (err error) {
		var filter string
		if node != "" {
			prefixOf := k.opts.Fleet.From
			if j.isForNodes() {
				prefixOf = k.opts.Fleet.To
			}
			if filter, err = k.filterOf(prefixOf, node); err != nil {
				return err
			}
		}
		purged, err = j.purge(ctx, filter)
		return err
	})
	if err == nil {
		k.opts.Logger.Warn("an operator purged a stream", "stream", name, "node", node, "messages", purged.Messages, "unread", purged.Unread)
	}
	return purged, err
}

func (j *job) purge(ctx context.Context, filter string) (purged Purged, err error) {
	if err := j.findReaders(ctx); err != nil {
		return purged, err
	}
	before := j.info.Last + 1
	if filter != "" {
		if before, purged.KeptLast, err = j.prepareHoles(ctx, filter); err != nil {
			return purged, err
		}
	}
	// front is how far the purge removes only what a cut could.
	front, inFront := j.info.First, true
	err = j.ctl.Scan(ctx, j.info.Name, filter, j.info.First, func(m streamctl.Message) bool {
		taken, _ := j.readers.judge(m)
		if m.Seq < before && !taken {
			purged.Unread++
		}
		if inFront = inFront && taken && m.Seq < before && (filter == "" || m.Seq == front); inFront {
			front = m.Seq + 1
		}
		return m.Seq < before
	})
	if err != nil {
		return purged, err
	}
	if front > j.info.First {
		j.noteGone(j.keeper.cuts.record(ctx, j.info, front, &j.readers))
	}
	j.state.sweep = sweep{}
	purged.Messages, err = j.ctl.Purge(ctx, j.info.Name, filter, before)
	return purged, err
}

// prepareHoles returns the sequence before which the messages on filter can go
// and cause no resend, and whether that spares the last of them.
func (j *job) prepareHoles(ctx context.Context, filter string) (before uint64, keepsLast bool, err error) {
	last, err := j.ctl.Last(ctx, j.info.Name, filter)
	if err != nil || last.Seq == 0 {
		return 0, false, err
	}
	alone := true // No other message lies before that one, so the purge leaves no hole.
	err = j.ctl.Scan(ctx, j.info.Name, "", j.info.First, func(m streamctl.Message) bool {
		alone = m.Seq > last.Seq || strings.HasPrefix(m.Subject, strings.TrimSuffix(filter, ">"))
		return alone && m.Seq < last.Seq
	})
	if err != nil || alone {
		return last.Seq + 1, false, err
	}
	node := j.keeper.senderOf(last.Subject)
	if !j.keeper.isEnrolled(node) {
		err = j.announceHoles(ctx)
	}
	if node == "" {
		return last.Seq + 1, false, err
	}
	return last.Seq, true, err
}
