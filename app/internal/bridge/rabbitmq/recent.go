package rabbitmq

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/store"
)

// The memory of IDs is a ring of chunks, each a position of its own, so that a commit
// writes little. It holds eight times what can be unacknowledged.
const (
	digestSize = 16
	chunkIDs   = 64
	ringChunks = 1024
)

// progressPosition holds the counts of a [recent].
const progressPosition = "progress"

// A digest stands for an ID. The zero digest stands for none.
type digest [digestSize]byte

func digestOf(id string) digest {
	if id == "" {
		return digest{}
	}
	sum := sha256.Sum256([]byte(id))
	return digest(sum[:digestSize])
}

// recent is the stored memory of the latest IDs.
type recent struct {
	// deliveries counts all that were ever stored, and ids those that added an ID.
	deliveries, ids uint64
	chunks          [ringChunks][]byte
	known           map[digest]struct{}
}

func chunkOf(id uint64) int     { return int(id / chunkIDs % ringChunks) }
func chunkName(slot int) string { return "ids/" + strconv.Itoa(slot) }

// loadRecent makes do without positions that a salvage has lost.
func loadRecent(stored bridge.Positions) (*recent, error) {
	r := &recent{known: map[digest]struct{}{}}
	if value, ok := stored[progressPosition]; ok {
		counts := record.Read(value)
		r.deliveries, r.ids = counts.Uint(), counts.Uint()
		if counts.Err() != nil {
			return nil, damaged(progressPosition)
		}
	}
	for slot := range r.chunks {
		r.chunks[slot] = stored[chunkName(slot)]
		if len(r.chunks[slot])%digestSize != 0 {
			return nil, damaged(chunkName(slot))
		}
		for id := range slices.Chunk(r.chunks[slot], digestSize) {
			r.known[digest(id)] = struct{}{}
		}
	}
	return r, nil
}

func damaged(position string) error {
	return fmt.Errorf("the stored position %q is %w: give the source another name to start it afresh", position, store.ErrCorrupt)
}

// repeats says of each delivery whether its ID is remembered, or comes earlier among them.
// It also returns the IDs that are new, with the zero digest in the place of the others.
func (r *recent) repeats(deliveries []delivery) (repeats []bool, fresh []digest) {
	repeats, fresh = make([]bool, len(deliveries)), make([]digest, len(deliveries))
	earlier := make(map[digest]struct{}, len(deliveries))
	for i := range deliveries {
		id := deliveries[i].id
		if id == (digest{}) {
			continue
		}
		_, known := r.known[id]
		_, twice := earlier[id]
		repeats[i] = known || twice
		if !repeats[i] {
			fresh[i], earlier[id] = id, struct{}{}
		}
	}
	return repeats, fresh
}

// changes returns the positions that differ once deliveries with these IDs are stored.
func (r *recent) changes(fresh []digest) bridge.Positions {
	changed, ids := bridge.Positions{}, r.ids
	var name string
	var chunk []byte
	for _, id := range fresh {
		switch {
		case id == digest{}:
			continue
		case ids%chunkIDs == 0:
			name, chunk = chunkName(chunkOf(ids)), make([]byte, 0, chunkIDs*digestSize)
		case name == "":
			name, chunk = chunkName(chunkOf(ids)), slices.Clone(r.chunks[chunkOf(ids)])
		}
		chunk = append(chunk, id[:]...)
		changed[name] = chunk
		ids++
	}
	var counts record.Writer
	counts.Uint(r.deliveries + uint64(len(fresh)))
	counts.Uint(ids)
	changed[progressPosition] = counts
	return changed
}

// add follows a commit of [recent.changes].
func (r *recent) add(fresh []digest) {
	r.deliveries += uint64(len(fresh))
	for _, id := range fresh {
		if id == (digest{}) {
			continue
		}
		chunk := &r.chunks[chunkOf(r.ids)]
		if r.ids%chunkIDs == 0 {
			for old := range slices.Chunk(*chunk, digestSize) {
				delete(r.known, digest(old))
			}
			*chunk = (*chunk)[:0]
		}
		*chunk = append(*chunk, id[:]...)
		r.known[id] = struct{}{}
		r.ids++
	}
}
