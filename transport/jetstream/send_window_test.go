package jetstream

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestTheSendWindowOpensAsFarAsTheAnswersShow(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		rate        int
		roundTrip   time.Duration
		flights     int
		least, most int
	}{
		"a fast link is full in two round trips":   {100 << 20, 100 * time.Millisecond, 2, 1500 << 10, 2 << 20},
		"10 kB/s gets a round trip and a second":   {10_000, 200 * time.Millisecond, 20, 9000, 12_000},
		"2 kB/s is not overrun by the first guess": {2000, 2 * time.Second, 1, minWindow, 6000},
		"a near server gets no more than it needs": {1 << 30, time.Millisecond, 20, 2 << 20, 3 << 20},
	} {
		synctest.Test(t, func(t *testing.T) {
			w := flowControl{first: firstSendWindow}
			w.timed(c.roundTrip)
			for range c.flights {
				n := w.size()
				w.acked(n, c.roundTrip+time.Duration(n)*time.Second/time.Duration(c.rate))
			}
			if got := w.size(); got < c.least || got > c.most {
				t.Errorf("%s: the window is %d, want %d to %d", name, got, c.least, c.most)
			}
			time.Sleep(time.Minute)
			if got := w.size(); got > firstSendWindow {
				t.Errorf("%s: after a pause the window is %d", name, got)
			}
		})
	}
}

func TestOneQuickAnswerAmongLateOnesOpensTheWindowLittle(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		w := flowControl{first: firstSendWindow}
		w.timed(200 * time.Millisecond)
		w.acked(20_000, 1250*time.Millisecond)
		w.acked(20_000, 200*time.Millisecond)
		if got := w.size(); got != 25_000 {
			t.Errorf("right after a late answer it is %d", got)
		}
		time.Sleep(5 * time.Second)
		w.acked(20_000, 200*time.Millisecond)
		if got := w.size(); got < 200_000 {
			t.Errorf("once the link has recovered it is %d", got)
		}
	})
}

func TestANewConnectionInheritsOnlyAModestWindow(t *testing.T) {
	t.Parallel()
	var w sendWindows
	w.plain.acked(1<<20, time.Millisecond)
	w.packs.acked(3000, time.Second)
	if plain, packs := w.inherit(); plain.size() != inheritedPlain || packs.size() != firstSendWindow {
		t.Errorf("it starts with %d plain and %d packed", plain.size(), packs.size())
	}
}
