package shadow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/edgepost/edgepost/app/shadow/internal/original"
	"github.com/edgepost/edgepost/app/shadow/internal/replica"
	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/internal/wake"
	"github.com/edgepost/edgepost/store"
)

// mendPause spaces out the checks, each of which reads all values.
const mendPause = 10 * time.Second

// damage gathers the nodes for which a read has met a damaged record.
type damage struct {
	met chan struct{}

	mu      sync.Mutex
	nodes   map[string]bool
	stalled string // why the check at the start does not end
	// unchecked refuses each change until the original is known to be whole. One that was built
	// on records that a salvage dropped could be lost, though it had committed.
	unchecked error
}

func (d *damage) init() { d.met, d.nodes = make(chan struct{}, 1), map[string]bool{} }

// note returns err, and asks for a check if that could cure it.
func (d *damage) note(node string, err error) error {
	if errors.Is(err, store.ErrCorrupt) && !errors.Is(err, original.ErrLost) {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.nodes[node] = true
		wake.Up(d.met)
	}
	return err
}

func (d *damage) take() map[string]bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	nodes := d.nodes
	d.nodes = map[string]bool{}
	return nodes
}

func (d *damage) stall(cause string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.stalled = cause
}

func (d *damage) stalledBy() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.stalled
}

func (d *damage) refusal() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.unchecked
}

// checkOriginal comes before any change, since a salvage drops records without a trace.
func (s *Shadow[Tx]) checkOriginal(ctx context.Context) error {
	err := s.mendOriginal(ctx)
	if err != nil && ctx.Err() != nil {
		return err // The earlier cause stands.
	}
	s.damage.mu.Lock()
	defer s.damage.mu.Unlock()
	s.damage.unchecked = nil
	if err != nil {
		s.damage.unchecked = fmt.Errorf("the shadow takes no change until its stored values can be checked: %w", err)
	}
	return err
}

// mendAtStart comes before any exchange. It reports false if ctx ended first.
func (s *Shadow[Tx]) mendAtStart(ctx context.Context) bool {
	defer s.damage.stall("")
	for failures := 1; ; failures++ {
		var err error
		if s.damage.refusal() != nil {
			err = s.checkOriginal(ctx)
		}
		if err == nil && !s.isHub {
			_, err = s.mendReplica(ctx, "")
		}
		if err == nil || ctx.Err() != nil {
			return err == nil
		}
		s.damage.stall("the stored values cannot be checked: " + err.Error())
		if failures == 1 {
			s.log.Warn("no values are exchanged, since the stored ones cannot be checked", "error", err)
		}
		backoff.Sleep(ctx, backoff.Delay(failures, time.Second, time.Minute))
	}
}

// followDamage mends what reads have met. After a failure the next such read asks again.
func (s *Shadow[Tx]) followDamage(ctx context.Context) {
	for {
		select {
		case <-s.damage.met:
		case <-ctx.Done():
			return
		}
		err := s.mendOriginal(ctx)
		for node := range s.damage.take() {
			reset, replicaErr := s.mendReplica(ctx, node)
			if reset {
				s.peers.greet(node)
			}
			err = errors.Join(err, replicaErr)
		}
		if err != nil && ctx.Err() == nil {
			s.log.Warn("the shadow's damaged records cannot be mended", "error", err)
		}
		backoff.Sleep(ctx, mendPause)
	}
}

// mendOriginal writes only if records are damaged or missing, or if groups have changed unseen.
func (s *Shadow[Tx]) mendOriginal(ctx context.Context) error {
	var intact bool
	var missed map[original.Membership]bool
	err := s.db.View(ctx, func(tx Tx) error {
		err := intx.Keys(s.db, func(keys store.Keys) (err error) {
			intact, err = original.Intact(keys)
			return err
		})(tx)
		if err == nil && intact {
			missed, err = s.missedMembers(tx)
		}
		return err
	})
	if err != nil || intact && len(missed) == 0 {
		return err
	}
	err = s.db.Update(ctx, func(tx Tx) error {
		if !intact {
			s.newEpoch()
			if err := intx.Keys(s.db, s.writer().Rebuild)(tx); err != nil {
				return err
			}
		}
		missed, err := s.missedMembers(tx)
		if err != nil {
			return err
		}
		return s.setMembers(tx, missed)
	})
	if err == nil && !intact {
		s.log.Warn("records of the values that are set here were damaged or lost: the other end gets those that are left, so set again what is missing")
		s.commits.announce()
		s.peers.wakeAll()
	}
	return err
}

// mendReplica has a replica that is not intact ask for the whole set. It may have been reset
// even if that failed.
func (s *Shadow[Tx]) mendReplica(ctx context.Context, node string) (reset bool, err error) {
	var intact bool
	err = s.view(ctx, func(keys store.Keys) (err error) {
		intact, err = replica.Of(keys, node).Intact()
		return err
	})
	if err != nil || intact {
		return false, err
	}
	err = s.batch(ctx, func(keys store.Keys) error { return replica.Of(keys, node).Reset() })
	if err == nil {
		s.log.Warn("values from the other end were damaged or lost, and are fetched again", "node", cmp.Or(node, s.node.Name()))
	}
	return true, err
}
