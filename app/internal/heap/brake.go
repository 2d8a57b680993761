package heap

import (
	"context"
	"math"
	"runtime/debug"
	"sync/atomic"

	"golang.org/x/time/rate"
)

const (
	// The brake holds while buffers exceed baseBudget, and perClient for each connection.
	baseBudget = 64 << 20
	perClient  = 512 << 10
	// brakedRate, in bytes a second, adds 40 MiB before the server lets go of a block.
	// It is not zero, so that nothing stops if the memory is held by something else.
	brakedRate = 4 << 20
	// step is the most that one writer passes while others wait.
	step = 16 << 10
	// smallWrite is the size up to which a write never waits, so that an alarm or a
	// request does not queue behind other nodes' backlogs.
	smallWrite = 4 << 10
)

// Brake slows what is written to a NATS server while the heap holds too many
// buffers. It does nothing without [Pace], which measures them.
type Brake struct {
	budget  int64
	buffers *atomic.Int64
	clients atomic.Pointer[func() int]
	limiter *rate.Limiter
	braked  atomic.Uint64
}

// NewBrake returns a brake that allows buffers half of GOMEMLIMIT, if that is more
// than it would by itself.
func NewBrake() *Brake {
	b := &Brake{budget: baseBudget, buffers: &buffers, limiter: rate.NewLimiter(brakedRate, step)}
	if limit := debug.SetMemoryLimit(-1); limit != math.MaxInt64 {
		b.budget = max(b.budget, limit/2)
	}
	return b
}

// CountClients tells the brake how to learn the number of the server's connections.
func (b *Brake) CountClients(count func() int) { b.clients.Store(&count) }

// Wait returns when n more bytes may be written.
func (b *Brake) Wait(n int) {
	if n <= smallWrite {
		return
	}
	for ; n > 0 && b.holds(); n -= step {
		b.braked.Add(uint64(min(n, step)))
		_ = b.limiter.WaitN(context.Background(), min(n, step)) // only more than a step could fail
	}
}

// Braked returns how many bytes were slowed.
func (b *Brake) Braked() uint64 { return b.braked.Load() }

func (b *Brake) holds() bool {
	over := b.buffers.Load() - b.budget
	if count := b.clients.Load(); over > 0 && count != nil {
		over -= int64((*count)()) * perClient
	}
	return over > 0
}
