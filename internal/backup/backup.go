// Package backup owns the mark by which a store that was restored from a backup
// knows that it was. An engine puts the mark into each copy that it makes, and
// never into the store itself. The outbox removes it when it first runs on the copy.
package backup

import (
	"time"

	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/store"
)

var (
	// Key is where the mark is stored.
	Key = []byte{layout.Backup, 'm'}
	// InboxKey is where the inbox notes the last mark that it has met.
	InboxKey = []byte{layout.Backup, 'i'}
)

// Mark says that a store is a backup.
type Mark struct {
	// Taken is by the clock of the machine that made the backup.
	Taken time.Time
	// Guessed means that an earlier release or another program made the copy, and left no mark.
	// Taken is then the date of the file, which a copy may have moved on.
	Guessed bool
}

// Encode returns the value under Key.
func (m Mark) Encode() []byte {
	var w record.Writer
	w.Int(m.Taken.UnixMilli())
	w.Bool(m.Guessed)
	return w
}

// Read returns the store's mark, or nil if it has none. A damaged one has no date.
func Read(keys store.Keys) (*Mark, error) {
	e, found, err := intx.First(intx.Under(keys, Key))
	if !found {
		return nil, err
	}
	r := record.Read(e.Value)
	m := Mark{Taken: time.UnixMilli(r.Int()).UTC(), Guessed: r.Bool()}
	if e.Damaged || r.Err() != nil {
		m = Mark{}
	}
	return &m, nil
}
