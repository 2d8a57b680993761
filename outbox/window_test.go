package outbox

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/edgepost/edgepost/internal/backoff"
)

func TestALaneWhoseFailureWillBeAnnouncedRetriesRarelyAndThenAtOnce(t *testing.T) {
	over := make(chan struct{})
	stalled := func(cause error) *window {
		w := &window{lane: &lane{}, log: slog.New(slog.DiscardHandler)}
		for range 20 {
			w.block(&item{}, "s.a", cause, 0)
		}
		return w
	}
	usual := stalled(errors.New("full"))
	announced := stalled(fmt.Errorf("send: %w", backoff.Until{Err: errors.New("no room"), Over: over}))
	if usual.backsOff(30*time.Second) || !announced.backsOff(2*time.Minute) || announced.backsOff(5*time.Minute) {
		t.Errorf("the lanes try again after %v and %v", usual.retryAt, announced.retryAt)
	}
	close(over)
	if announced.backsOff(0) {
		t.Error("the lane waits on after the announcement")
	}
}

func TestALaneThatIsHeldAgainAndAgainLogsThatRarely(t *testing.T) {
	var log strings.Builder
	w := &window{lane: &lane{}, log: slog.New(slog.NewTextHandler(&log, nil))}
	held := backoff.Until{Err: errors.New("no room"), Over: make(chan struct{})}
	for minute := range time.Duration(15) {
		w.block(&item{}, "s.a", held, minute*time.Minute)
		w.unblock()
	}
	w.block(&item{}, "s.a", held, 15*time.Minute)
	w.block(&item{}, "s.a", errors.New("no stream"), 15*time.Minute)
	for words, want := range map[string]int{"no room": 2, "no longer stalled": 2, "no stream": 1} {
		if got := strings.Count(log.String(), words); got != want {
			t.Errorf("the log has %q %d times, want %d", words, got, want)
		}
	}
}
