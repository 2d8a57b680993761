package streams

import (
	"context"
	"fmt"
	"slices"

	"github.com/edgepost/edgepost/internal/streamctl"
	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/store"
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

func (k *Keeper) filterOf(prefixOf func(node string) string, node string) (string, error) {
	if err := subject.CheckName(node); err != nil {
		return "", fmt.Errorf("%w node name: %w", store.ErrInvalid, err)
	}
	if k.opts.Fleet.Up == "" {
		return "", fmt.Errorf("%w call: only with a role do subjects name a node", store.ErrInvalid)
	}
	return prefixOf(node) + ".>", nil
}
