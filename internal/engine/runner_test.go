package engine

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/edgepost/edgepost/store"
)

func TestWaitsForTheLockAddUpOnlyWhileWritersKeepComing(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		r := NewRunner(func(context.Context, func(Step[int]) error) (bool, error) {
			time.Sleep(time.Minute)
			return false, store.ErrBusy
		})
		defer r.Close()
		for _, c := range []struct {
			pause  time.Duration
			writes bool
			want   time.Duration
		}{
			{0, true, time.Minute},
			{time.Second, true, 2*time.Minute + time.Second},
			{retryGap, false, 2*time.Minute + time.Second},
			{time.Second, false, 0},
			{0, true, time.Minute},
		} {
			time.Sleep(c.pause)
			if c.writes && r.Update(t.Context(), nil) == nil {
				t.Fatal("the write went through")
			}
			if got := r.times.health(nil).Blocked; got != c.want {
				t.Fatalf("after %+v, writes are blocked for %v", c, got)
			}
		}
	})
}
