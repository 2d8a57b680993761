package intx

import (
	"errors"
	"testing"

	"github.com/edgepost/edgepost/store"
)

type failingKeys struct {
	store.Keys
	err error
}

func (k failingKeys) Get([]byte) ([]byte, error) { return nil, k.err }

func TestAnOptionalValueMayBeAbsentOrDamagedButNotUnreadable(t *testing.T) {
	for met, want := range map[error]error{store.ErrNotFound: nil, store.ErrCorrupt: nil, store.ErrClosed: store.ErrClosed} {
		if value, err := Optional(failingKeys{err: met}, []byte("k")); value != nil || !errors.Is(err, want) {
			t.Errorf("%v gave %q, %v", met, value, err)
		}
	}
}
