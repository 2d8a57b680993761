package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/internal/pack"
	"github.com/edgepost/edgepost/transport/jetstream/internal/conn"
	"github.com/edgepost/edgepost/transport/jetstream/internal/jsapi"
)

const (
	// callInterval is how old a hub's answer that it unpacks may be before it is asked again.
	callInterval = 10 * time.Second
	// callExpiry is how long packs go on that answer while the next is awaited.
	// It spans a long batch, so that a backlog does not stop for the question.
	callExpiry = 2 * time.Minute
)

// hubCall is the latest answer from a hub that it unpacks.
type hubCall struct {
	mu   sync.Mutex
	at   time.Time
	took time.Duration
}

func (h *hubCall) age() time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	return time.Since(h.at)
}

func (h *hubCall) roundTrip() time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.took
}

// ask puts the question, and keeps the answer.
func (h *hubCall) ask(ctx context.Context, router *conn.Router, names pack.Names) error {
	began := time.Now()
	err := askHub(ctx, router, names)
	h.mu.Lock()
	defer h.mu.Unlock()
	if err != nil {
		h.at = time.Time{}
		return err
	}
	// A later question may have queued behind packs.
	h.at, h.took = time.Now(), min(cmp.Or(h.took, time.Since(began)), time.Since(began))
	return nil
}

// askHub finds out whether any hub unpacks, and in which format.
func askHub(ctx context.Context, router *conn.Router, names pack.Names) error {
	reply, err := router.Request(ctx, &nats.Msg{Subject: names.CallSubject()})
	switch {
	case errors.Is(err, nats.ErrNoResponders), errors.Is(err, conn.ErrNoAnswer):
		return fmt.Errorf("no hub unpacks stream %s: run one, or turn packing off", names.Stream)
	case err != nil:
		return fmt.Errorf("ask whether a hub unpacks: %w", err)
	case len(reply.Msg.Data) == 0 || reply.Msg.Data[0] < pack.Version:
		return fmt.Errorf("the hub cannot read packs of version %d: upgrade it, or turn packing off", pack.Version)
	}
	return nil
}

// welcome returns the stream of packs if a hub unpacks it, in one round trip at most.
func (p *packTracker) welcome(ctx context.Context) (*jsapi.StreamInfo, error) {
	names := p.opts.names()
	var call sync.WaitGroup
	var callErr error
	switch age := p.hub.age(); {
	case age > callExpiry:
		call.Go(func() { callErr = p.hub.ask(ctx, p.api.Router, names) })
	case age > callInterval:
		// After a failure the next call waits for its answer, and reports it.
		go func() { _ = p.hub.ask(p.api.Conn.Ctx, p.api.Router, names) }()
	}
	packs, err := p.streams.Cached(ctx, names.Stream)
	call.Wait()
	return packs, cmp.Or(callErr, err)
}
