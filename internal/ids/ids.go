// Package ids makes and reads message IDs, which have the form
// ep.<series>.<n>.
package ids

import (
	"crypto/rand"
	"encoding/base32"
	"strconv"
	"strings"
)

const prefix = "ep."

var alphabet = base32.NewEncoding("0123456789abcdefghjkmnpqrstvwxyz").WithPadding(base32.NoPadding)

// Series is the random part of an ID. Eighty bits keep the series of a
// million nodes, each restarted daily for decades, apart.
type Series [10]byte

// NewSeries returns a series that was never used before.
func NewSeries() Series {
	var s Series
	rand.Read(s[:])
	return s
}

func (s Series) String() string { return alphabet.EncodeToString(s[:]) }

// ID names a message. N counts up from 1 within the series.
type ID struct {
	Series Series
	N      uint64
}

func (id ID) String() string {
	b := append(make([]byte, 0, 40), prefix...)
	b = append(alphabet.AppendEncode(b, id.Series[:]), '.')
	return string(strconv.AppendUint(b, id.N, 10))
}

// Replay returns the ID with a suffix that takes it past a broker's duplicate
// window. Each replay needs an n of its own.
func (id ID) Replay(n uint64) string {
	return id.String() + ".r" + strconv.FormatUint(n, 36)
}

// Parse reads an ID and drops a replay suffix. It accepts only the spelling
// that String gives, so that two foreign IDs never count as one.
func Parse(s string) (ID, bool) {
	rest, ours := strings.CutPrefix(s, prefix)
	series, rest, _ := strings.Cut(rest, ".")
	number, suffix, replayed := strings.Cut(rest, ".r")
	var id ID
	if !ours || len(series) != alphabet.EncodedLen(len(id.Series)) {
		return ID{}, false
	}
	if n, err := alphabet.Decode(id.Series[:], []byte(series)); err != nil || n != len(id.Series) {
		return ID{}, false
	}
	var err error
	if id.N, err = strconv.ParseUint(number, 10, 63); err != nil || number[0] == '0' {
		return ID{}, false
	}
	if replayed {
		if _, err := strconv.ParseUint(suffix, 36, 64); err != nil {
			return ID{}, false
		}
	}
	return id, true
}
