package jetstream

import (
	"context"
	"errors"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/transport/jetstream/internal/conn"
	"github.com/edgepost/edgepost/transport/jetstream/internal/jsapi"
)

// hold follows a hub that refuses this node's messages until the node has room
// in its share of a stream. The refusal names a subject on which the hub says so.
type hold struct {
	router *conn.Router

	mu        sync.Mutex
	listening bool
	refused   bool          // and since then no call has succeeded, and the hub has not announced room
	over      chan struct{} // closed by the next announcement
}

// next returns a channel that the next announcement closes. Send takes it before
// it sends, so that an announcement which overtakes the refusal is not missed.
func (h *hold) next() <-chan struct{} {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.over == nil {
		h.over = make(chan struct{})
	}
	return h.over
}

func (h *hold) isOn() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.refused
}

// follow returns err, as a [backoff.Until] if the hub will announce its end.
func (h *hold) follow(session context.Context, err error, over <-chan struct{}) error {
	refusal, ok := errors.AsType[*jsapi.Error](err)
	if !ok || refusal.Notice == "" {
		return err
	}
	h.mu.Lock()
	first := !h.listening
	h.listening, h.refused = true, over == h.over
	h.mu.Unlock()
	if first {
		// It fails only with the session. An early announcement is made up for by the first retries.
		_ = h.router.Listen(session, []string{refusal.Notice}, "", "hear of room in its share", func(*nats.Msg) { h.end() })
	}
	return backoff.Until{Err: err, Over: over}
}

func (h *hold) succeeded() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.refused = false
}

func (h *hold) end() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.over != nil {
		close(h.over)
	}
	h.over, h.refused = nil, false
}
