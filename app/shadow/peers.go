package shadow

import (
	"context"
	"sync"

	"github.com/edgepost/edgepost/app/shadow/internal/exchange"
)

// maxPeers bounds the memory of a hub that takes any client.
const maxPeers = 100_000

// peers are those of the link's present session, by node. A node's only peer has no name.
type peers struct {
	mu      sync.Mutex
	running map[string]runningPeer
	ended   sync.WaitGroup
	// denial, if set, says why the broker keeps a hub's signals from a node.
	denial func(node string) error
}

type runningPeer struct {
	peer *exchange.Peer
	stop context.CancelFunc
}

// start returns a node's peer, and first runs a new one if there is none. It returns nil once
// ctx has ended, or if there are too many.
func (p *peers) start(ctx context.Context, node string, build func() *exchange.Peer) *exchange.Peer {
	p.mu.Lock()
	defer p.mu.Unlock()
	peer := p.running[node].peer
	if peer != nil || ctx.Err() != nil || len(p.running) >= maxPeers {
		return peer
	}
	if p.running == nil {
		p.running = map[string]runningPeer{}
	}
	peer = build()
	ctx, stop := context.WithCancel(ctx)
	p.running[node] = runningPeer{peer, stop}
	p.ended.Go(func() { peer.Run(ctx) })
	return peer
}

// stop ends a node's peer. The node's next signal starts another, which says hello.
func (p *peers) stop(node string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if r, ok := p.running[node]; ok {
		r.stop()
		delete(p.running, node)
	}
}

// wait forgets the peers, whose context has ended, and waits for them to stop.
func (p *peers) wait() {
	p.mu.Lock()
	p.running, p.denial = nil, nil
	p.mu.Unlock()
	p.ended.Wait()
}

func (p *peers) wake(nodes []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, node := range nodes {
		if peer := p.running[node].peer; peer != nil {
			peer.Changed()
		}
	}
}

func (p *peers) wakeAll() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, r := range p.running {
		r.peer.Changed()
	}
}

// greet tells a node's peer that this end's replica has gone back.
func (p *peers) greet(node string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if peer := p.running[node].peer; peer != nil {
		peer.Greet()
	}
}

func (p *peers) askForDenials(denial func(node string) error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.denial = denial
}

// denials returns the cause for each node that the hub may not signal to.
func (p *peers) denials() map[string]string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.denial == nil {
		return nil
	}
	causes := map[string]string{}
	for node := range p.running {
		if err := p.denial(node); err != nil {
			causes[node] = "the hub cannot reach it: " + err.Error()
		}
	}
	return causes
}
