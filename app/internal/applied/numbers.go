package applied

import (
	"encoding/binary"
	"errors"
	"math/bits"
)

// BlockSize is how many numbers of a series share a row of the record. It is stored.
const BlockSize = 4096

// The first byte of a stored set says which form follows.
const (
	// asRuns is followed by the lengths of the runs, as varints: absent, present, and so on.
	asRuns = 'r'
	// asBitmap is followed by a bit for each number, the lowest first, without the zero bytes at the end.
	asBitmap = 'b'
)

var errUnreadable = errors.New("a row is damaged, or from a later release")

// Numbers is a set of the numbers in one block. A mark of the highest would not do: a
// route delivers a lower number later if that has waited or was retried.
type Numbers [BlockSize / 64]uint64

// Has reports whether n is in the set.
func (s *Numbers) Has(n int) bool { return s[n/64]>>(n%64)&1 != 0 }

// Add adds the numbers from first up to, but without, end.
func (s *Numbers) Add(first, end int) {
	for first < end {
		count := min(end-first, 64-first%64)
		s[first/64] |= ^uint64(0) >> (64 - count) << (first % 64)
		first += count
	}
}

// next returns the first number from n on that is present, or absent, or else BlockSize.
func (s *Numbers) next(n int, present bool) int {
	for ; n < BlockSize; n += 64 - n%64 {
		word := s[n/64]
		if !present {
			word = ^word
		}
		if word >>= n % 64; word != 0 {
			return n + bits.TrailingZeros64(word)
		}
	}
	return BlockSize
}

// Encode returns the shorter form. Runs suit a route that gets a whole series, and the
// bitmap one whose filter passes every other message.
func (s *Numbers) Encode() []byte {
	runs, end := []byte{asRuns}, 0
	for first := s.next(0, true); first < BlockSize; first = s.next(end, true) {
		runs = binary.AppendUvarint(runs, uint64(first-end))
		end = s.next(first, false)
		runs = binary.AppendUvarint(runs, uint64(end-first))
	}
	size := 1 + (end+7)/8
	if len(runs) <= size {
		return runs
	}
	bitmap := append(make([]byte, 0, 1+BlockSize/8), asBitmap)
	for _, word := range s[:(end+63)/64] {
		bitmap = binary.LittleEndian.AppendUint64(bitmap, word)
	}
	return bitmap[:size]
}

// Decode adds a stored set to s.
func (s *Numbers) Decode(stored []byte) error {
	switch {
	case len(stored) > 0 && stored[0] == asRuns:
		return s.decodeRuns(stored[1:])
	case len(stored) > 0 && stored[0] == asBitmap && len(stored) <= 1+BlockSize/8:
		for i, b := range stored[1:] {
			s[i/8] |= uint64(b) << (i % 8 * 8)
		}
		return nil
	}
	return errUnreadable
}

func (s *Numbers) decodeRuns(runs []byte) error {
	for at, present := 0, false; len(runs) > 0; present = !present {
		length, size := binary.Uvarint(runs)
		if size <= 0 || length > uint64(BlockSize-at) {
			return errUnreadable
		}
		if present {
			s.Add(at, at+int(length))
		}
		at, runs = at+int(length), runs[size:]
	}
	return nil
}
