package jsapi

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/edgepost/edgepost/transport/jetstream/internal/conn"
)

// offlineStreams has no client, so only what needs no request can work.
func offlineStreams(t *testing.T) *Streams {
	return NewStreams(&Client{Conn: conn.New(t.Context(), &conn.Shared{}, "test")}, nil, nil)
}

func TestACachedStreamIsFoundUntilItIsForgotten(t *testing.T) {
	s, info := offlineStreams(t), &StreamInfo{}
	info.Config.Subjects = []string{"up.>"}
	s.infos["UP"] = info
	if got, err := s.Find(t.Context(), "up.n1.a"); got != info || err != nil {
		t.Errorf("found %v, %v", got, err)
	}
	if s.covering("down.n1") != nil {
		t.Error("it covers a subject that it does not store")
	}
	s.Forget("UP")
	if s.covering("up.n1.a") != nil {
		t.Error("it is still cached")
	}
}

func TestALookupWaitsOnlyForItsOwnStreamAndNotForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := offlineStreams(t)
		for _, step := range []struct {
			stream string
			wait   time.Duration
		}{{"UP", 0}, {"DOWN", 0}, {"UP", 5 * time.Second}} {
			began := time.Now()
			unlock, err := s.lockLookup(t.Context(), step.stream)
			if err != nil || time.Since(began) != step.wait {
				t.Fatalf("%s waited %v, want %v; error %v", step.stream, time.Since(began), step.wait, err)
			}
			t.Cleanup(unlock)
		}
	})
}
