package outbox

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"iter"

	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/store"
)

// The second byte of each of the outbox's keys. docs/reference/formats.md has the rest.
const (
	anchorKeys = 'a'
	behindKeys = 'b'
	deadKeys   = 'd'
	gapKeys    = 'g'
	latestKeys = 'k'
	laneKeys   = 'l'
	meterKeys  = 'm'
	seriesKeys = 's'
)

func kindKey(kind byte) []byte { return []byte{layout.Outbox, kind} }

func laneKey(kind byte, lane uint16) []byte { return append(kindKey(kind), byte(lane)) }

func placeKey(kind byte, p place) []byte {
	return binary.BigEndian.AppendUint64(laneKey(kind, p.lane), p.seq)
}

// aggregateKey stands for a message's Key, at a fixed size.
func aggregateKey(kind byte, lane uint16, key string) []byte {
	sum := sha256.Sum256([]byte(key))
	return append(laneKey(kind, lane), sum[:16]...)
}

// seqOf reads the sequence number at the end of a key.
func seqOf(key []byte) uint64 {
	if len(key) < 8 {
		return 0
	}
	return binary.BigEndian.Uint64(key[len(key)-8:])
}

func under(keys store.Keys, prefix []byte) iter.Seq2[store.Entry, error] {
	return keys.Scan(prefix, layout.End(prefix))
}

// optional reads a value that the outbox can do without, and gives nil if it
// is absent or damaged.
func optional(keys store.Keys, key []byte) ([]byte, error) {
	for e, err := range keys.Scan(key, append(key[:len(key):len(key)], 0)) {
		if err != nil || !e.Damaged {
			return e.Value, err
		}
	}
	return nil, nil
}

// fatal reports whether going on with the store is of no use.
func fatal(err error) bool {
	return errors.Is(err, store.ErrClosed) || errors.Is(err, store.ErrCorrupt)
}
