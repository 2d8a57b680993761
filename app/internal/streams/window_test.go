package streams

import (
	"testing"
	"time"

	"github.com/edgepost/edgepost/internal/streamctl"
)

// wantWindow has the keeper look at the stream, and checks the window that it then has.
func (r *rig) wantWindow(want time.Duration) {
	r.t.Helper()
	must(r.t, r.keeper.inTurn(r.t.Context(), func(ctl streamctl.Control) error {
		if _, err := r.keeper.look(r.t.Context(), ctl); err != nil {
			return err
		}
		info, err := ctl.Describe(r.t.Context(), "UP")
		if err == nil && info.Window != want {
			r.t.Errorf("the duplicate window is %v, want %v", info.Window, want)
		}
		return err
	}))
}

func TestAFloodShortensTheDuplicateWindowUntilItHasEbbed(t *testing.T) {
	r := newRig(t, "a")
	r.keeper.opts.Dir = t.TempDir()
	r.wantWindow(streamctl.UsualWindow)
	flow := &r.keeper.states["UP"].inflow
	flow.note(2*floodIDs, time.Now())
	flow.last = 0
	r.wantWindow(streamctl.FloodWindow)
	flow.at = flow.at.Add(-time.Minute)
	r.wantWindow(streamctl.FloodWindow)
	flow.at = flow.at.Add(-5 * time.Minute)
	r.wantWindow(streamctl.UsualWindow)
}

func TestADuplicateWindowThatAnOperatorChoseStays(t *testing.T) {
	r := newRig(t, "a")
	r.keeper.opts.Dir = t.TempDir()
	must(t, r.keeper.inTurn(t.Context(), func(ctl streamctl.Control) error { return ctl.SetWindow(t.Context(), "UP", time.Hour) }))
	r.wantWindow(time.Hour)
	r.keeper.states["UP"].inflow.recent = 10 * floodIDs
	r.wantWindow(time.Hour)
}
