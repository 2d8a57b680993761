package jetstream_test

import (
	"errors"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/transport"
)

var quietQuery = transport.Query{Name: "r", Filter: "down.n1.>"}

// sharedStream starts a hub whose stream DOWN keeps five messages, and
// connects n1, whose first heartbeat comes after a second and a half.
func sharedStream(t *testing.T) (*natstest.Server, transport.Session) {
	t.Helper()
	srv := natstest.Start(t, natstest.Options{Config: enrolled})
	srv.CreateStream(natstest.Stream{Name: "DOWN", Subjects: []string{"down.>"}, Adjust: func(c *natsjs.StreamConfig) { c.MaxMsgs = 5 }})
	opts := enrolledNode()
	opts.StallTimeout = 3 * time.Second
	return srv, connect(t, srv.URL(), opts)
}

// firstBatch reads no further than that.
func firstBatch(t *testing.T, s transport.Session, after transport.Position) transport.Batch {
	t.Helper()
	q := quietQuery
	q.After = after
	r := read(t, s, q)
	r.stop()
	return r.first
}

// secondBatch calls meanwhile before the reader asks for any message.
func secondBatch(t *testing.T, s transport.Session, meanwhile func()) (second transport.Batch) {
	t.Helper()
	enough, batches := errors.New("enough"), 0
	err := s.Read(within(t), quietQuery, func(b transport.Batch) error {
		batches++
		if batches == 1 {
			meanwhile()
			return nil
		}
		second = b
		return enough
	})
	if !errors.Is(err, enough) {
		t.Fatal(err)
	}
	return second
}

func TestOthersMessagesThatPassedAnIdleReaderAreNotCountedAsRemoved(t *testing.T) {
	t.Parallel()
	srv, s := sharedStream(t)
	b := secondBatch(t, s, func() { publish(srv, numbered("down.n2.a", 1, 5)) })
	if b.Removed != 0 || len(b.Messages) > 0 {
		t.Fatalf("the batch is %+v", b)
	}
	publish(srv, numbered("down.n1.a", 1, 2))
	publish(srv, numbered("down.n2.a", 6, 10))
	if got := firstBatch(t, s, b.Position); got.Removed != 2 || got.Reset {
		t.Errorf("Removed is %d, want the 2 that came while it was away; Reset is %v", got.Removed, got.Reset)
	}
}

func TestOthersMessagesThatBriefReadsSawAreNotCountedAsRemoved(t *testing.T) {
	t.Parallel()
	srv, s := sharedStream(t)
	b := firstBatch(t, s, transport.Position{})
	for day := range 4 {
		publish(srv, numbered("down.n2.a", 4*day+1, 4*day+4))
		if b = firstBatch(t, s, b.Position); b.Removed != 0 || b.Reset {
			t.Fatalf("read %d has Removed %d, Reset %v", day, b.Removed, b.Reset)
		}
	}
}

func TestAMessageRemovedBeforeAnIdleReaderGotItIsCounted(t *testing.T) {
	t.Parallel()
	srv, s := sharedStream(t)
	publish(srv, numbered("down.n1.a", 1, 1))
	b := secondBatch(t, s, func() { publish(srv, numbered("down.n2.a", 1, 5)) })
	if again := firstBatch(t, s, b.Position); b.Removed != 1 || again.Removed != 0 {
		t.Errorf("Removed is %d and then %d, want 1 and then 0", b.Removed, again.Removed)
	}
}

func TestAQuietReaderSkipsNothingThatARollbackPutBehindIt(t *testing.T) {
	t.Parallel()
	srv, s := sharedStream(t)
	q := quietQuery
	q.After = firstBatch(t, s, transport.Position{}).Position
	snapshot := srv.Snapshot()
	publish(srv, numbered("down.n2.a", 1, 3))
	q.After = firstBatch(t, connect(t, srv.URL(), enrolledNode()), q.After).Position

	srv.Restore(snapshot)
	own := numbered("down.n1.a", 1, 1)
	publish(srv, append(own, numbered("down.n2.a", 4, 6)...))
	read(t, connect(t, srv.URL(), enrolledNode()), q).expect(own)
}

func TestWhatARollbackPutBehindAQuietReaderIsCountedOnceItIsRemoved(t *testing.T) {
	t.Parallel()
	srv, s := sharedStream(t)
	after := firstBatch(t, s, transport.Position{}).Position
	snapshot := srv.Snapshot()
	publish(srv, numbered("down.n2.a", 1, 4))
	after = firstBatch(t, connect(t, srv.URL(), enrolledNode()), after).Position

	srv.Restore(snapshot)
	publish(srv, append(numbered("down.n1.a", 1, 2), numbered("down.n2.a", 5, 9)...))
	if got := firstBatch(t, connect(t, srv.URL(), enrolledNode()), after).Removed; got != 2 {
		t.Errorf("Removed is %d, want 2", got)
	}
}
