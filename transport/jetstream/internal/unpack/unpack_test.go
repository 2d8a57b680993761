package unpack

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/edgepost/edgepost/transport"
)

func TestNodesAreQueuedOnceAndWaitAfterAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue()
		expect := func(most int, wantLeft bool, want ...string) {
			t.Helper()
			if got, left := q.take(most, func(string) bool { return false }); !slices.Equal(got, want) || left != wantLeft {
				t.Fatalf("took %v with left=%v, want %v with left=%v", got, left, want, wantLeft)
			}
		}
		for _, node := range []string{"a", "b", "a", "c"} {
			q.add(node)
		}
		expect(2, true, "a", "b")
		q.served("a", true)
		q.add("a")
		q.add("b")
		expect(9, true, "c", "b")
		time.Sleep(retryDelay)
		expect(9, false, "a")
	})
}

func TestALossDuringABatchIsNoticed(t *testing.T) {
	var lost uint64
	holds := func(_ context.Context, a transport.Anchor) (bool, error) { return a.Seq != lost, nil }
	up := target{session: &Session{Holds: holds}, stream: "UP"}
	for _, seq := range []uint64{7, 3} {
		if held, err := up.holds(t.Context(), transport.Anchor{Seq: seq}); !held || err != nil {
			t.Fatal(held, err)
		}
	}
	lost = 7
	if up.recheck(t.Context(), transport.Anchor{Seq: 20}) == nil {
		t.Error("the batch's end vouches for a message that is gone")
	}
}
