package jetstream

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestTheWindowHoldsARoundTripAndASecond(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var w flowControl
		// converge lets full windows cross a link, and returns the size they reach.
		converge := func(rate int, roundTrip time.Duration) int {
			w.timed(roundTrip)
			for range 20 {
				n := w.size()
				w.received(n, max(roundTrip, time.Duration(n)*time.Second/time.Duration(rate)))
			}
			return w.size()
		}
		if got := converge(2500, 2*time.Second); got < 7400 || got > 7600 {
			t.Errorf("at 20 kbit/s it is %d, want 7,500", got)
		}
		if got := converge(100<<20, 100*time.Millisecond); got != maxWindow {
			t.Errorf("on a fast link it is %d", got)
		}
		w.received(100, 100*time.Millisecond)
		if w.size() != maxWindow {
			t.Errorf("a small message shrank it to %d", w.size())
		}
		time.Sleep(time.Minute)
		if w.size() != firstWindow {
			t.Errorf("after a pause it is %d", w.size())
		}
	})
}

func TestIdleReadersShareOneRequestInTwoMinutes(t *testing.T) {
	t.Parallel()
	for _, readers := range []int{1, 2, 30} {
		if got := pullExpiry(defaultStallTimeout, readers, 100) / time.Duration(readers); got != 2*time.Minute {
			t.Errorf("%d readers renew one every %v", readers, got)
		}
	}
}
