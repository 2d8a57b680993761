package engine

import "github.com/edgepost/edgepost/internal/layout"

// Use sums up what a transaction wrote through [Data], which decides how much
// of the reserve it may take.
type Use struct {
	// Bytes is the size of all that it put.
	Bytes int64

	appends bool // it put a record
	keys    bool // it changed a key
	drains  bool // it deleted records or saved progress that frees space
}

func (u *Use) putKey(key, value []byte) {
	u.Bytes += int64(len(key) + len(value))
	u.keys = true
	u.drains = u.drains || layout.FreesSpace(key)
}

func (u *Use) putRecord(record []byte) {
	u.Bytes += int64(len(record))
	u.appends = true
}

// Drains reports whether the transaction is one of those that empty a store.
func (u Use) Drains() bool { return u.drains && !u.appends }

// floor returns how much of a reserve of the given size the transaction must
// leave. Each kind of write stops before the next, so that no flood of one
// kind shuts out the writes that make room.
func (u Use) floor(reserve int64) int64 {
	switch {
	case u.appends:
		return reserve
	case u.drains:
		return reserve / 2
	case u.keys:
		return reserve / 8 * 6
	default: // the application's own tables
		return reserve / 8 * 7
	}
}
