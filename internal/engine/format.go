package engine

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/bits"

	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/store"
)

// CheckFormat refuses a store whose format this build cannot read.
func CheckFormat(format int64) error {
	switch {
	case format > layout.Format:
		return fmt.Errorf("%w: the store has format %d, and this release reads up to %d; upgrade edgepost", store.ErrNewerFormat, format, layout.Format)
	case format < 1:
		return Damaged("the format version is missing")
	}
	return nil
}

// Damaged returns the error for damage to a file's structure.
func Damaged(cause any) error {
	return fmt.Errorf("%w: %v; salvage the file or restore a backup", store.ErrCorrupt, cause)
}

// A stored value ends in a CRC-32C of its address (its key, or its log and seq)
// and its bytes, so that a value found at the wrong address counts as damaged.
const sumSize = 4

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func keySum(key []byte) uint32 { return crc32.Checksum(key, castagnoli) }

// recordSum is the CRC of log<<48|seq as eight big-endian bytes, worked out
// here because a buffer passed to package crc32 would escape to the heap.
func recordSum(log uint16, seq uint64) uint32 {
	address, sum := uint64(log)<<48|seq, ^uint32(0)
	for shift := 56; shift >= 0; shift -= 8 {
		sum = castagnoli[byte(sum)^byte(address>>shift)] ^ sum>>8
	}
	return ^sum
}

// seal returns value as it is stored. Sum is the CRC of its address.
func seal(sum uint32, value []byte) []byte {
	stored := append(make([]byte, 0, len(value)+sumSize), value...)
	return binary.BigEndian.AppendUint32(stored, crc32.Update(sum, castagnoli, value))
}

// unseal undoes seal, and reports whether the value is intact.
func unseal(sum uint32, stored []byte) ([]byte, bool) {
	n := len(stored) - sumSize
	if n < 0 {
		return stored, false
	}
	return stored[:n:n], crc32.Update(sum, castagnoli, stored[:n]) == binary.BigEndian.Uint32(stored[n:])
}

// FindLog returns the log in which a stored record belongs, for a record whose
// bucket is lost or misnamed. It tries guess first.
func FindLog(guess uint16, seq uint64, stored []byte) (log uint16, found bool) {
	if _, ok := OpenRecord(guess, seq, stored); ok || len(stored) < sumSize {
		return guess, ok
	}
	// A CRC is linear: flipping a bit of the log's number always flips the same
	// bits of the sum. So the record need not be read once for every log.
	n := len(stored) - sumSize
	sumIn := func(log uint16) uint32 { return crc32.Update(recordSum(log, seq), castagnoli, stored[:n]) }
	sum, want := sumIn(0), binary.BigEndian.Uint32(stored[n:])
	var flips [15]uint32
	for bit := range flips {
		flips[bit] = sumIn(1<<bit) ^ sum
	}
	for step := uint16(1); sum != want; step++ { // a Gray code visits every log
		if step > MaxLog {
			return guess, false
		}
		bit := bits.TrailingZeros16(step)
		log, sum = log^1<<bit, sum^flips[bit]
	}
	return log, true
}

// SealKey returns what is stored for value under key.
func SealKey(key, value []byte) []byte { return seal(keySum(key), value) }

// OpenKey returns the value stored under key, and whether it is intact.
func OpenKey(key, stored []byte) ([]byte, bool) { return unseal(keySum(key), stored) }

// OpenRecord returns the record stored at seq, and whether it is intact.
func OpenRecord(log uint16, seq uint64, stored []byte) ([]byte, bool) {
	return unseal(recordSum(log, seq), stored)
}
