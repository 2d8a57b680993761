package bolt

import (
	"sync/atomic"

	"go.etcd.io/bbolt"
)

// maxMapped is how many bytes of values may pass before the map lets go of its pages.
const maxMapped = 8 << 20

// mappedPages keeps a backlog that is read from showing as the process's memory.
// bbolt reads through a map of its file, in which each page stays once it was
// touched. Pages that are let go remain in the system's cache.
type mappedPages struct{ passed atomic.Int64 }

// note counts a value that tx reads or writes, since a write reads the value's
// neighbours. The map cannot move while tx is open. A nil m does nothing.
func (m *mappedPages) note(tx *bbolt.Tx, value []byte) {
	if m != nil && m.passed.Add(int64(len(value))) >= maxMapped {
		m.passed.Store(0)
		releasePages(tx.DB().Info().Data, tx.Size())
	}
}
