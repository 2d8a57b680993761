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

// countPosition holds how many IDs a [recent] has ever added.
const countPosition = "count"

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
	count  uint64
	chunks [ringChunks][]byte
	known  map[digest]struct{}
}

func chunkOf(id uint64) int     { return int(id / chunkIDs % ringChunks) }
func chunkName(slot int) string { return "ids/" + strconv.Itoa(slot) }

// loadRecent makes do without positions that a salvage has lost.
func loadRecent(stored bridge.Positions) (*recent, error) {
	r := &recent{known: map[digest]struct{}{}}
	if value, ok := stored[countPosition]; ok {
		fields := record.Read(value)
		r.count = fields.Uint()
		if fields.Err() != nil {
			return nil, damaged(countPosition)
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

func (r *recent) has(id digest) bool {
	_, known := r.known[id]
	return known
}

// changes returns the positions that differ once these IDs are added.
func (r *recent) changes(ids []digest) bridge.Positions {
	changed, count := bridge.Positions{}, r.count
	for len(ids) > 0 {
		chunk := make([]byte, 0, chunkIDs*digestSize)
		if count%chunkIDs > 0 {
			chunk = append(chunk, r.chunks[chunkOf(count)]...)
		}
		n := min(len(ids), int(chunkIDs-count%chunkIDs))
		for _, id := range ids[:n] {
			chunk = append(chunk, id[:]...)
		}
		changed[chunkName(chunkOf(count))] = chunk
		ids, count = ids[n:], count+uint64(n)
	}
	changed[countPosition] = number(count)
	return changed
}

func number(n uint64) []byte {
	var w record.Writer
	w.Uint(n)
	return w
}

// add follows a commit of [recent.changes].
func (r *recent) add(ids []digest) {
	for _, id := range ids {
		chunk := &r.chunks[chunkOf(r.count)]
		if r.count%chunkIDs == 0 {
			for old := range slices.Chunk(*chunk, digestSize) {
				delete(r.known, digest(old))
			}
			*chunk = (*chunk)[:0]
		}
		*chunk = append(*chunk, id[:]...)
		r.known[id] = struct{}{}
		r.count++
	}
}
