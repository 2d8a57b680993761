// Package idempotency remembers the first answer to a request under the key
// that its sender chose. It works inside the caller's transaction, so an
// answer is remembered if and only if its request took effect. It knows no route,
// and nothing of what an answer says.
//
// Old answers are pruned a few at a time as new ones are added. Nothing runs
// in the background, and so an idle node writes nothing.
package idempotency

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/edgepost/edgepost/internal/clock"
	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/store"
)

// ErrReused means that a key is known from a different request.
var ErrReused = errors.New("was used for a different request")

// pruneStep is how many answers one addition removes, beyond making its own room.
const pruneStep = 8

// The store holds each answer by its key, a queue of the keys by age, and the totals.
var (
	answers   = []byte{layout.Idempotency, 'a'}
	queue     = []byte{layout.Idempotency, 'q'}
	totalsKey = []byte{layout.Idempotency, 't'}
)

func answerKey(key string) []byte { return append(bytes.Clone(answers), key...) }

func queueKey(at time.Duration, key string) []byte {
	return append(binary.BigEndian.AppendUint64(bytes.Clone(queue), uint64(at)), key...)
}

func splitQueueKey(queued []byte) (at time.Duration, key string) {
	rest := queued[len(queue):]
	if len(rest) < 8 {
		return 0, ""
	}
	return time.Duration(binary.BigEndian.Uint64(rest)), string(rest[8:])
}

// cost is about what an answer takes in the store.
func cost(key string, stored []byte) int64 { return int64(2*len(key) + len(stored) + 64) }

// Request is a key, and a digest of what was asked under it.
type Request struct {
	Key    string
	Digest [sha256.Size]byte
}

// Memory keeps each answer for a running time, or until newer ones need its room.
type Memory struct {
	age  time.Duration
	size int64
	now  func() time.Duration
}

// Open resumes the memory in keys, and writes nothing.
func Open(keys store.Keys, age time.Duration, size int64) (*Memory, error) {
	t, err := readTotals(keys)
	if err != nil {
		return nil, fmt.Errorf("read the idempotency keys: %w", err)
	}
	return &Memory{age: age, size: size, now: clock.Resume(t.clock).Now}, nil
}

// Knows reports whether there is an answer under key.
func (m *Memory) Knows(keys store.Keys, key string) bool {
	_, err := keys.Get(answerKey(key))
	return !errors.Is(err, store.ErrNotFound) // Recall reports any other error
}

// Recall returns the first answer to r, or nil if its key is not known.
func (m *Memory) Recall(keys store.Keys, r Request) ([]byte, error) {
	stored, err := keys.Get(answerKey(r.Key))
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	}
	fields := record.Read(stored)
	digest, answer := fields.Bytes(), fields.Bytes()
	if err == nil {
		err = fields.Err()
	}
	if err != nil {
		return nil, fmt.Errorf("read the first answer under idempotency key %q: %w", r.Key, err)
	}
	if !bytes.Equal(digest, r.Digest[:]) {
		return nil, fmt.Errorf("idempotency key %q %w: give each request a key of its own", r.Key, ErrReused)
	}
	return bytes.Clone(answer), nil
}

// Keep adds the answer to r, whose key must not be known. It reports whether
// that pushed out an answer before its time.
func (m *Memory) Keep(keys store.Keys, r Request, answer []byte) (early bool, err error) {
	t, err := readTotals(keys)
	if err != nil {
		return false, err
	}
	var w record.Writer
	w.Bytes(r.Digest[:])
	w.Bytes(answer)
	need := cost(r.Key, w)
	t.clock = m.now()
	if early, err = m.prune(keys, &t, need); err != nil {
		return false, err
	}
	t.bytes += need
	if err := keys.Put(answerKey(r.Key), w); err != nil {
		return false, err
	}
	if err := keys.Put(queueKey(t.clock, r.Key), []byte{}); err != nil {
		return false, err
	}
	return early, t.put(keys)
}

// prune removes the oldest answers that have reached their age, or whose room is
// needed. After the size limit was lowered, it takes many calls to get below it.
func (m *Memory) prune(keys store.Keys, t *totals, need int64) (early bool, err error) {
	for freed, steps := int64(0), 0; steps < pruneStep; {
		oldest, found, err := intx.First(intx.Under(keys, queue))
		if err != nil {
			return false, err
		}
		if !found {
			t.bytes = 0 // whatever damaged answers left behind in the count
			break
		}
		queued := bytes.Clone(oldest.Key)
		at, key := splitQueueKey(queued)
		due := t.clock-at >= m.age
		if !due && t.bytes+need <= m.size {
			break
		}
		stored, err := intx.Optional(keys, answerKey(key))
		if err != nil {
			return false, err
		}
		size := cost(key, stored)
		if err := errors.Join(keys.Delete(answerKey(key)), keys.Delete(queued)); err != nil {
			return false, err
		}
		if freed >= need {
			steps++
		}
		t.bytes, freed, early = max(t.bytes-size, 0), freed+size, early || !due
	}
	return early, nil
}

// totals sum up the answers that are stored.
type totals struct {
	bytes int64
	clock time.Duration // the running time of the latest answer
}

// readTotals counts afresh if the record is absent or damaged.
func readTotals(keys store.Keys) (totals, error) {
	stored, err := intx.Optional(keys, totalsKey)
	if err != nil {
		return totals{}, err
	}
	r := record.Read(stored)
	t := totals{bytes: r.Int(), clock: time.Duration(r.Int())}
	if stored != nil && r.Err() == nil {
		return t, nil
	}

	t = totals{}
	for e, err := range intx.Under(keys, answers) {
		if err != nil {
			return t, err
		}
		t.bytes += cost(string(e.Key[len(answers):]), e.Value)
	}
	for e, err := range intx.Under(keys, queue) {
		if err != nil {
			return t, err
		}
		if !e.Damaged {
			t.clock, _ = splitQueueKey(e.Key)
		}
	}
	return t, nil
}

func (t totals) put(keys store.Keys) error {
	var w record.Writer
	w.Int(t.bytes)
	w.Int(int64(t.clock))
	return keys.Put(totalsKey, w)
}
