package shadow

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/edgepost/edgepost/app/shadow/internal/delta"
	"github.com/edgepost/edgepost/app/shadow/internal/original"
	"github.com/edgepost/edgepost/app/shadow/internal/replica"
	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/store"
)

// maxDifferences is how many differences are given for a node.
const maxDifferences = 20

// Drift says how a node is out of step with its hub.
type Drift struct {
	Node string `json:"node"`
	// Lags means that the node has not confirmed the latest of its desired values.
	Lags bool `json:"lags,omitempty"`
	// Unsupported means that the node has been linked, and does not ask for values: it runs an
	// earlier release, or a Go program with no shadow.
	Unsupported bool `json:"unsupported,omitempty"`
	// Stalled says why values do not get through, in either direction.
	Stalled string `json:"stalled,omitempty"`
	// Differing counts the desired keys for which the node reports another value. Differences
	// has the first 20 by key.
	Differing   int          `json:"differing,omitempty"`
	Differences []Difference `json:"differences,omitempty"`
}

// Difference is a key whose reported value is not the desired one. The order of an object's
// members and the spelling of a number or a string make no difference.
type Difference struct {
	Key      string          `json:"key"`
	Desired  json.RawMessage `json:"desired"`
	Reported json.RawMessage `json:"reported"`
}

// driftCache spares a scrape of the metrics the comparison of values that have not changed.
type driftCache struct {
	mu    sync.Mutex
	nodes map[string]comparison
}

// comparison is what the store says of a node's drift, with what it was made from.
type comparison struct {
	drift    Drift
	head     delta.Revision
	touched  uint64
	revision string
}

// Drift lists, by name, the nodes of a hub that are out of step. It looks at those that have
// ever been linked, and at those named in enrolled. It causes no traffic, and compares only
// what has changed since the last call.
func (s *Shadow[Tx]) Drift(ctx context.Context, enrolled ...string) (drifts []Drift, err error) {
	if err := s.onlyOnHub("knows the drift"); err != nil {
		return nil, err
	}
	s.drift.mu.Lock()
	defer s.drift.mu.Unlock()
	peers, denials, linked := s.progress.all(), s.peers.denials(), map[string]bool{}
	for _, node := range slices.Concat(enrolled, slices.Collect(maps.Keys(peers))) {
		linked[node] = false
	}
	for _, m := range s.node.Fleet() {
		linked[m.Name] = true
	}
	if s.drift.nodes == nil {
		s.drift.nodes = map[string]comparison{}
	}
	maps.DeleteFunc(s.drift.nodes, func(node string, _ comparison) bool {
		_, stays := linked[node]
		return !stays
	})
	err = s.view(ctx, func(keys store.Keys) error {
		head, _, err := original.Head(keys)
		if err != nil {
			return err
		}
		for _, node := range slices.Sorted(maps.Keys(linked)) {
			p := peers[node]
			c, err := s.drift.nodes[node].refresh(keys, node, head, p)
			if errors.Is(s.damage.note(node, err), store.ErrCorrupt) {
				c = comparison{drift: Drift{Stalled: err.Error()}}
			} else if err != nil {
				return err
			}
			s.drift.nodes[node] = c // It is kept even if ctx ends, so that a later call gets further.

			d := c.drift
			d.Node, d.Stalled = node, cmp.Or(d.Stalled, denials[node], p.state.Sending, p.state.Receiving)
			d.Unsupported = linked[node] && denials[node] == "" && (!p.state.Known || p.state.Silent)
			if d.Lags || d.Unsupported || d.Stalled != "" || d.Differing > 0 {
				drifts = append(drifts, d)
			}
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("work out the drift: %w", s.damage.note("", err))
	}
	return drifts, nil
}

// refresh does again the parts of c that are out of date.
func (c comparison) refresh(keys store.Keys, node string, head delta.Revision, p nodeProgress) (comparison, error) {
	if c.revision != "" && c.head == head && c.touched == p.touched {
		return c, nil
	}
	h, err := halvesOf(keys, node)
	if err != nil {
		return c, err
	}
	revision, err := h.revision()
	if err == nil && revision != c.revision {
		c.drift, err = h.differences()
	}
	if err == nil {
		c.drift.Lags, err = h.original.Lacks(p.state.Position)
	}
	c.head, c.touched, c.revision = head, p.touched, revision
	return c, err
}

// differences compares each reported value with the desired one, on a hub.
func (h halves) differences() (d Drift, err error) {
	for after, more := "", true; more; more = after != "" {
		var reported []delta.Entry
		if reported, after, err = h.replica.List("", after, defaultLimit, pageBytes); err != nil {
			return d, err
		}
		desired, err := h.original.Lookup(reported)
		if err != nil {
			return d, err
		}
		for i, e := range reported {
			if desired[i] == nil || sameJSON(desired[i], e.Value) {
				continue
			}
			d.Differing++
			if d.Differing <= maxDifferences {
				d.Differences = append(d.Differences, Difference{e.Key, desired[i], e.Value})
			}
		}
	}
	return d, nil
}

// Forget drops a node's reported values in tx, and what the hub knows of its progress, as for a
// node that is gone for good. Its desired values stay, and [Shadow.OnChange] is not told. If it
// comes back, it reports all again.
func (s *Shadow[Tx]) Forget(_ context.Context, tx Tx, node string) error {
	if err := s.onlyOnHub("forgets a node"); err != nil {
		return err
	}
	if err := subject.CheckName(node); err != nil {
		return fmt.Errorf("%w node: %w", store.ErrInvalid, err)
	}
	data, err := s.db.Data(tx)
	if err != nil {
		return err
	}
	data.Notify(s.commits.done)
	if err := replica.Of(data.Keys(), node).Delete(); err != nil {
		return err
	}
	s.hasForgotten.Store(true)
	s.peers.stop(node)
	return s.progress.forget(data.Keys(), node)
}

// awaitForget waits until any transaction that has called [Shadow.Forget] has ended. A peer that
// starts meanwhile would otherwise tell its node that the hub has all its reports.
func (s *Shadow[Tx]) awaitForget(ctx context.Context) error {
	if !s.hasForgotten.Load() {
		return nil
	}
	nothingToCommit := errors.New("nothing to commit")
	if err := s.db.Update(ctx, func(Tx) error { return nothingToCommit }); !errors.Is(err, nothingToCommit) {
		return err
	}
	return nil
}
