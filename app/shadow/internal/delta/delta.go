// Package delta says what passes between the two ends of a shadow, and how it is
// encoded. It knows no store and no link.
package delta

import (
	"encoding/json"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/internal/textkey"
	"github.com/edgepost/edgepost/store"
)

// The limits on an entry, in bytes.
const (
	MaxKey   = 256
	MaxValue = 64 << 10
)

// overhead is what the store needs for an entry beside its key and value, roughly.
const overhead = 64

// Entry is a key with its value in compact JSON, which is nil if the key is removed.
type Entry struct {
	Key   string
	Value []byte
}

// Cost is what e counts against a quota.
func (e Entry) Cost() int64 {
	if e.Value == nil {
		return 0
	}
	return Cost(e.Key, len(e.Value))
}

// Cost is what a key with a value of that length counts against a quota.
func Cost(key string, length int) int64 { return int64(len(key) + length + overhead) }

// ByKey orders entries as the store does.
func ByKey(a, b Entry) int { return strings.Compare(a.Key, b.Key) }

// CheckKey fails unless a user may use key.
func CheckKey(key string) error { return textkey.Check(key, MaxKey) }

// Check fails unless a user may store e.
func (e Entry) Check() error {
	switch err := CheckKey(e.Key); {
	case err != nil || e.Value == nil:
		return err
	case len(e.Value) > MaxValue:
		return fmt.Errorf("value %w: that of key %q has %d bytes, and the limit is %d, so spread it over several keys", store.ErrTooLarge, e.Key, len(e.Value), MaxValue)
	case !utf8.Valid(e.Value) || !json.Valid(e.Value):
		return fmt.Errorf("%w value of key %q: it is not JSON in UTF-8", store.ErrInvalid, e.Key)
	}
	return nil
}

// Revision names the state of an original after a change. Seq counts the changes, and
// Epoch is a random number of the process that made this one. A restored store gives
// out numbers again, but under another epoch. The zero value stands before any change.
type Revision struct{ Epoch, Seq uint64 }

// Write adds r to a record.
func (r Revision) Write(w *record.Writer) {
	w.Uint(r.Epoch)
	w.Uint(r.Seq)
}

// ReadRevision is the inverse of [Revision.Write].
func ReadRevision(r *record.Reader) Revision { return Revision{r.Uint(), r.Uint()} }

// Position is how far a replica has got. The zero value is that of an empty one.
type Position struct {
	// Revision is the one that the latest batch was read at.
	Revision Revision
	// Cursor is empty if the replica has the values of Revision. Otherwise batches are
	// staged, and it tells the original where to go on.
	Cursor string
}

// Unknown is a position that no original ever had, and so asks for the whole set.
var Unknown = Position{Revision: Revision{Seq: 1}}

// Write adds p to a record.
func (p Position) Write(w *record.Writer) {
	p.Revision.Write(w)
	w.Text(p.Cursor)
}

// ReadPosition is the inverse of [Position.Write].
func ReadPosition(r *record.Reader) Position { return Position{ReadRevision(r), r.Text()} }

// Batch takes a replica from one position to the next. Of two entries with one key,
// in one batch or in two, the later counts.
type Batch struct {
	From, To Position
	// Whole starts a set that takes the place of all values, and of all that is staged.
	Whole bool
	// Entries is from [Pack].
	Entries []byte
}

// Last reports whether the staged batches and b together make a state of the original.
func (b Batch) Last() bool { return b.To.Cursor == "" }
