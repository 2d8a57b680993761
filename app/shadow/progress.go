package shadow

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/edgepost/edgepost/app/shadow/internal/delta"
	"github.com/edgepost/edgepost/app/shadow/internal/exchange"
	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/internal/wake"
	"github.com/edgepost/edgepost/store"
)

// progressKeys is followed by a node's name, and holds the position that it last told its hub.
const progressKeys = string(layout.Shadows) + "a"

// saveDelay lets the answers of a whole fleet share one commit.
const saveDelay = time.Second

// progress is what this end last knew of each peer, across sessions. A hub stores the positions,
// so that it can tell the drift of nodes that are off. No exchange relies on them.
type progress struct {
	moved chan struct{}

	mu      sync.Mutex
	nodes   map[string]nodeProgress
	unsaved map[string]bool
	clock   uint64
}

type nodeProgress struct {
	state exchange.State
	// touched rises whenever the state or the node's reported values change.
	touched uint64
}

func (p *progress) init() {
	p.moved, p.nodes, p.unsaved = make(chan struct{}, 1), map[string]nodeProgress{}, map[string]bool{}
}

func (p *progress) load(keys store.Keys) error {
	for e, err := range intx.Under(keys, []byte(progressKeys)) {
		if err != nil {
			return err
		}
		r := record.Read(e.Value)
		state := exchange.State{Known: true, Position: delta.ReadPosition(r)}
		if e.Damaged || r.Err() != nil {
			state.Position = delta.Unknown
		}
		p.nodes[string(e.Key[len(progressKeys):])] = nodeProgress{state: state}
	}
	return nil
}

// set returns the state before. A peer that knows no position yet leaves the last one standing.
func (p *progress) set(node string, state exchange.State) (before exchange.State) {
	p.mu.Lock()
	defer p.mu.Unlock()
	before = p.nodes[node].state
	if !state.Known {
		state.Known, state.Position = before.Known, before.Position
	}
	if node != "" && (state.Known != before.Known || state.Position != before.Position) {
		p.unsaved[node] = true
		wake.Up(p.moved)
	}
	p.clock++
	p.nodes[node] = nodeProgress{state, p.clock}
	return before
}

func (p *progress) touch(node string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.clock++
	p.nodes[node] = nodeProgress{p.nodes[node].state, p.clock}
}

func (p *progress) forget(keys store.Keys, node string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.nodes, node)
	delete(p.unsaved, node)
	return keys.Delete([]byte(progressKeys + node))
}

func (p *progress) all() map[string]nodeProgress {
	p.mu.Lock()
	defer p.mu.Unlock()
	return maps.Clone(p.nodes)
}

// keepSaved stores positions soon after they move, and once more when ctx ends.
func (p *progress) keepSaved(ctx context.Context, commit func(context.Context, func(store.Keys) error) error) {
	for ctx.Err() == nil {
		select {
		case <-p.moved:
			backoff.Sleep(ctx, saveDelay)
		case <-ctx.Done():
		}
		saving, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		p.save(saving, commit)
		cancel()
	}
}

// save keeps for its next call what it cannot store. That does no harm, since a node tells its
// position again when it connects.
func (p *progress) save(ctx context.Context, commit func(context.Context, func(store.Keys) error) error) {
	p.mu.Lock()
	nodes := p.unsaved
	p.unsaved = map[string]bool{}
	p.mu.Unlock()
	if len(nodes) == 0 {
		return
	}
	err := commit(ctx, func(keys store.Keys) error {
		now := p.all()
		for node := range nodes {
			if !now[node].state.Known {
				continue // It was forgotten meanwhile.
			}
			var w record.Writer
			now[node].state.Position.Write(&w)
			if err := keys.Put([]byte(progressKeys+node), w); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		maps.Copy(p.unsaved, nodes)
	}
}
