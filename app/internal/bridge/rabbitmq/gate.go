package rabbitmq

import "sync"

// maxHeldBytes counts only if messages grow after the prefetch was chosen for them.
const maxHeldBytes = 4 * prefetchBytes

// A gate stops the reading of a socket while too many bytes of messages are held.
// Nothing else can: a broker limits only their number, and the client reads on regardless.
type gate struct {
	mu      sync.Mutex
	changed sync.Cond
	held    int
	// lifted says that the gate stays open, so that the connection can end.
	lifted bool
}

func newGate() *gate {
	g := &gate{}
	g.changed.L = &g.mu
	return g
}

// hold counts bytes, or lets go of them if they are negative.
func (g *gate) hold(bytes int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.held += bytes
	g.changed.Broadcast()
}

func (g *gate) lift() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.lifted = true
	g.changed.Broadcast()
}

func (g *gate) shut() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.held > maxHeldBytes
}

// pass returns once the gate is open.
func (g *gate) pass() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for g.held > maxHeldBytes && !g.lifted {
		g.changed.Wait()
	}
}
