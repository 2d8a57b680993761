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

// callInterval is how long a hub's answer that it unpacks is relied on.
const callInterval = 10 * time.Second

// hubCall is the latest answer from a hub that it unpacks.
type hubCall struct {
	mu   sync.Mutex
	at   time.Time
	took time.Duration
}

func (h *hubCall) isRecent() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return time.Since(h.at) <= callInterval
}

func (h *hubCall) roundTrip() time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.took
}

// ask finds out whether any hub unpacks, and in which format.
func (h *hubCall) ask(ctx context.Context, router *conn.Router, names pack.Names) error {
	began := time.Now()
	reply, err := router.Request(ctx, &nats.Msg{Subject: names.CallSubject()})
	switch {
	case errors.Is(err, nats.ErrNoResponders), errors.Is(err, conn.ErrNoAnswer):
		return fmt.Errorf("no hub unpacks stream %s: run one, or turn packing off", names.Stream)
	case err != nil:
		return fmt.Errorf("ask whether a hub unpacks: %w", err)
	case len(reply.Msg.Data) == 0 || reply.Msg.Data[0] < pack.Version:
		return fmt.Errorf("the hub cannot read packs of version %d: upgrade it, or turn packing off", pack.Version)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.at, h.took = time.Now(), time.Since(began)
	return nil
}

// welcome returns the stream of packs if a hub unpacks it, in one round trip at most.
func (p *packTracker) welcome(ctx context.Context) (*jsapi.StreamInfo, error) {
	names := p.opts.names()
	var call sync.WaitGroup
	var callErr error
	if !p.hub.isRecent() {
		call.Go(func() { callErr = p.hub.ask(ctx, p.api.Router, names) })
	}
	packs, err := p.streams.Cached(ctx, names.Stream)
	call.Wait()
	return packs, cmp.Or(callErr, err)
}
