// Package damage holds what the two engines' checks and salvages share: it
// collects findings, tells a wrecked store from a file of another kind, and
// swaps a salvaged copy in. It knows neither engine's pages.
package damage

import (
	"fmt"

	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/store"
)

const maxFindings = 100

// Findings builds a [store.Report].
type Findings struct {
	Report store.Report
	// Severe is the first damage that a node cannot work around. A node sets a
	// damaged record aside by itself, but needs its keys and a sound file.
	Severe error
}

// Note adds damage that a node can work around.
func (f *Findings) Note(where, format string, args ...any) {
	if len(f.Report.Damage) == maxFindings {
		f.Report.More++
		return
	}
	f.Report.Damage = append(f.Report.Damage, store.Damage{Where: where, What: fmt.Sprintf(format, args...)})
}

// Fault adds severe damage.
func (f *Findings) Fault(where, format string, args ...any) {
	f.Note(where, format, args...)
	if f.Severe == nil {
		f.Severe = engine.Damaged(where + ": " + fmt.Sprintf(format, args...))
	}
}

// Key counts a stored key, and reports whether it is intact.
func (f *Findings) Key(key, stored []byte) bool {
	_, ok := engine.OpenKey(key, stored)
	if ok {
		f.Report.Keys++
	} else {
		f.Fault("keys", "key %.80q fails its checksum", key)
	}
	return ok
}

// Record counts a stored record, and reports whether it is intact.
func (f *Findings) Record(log uint16, seq uint64, stored []byte) bool {
	_, ok := engine.OpenRecord(log, seq, stored)
	if ok {
		f.Report.Records++
	} else {
		f.Note(fmt.Sprint("log ", log), "record %d fails its checksum", seq)
	}
	return ok
}

// Verdict returns the result of a check of path that ended with err.
func (f *Findings) Verdict(path string, err error) (store.Report, error) {
	if err == nil && len(f.Report.Damage) > 0 {
		err = engine.Damaged(f.Report.Damage[0])
	}
	return f.Report, engine.OpError("check", path, err)
}

// PageSet is a set of page numbers, for walking a file that may be damaged.
type PageSet []uint64

// NewPageSet returns an empty set for numbers up to highest.
func NewPageSet(highest uint64) PageSet { return make(PageSet, highest/64+1) }

// Has reports whether n is in the set.
func (s PageSet) Has(n uint64) bool { return s[n/64]&(1<<(n%64)) != 0 }

// Add puts n in the set, and reports whether it is new.
func (s PageSet) Add(n uint64) bool {
	had := s.Has(n)
	s[n/64] |= 1 << (n % 64)
	return !had
}
