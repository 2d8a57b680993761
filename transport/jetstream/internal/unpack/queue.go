package unpack

import (
	"slices"
	"sync"
	"time"
)

// retryDelay is how long a node is passed over after its job failed.
const retryDelay = 500 * time.Millisecond

// queue holds the nodes that may have packs waiting, each once, the longest
// waiting first. Any goroutine may call add, and only that of Run the rest.
type queue struct {
	added  chan struct{}        // wakes Run
	failed map[string]time.Time // the nodes whose last job failed, and when

	mu     sync.Mutex
	nodes  []string
	queued map[string]bool
}

func newQueue() *queue {
	return &queue{added: make(chan struct{}, 1), queued: map[string]bool{}, failed: map[string]time.Time{}}
}

func (q *queue) add(node string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.queued[node] {
		return
	}
	q.nodes, q.queued[node] = append(q.nodes, node), true
	select {
	case q.added <- struct{}{}:
	default:
	}
}

// take returns the next nodes that have not just failed, and whether any are left.
func (q *queue) take(most int) (nodes []string, left bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.nodes = slices.DeleteFunc(q.nodes, func(node string) bool {
		if len(nodes) == most || time.Since(q.failed[node]) < retryDelay {
			return false
		}
		nodes = append(nodes, node)
		delete(q.queued, node)
		return true
	})
	return nodes, len(q.nodes) > 0
}

// served notes how a node's job went.
func (q *queue) served(node string, failed bool) {
	delete(q.failed, node)
	if failed {
		q.failed[node] = time.Now()
	}
}
