package unpack

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream/internal/jsapi"
)

// Session is what unpacking needs of a link's session.
type Session struct {
	API     *jsapi.Client
	Streams *jsapi.Streams
	// Send, Anchor and Holds are those of a [transport.Sender] that never packs.
	Send   func(ctx context.Context, stream string, src transport.Source) (uint64, error)
	Anchor func(ctx context.Context, stream string, seq uint64) (transport.Anchor, error)
	Holds  func(ctx context.Context, a transport.Anchor) (bool, error)
	// Get is [jsapi.Client.Get], but safe for a large message behind a leaf node.
	Get func(ctx context.Context, stream string, request jsapi.GetRequest) (jsapi.Message, error)
}

// target is the stream that a batch's messages go to.
type target struct {
	session *Session
	stream  string

	mu     sync.Mutex
	latest transport.Anchor // of those that the stream was found to hold
}

// holds reports whether the stream still has what led up to a.
func (t *target) holds(ctx context.Context, a transport.Anchor) (bool, error) {
	a.Stream = t.stream
	holds, err := t.session.Holds(ctx, a)
	t.mu.Lock()
	defer t.mu.Unlock()
	if err == nil && holds && a.Seq >= t.latest.Seq {
		t.latest = a
	}
	return holds, err
}

// recheck makes sure that the stream lost nothing during the batch, since the
// new anchors vouch for all before them.
func (t *target) recheck(ctx context.Context, end transport.Anchor) error {
	for _, a := range []transport.Anchor{t.latest, end} {
		if holds, err := t.holds(ctx, a); err != nil || !holds {
			return cmp.Or(err, fmt.Errorf("stream %s lost messages just now", t.stream))
		}
	}
	return nil
}
