package inbox

import (
	"fmt"
	"time"

	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

// SetFloor replaces [Config.Floor] for what routes read from now on. It is for
// a node that is enrolled again while it runs, and is not stored.
func (in *Inbox[Tx]) SetFloor(floor transport.Position) error {
	if err := checkFloor(floor); err != nil {
		return err
	}
	in.floor.Store(&floor)
	return nil
}

func checkFloor(floor transport.Position) error {
	if floor.Seq > 0 && (floor.Stream == "" || floor.Created.IsZero()) {
		return fmt.Errorf("%w: the floor at sequence %d needs its stream's name and creation time", store.ErrInvalid, floor.Seq)
	}
	return nil
}

// belowFloor reports whether d, which was read at a position, is to be passed over.
func belowFloor(floor, at transport.Position, d transport.Delivery) bool {
	return d.Seq <= floor.Seq && inFloorsStream(floor, at) && (floor.Time.IsZero() || !d.Time.After(floor.Time))
}

// inFloorsStream reports whether a position lies in the very stream that the
// floor was taken from.
func inFloorsStream(floor, at transport.Position) bool {
	const replicaSkew = 2 * time.Second // Each replica has a creation time of its own.
	switch {
	case at.Stream != floor.Stream:
		return false
	case floor.Time.IsZero():
		return at.Created.Equal(floor.Created)
	default:
		return at.Created.Sub(floor.Created).Abs() < replicaSkew
	}
}
