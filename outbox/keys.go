package outbox

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"

	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/store"
)

// The second byte of each of the outbox's keys. docs/reference/formats.md has the rest.
const (
	anchorKeys  = 'a'
	behindKeys  = 'b'
	budgetKeys  = 'm'
	clockKeys   = 'c'
	deadKeys    = 'd'
	gapKeys     = 'g'
	latestKeys  = 'k'
	laneKeys    = 'l'
	resumeKeys  = 'r'
	seriesKeys  = 's'
	restoreKeys = 't'
)

func kindKey(kind byte) []byte { return []byte{layout.Outbox, kind} }

func anchorKey(stream string) []byte { return append(kindKey(anchorKeys), stream...) }

func resumeKey(stream string) []byte { return append(kindKey(resumeKeys), stream...) }

func clockKey() []byte { return kindKey(clockKeys) }

func restoredKey() []byte { return kindKey(restoreKeys) }

func pausedKey() []byte { return append(kindKey(budgetKeys), 'p') }

func laneKey(kind byte, lane uint16) []byte { return append(kindKey(kind), byte(lane)) }

func seqKey(kind byte, lane uint16, seq uint64) []byte {
	return binary.BigEndian.AppendUint64(laneKey(kind, lane), seq)
}

// aggregateKey stands for a message's Key, at a fixed size.
func aggregateKey(kind byte, lane uint16, key string) []byte {
	sum := sha256.Sum256([]byte(key))
	return append(laneKey(kind, lane), sum[:16]...)
}

// behindKey orders the dead letters of one message key.
func behindKey(lane uint16, key string, seq uint64) []byte {
	return binary.BigEndian.AppendUint64(aggregateKey(behindKeys, lane, key), seq)
}

// seqOf reads the sequence number at the end of a key.
func seqOf(key []byte) uint64 {
	if len(key) < 8 {
		return 0
	}
	return binary.BigEndian.Uint64(key[len(key)-8:])
}

// optional reads a value that the outbox can do without. The result is nil if
// the value is absent or damaged.
func optional(keys store.Keys, key []byte) ([]byte, error) {
	e, _, err := intx.First(keys.Scan(key, append(key[:len(key):len(key)], 0)))
	if e.Damaged {
		return nil, err
	}
	return e.Value, err
}

// forbidResuming records that a lane's last message in a stream no longer shows
// that the stream has all before it. See resumer.
func forbidResuming(keys store.Keys) error {
	for {
		e, found, err := intx.First(intx.Under(keys, kindKey(resumeKeys)))
		if !found {
			return err
		}
		if err := keys.Delete(bytes.Clone(e.Key)); err != nil {
			return err
		}
	}
}

// Long work is done in steps of at most so many records and bytes, each in a
// transaction of its own, so that a program's own commits never wait long.
const (
	stepRecords = 2048
	stepBytes   = 4 << 20
)

// step measures a scan against those limits.
type step struct{ records, bytes int }

// take counts rec, and reports whether it is still within the step.
func (s *step) take(rec []byte) bool {
	within := s.records < stepRecords && s.bytes < stepBytes
	s.records++
	s.bytes += len(rec)
	return within
}
