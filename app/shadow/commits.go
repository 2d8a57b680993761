package shadow

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/edgepost/edgepost/app/shadow/internal/original"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/store"
)

// commits passes the news of a change from its transaction to those who wait for one.
type commits struct {
	// done receives when a transaction that changed the shadow has ended, and when a node's
	// hub starts or stops being silent.
	done chan struct{}

	mu      sync.Mutex
	targets map[string]uint64 // the number of each one's last change, until that has committed
	waiters chan struct{}     // closed at the next change
}

func (c *commits) init() {
	c.done, c.targets = make(chan struct{}, 1), map[string]uint64{}
}

// expect notes a change that the transaction of data may yet commit.
func (c *commits) expect(data store.Data, target string, seq uint64) {
	data.Notify(c.done)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.targets[target] = seq
}

// changed returns the targets that may have changed, and keeps in mind those whose change comes
// after the number that is known to have committed.
func (c *commits) changed(committed uint64) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	targets := slices.Collect(maps.Keys(c.targets))
	maps.DeleteFunc(c.targets, func(_ string, seq uint64) bool { return seq <= committed })
	return targets
}

// next returns a channel that is closed after the next change of either half.
func (c *commits) next() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.waiters == nil {
		c.waiters = make(chan struct{})
	}
	return c.waiters
}

func (c *commits) announce() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.waiters != nil {
		close(c.waiters)
		c.waiters = nil
	}
}

// followCommits wakes the peers that a commit concerns, so that a change for one node costs
// the others nothing.
func (s *Shadow[Tx]) followCommits(ctx context.Context) {
	for toldSilence := false; ; toldSilence = s.tellSilence(ctx, toldSilence) {
		select {
		case <-s.commits.done:
		case <-ctx.Done():
			return
		}
		s.commits.announce()
		nodes, err := s.concerned(ctx)
		if err != nil || slices.Contains(nodes, wire.Everyone) {
			s.peers.wakeAll()
		} else {
			s.peers.wake(nodes)
		}
	}
}

// concerned returns the targets that may have changed, with the members of the groups among them.
func (s *Shadow[Tx]) concerned(ctx context.Context) (nodes []string, err error) {
	if !s.isHub {
		return []string{wire.Everyone}, nil
	}
	err = s.db.View(ctx, func(tx Tx) error {
		err := s.within(tx, "", func(keys store.Keys) error {
			head, _, err := original.Head(keys)
			nodes = s.commits.changed(head.Seq)
			return err
		})
		for i, targets := 0, len(nodes); err == nil && i < targets; i++ {
			var members []string
			if members, err = s.node.GroupMembers(tx, nodes[i]); errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrInvalid) {
				err = nil
			}
			nodes = append(nodes, members...)
		}
		return err
	})
	return nodes, err
}
