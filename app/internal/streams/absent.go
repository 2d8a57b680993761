package streams

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/store"
)

// absenceGrace is how long a program has to add its routes before the log names those that are missing.
const absenceGrace = 30 * time.Second

// Release has a stream keep no more messages for a route that only the store
// knows. It holds until that route reads again.
func (k *Keeper) Release(ctx context.Context, name, route string) error {
	return k.operate(ctx, name, func(j *job) error {
		positions, err := j.routePositions(ctx)
		if err != nil {
			return err
		}
		positions = slices.DeleteFunc(positions, func(p inbox.Position) bool { return p.Route != route })
		switch {
		case len(positions) == 0:
			return fmt.Errorf("route %.80q was %w among its readers", route, store.ErrNotFound)
		case !positions[0].Absent:
			return fmt.Errorf("%w: route %s is in use: remove it and restart first", store.ErrConflict, route)
		}
		if err := k.cuts.release(ctx, name, positions); err != nil {
			return err
		}
		k.opts.Logger.Warn("a stream keeps no more messages for a route that is not in use", "stream", name, "route", route)
		return nil
	})
}

// routePositions returns those of the routes that read the stream.
func (j *job) routePositions(ctx context.Context) ([]inbox.Position, error) {
	all, err := j.keeper.opts.Positions(ctx)
	if err != nil {
		return nil, fmt.Errorf("read the routes' positions: %w", err)
	}
	return slices.DeleteFunc(slices.Clone(all), func(p inbox.Position) bool { return !subject.Overlaps(j.info.Subjects, p.Filter) }), nil
}

// noteAbsence warns of the routes that are not in use, long before they fill the stream.
func (j *job) noteAbsence(ctx context.Context) {
	if j.state.absenceNoted || !j.frees() || time.Since(j.keeper.began) < absenceGrace {
		return
	}
	positions, err := j.routePositions(ctx)
	j.state.absenceNoted = err == nil
	for _, p := range positions {
		if p.Absent && p.Sender == "" && !j.keeper.spares(p.Filter) && !j.keeper.cuts.isReleased(j.info.Name, p) {
			j.keeper.opts.Logger.Warn("a stream keeps messages for a route that is not in use, and may fill",
				"stream", j.info.Name, "route", p.Route, "remedy", j.releaseAdvice(p.Route))
		}
	}
}

func (j *job) releaseAdvice(route string) string {
	return fmt.Sprintf("add that route again, or run 'edgepost stream release %s %s'", j.info.Name, route)
}
