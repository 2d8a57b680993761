package streams

import (
	"context"
	"math"
	"time"

	"github.com/edgepost/edgepost/internal/streamctl"
)

// A server keeps the ID of each message in memory for the stream's duplicate
// window, at some 300 bytes each. So the window is shortened when it holds
// floodIDs, until it would hold fewer than calmIDs.
const floodIDs, calmIDs = 100_000, 20_000

// inflow estimates how many messages a stream took within the usual window.
type inflow struct {
	recent float64
	last   uint64
	at     time.Time
}

// note takes the stream's last sequence at a moment.
func (f *inflow) note(last uint64, now time.Time) {
	if !f.at.IsZero() && last >= f.last {
		f.recent = f.recent*math.Exp(-float64(now.Sub(f.at))/float64(streamctl.UsualWindow)) + float64(last-f.last)
	}
	f.last, f.at = last, now
}

// fitWindow keeps a flood of small messages from filling the memory of a server
// in this process. It also undoes what an earlier run has left.
func (j *job) fitWindow(ctx context.Context) error {
	if !j.info.Managed || j.keeper.opts.Dir == "" {
		return nil
	}
	flow := &j.state.inflow
	flow.note(j.info.Last, time.Now())
	switch window := j.info.Window.Truncate(time.Millisecond); {
	case window == streamctl.UsualWindow && flow.recent >= floodIDs:
		// At a change the server sets its timer, at times still by the window before.
		if err := j.ctl.SetWindow(ctx, j.info.Name, streamctl.FloodWindow+time.Nanosecond); err != nil {
			return err
		}
		return j.ctl.SetWindow(ctx, j.info.Name, streamctl.FloodWindow)
	case window == streamctl.FloodWindow && flow.recent < calmIDs:
		return j.ctl.SetWindow(ctx, j.info.Name, streamctl.UsualWindow)
	}
	return nil
}
