package bolt

import (
	"errors"
	"fmt"

	berrors "go.etcd.io/bbolt/errors"

	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/store"
)

// translate gives bbolt's errors their meaning in package store.
func translate(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, berrors.ErrTimeout):
		return errLocked
	case errors.Is(err, berrors.ErrDatabaseNotOpen):
		return engine.ErrClosed
	case errors.Is(err, berrors.ErrInvalidMapping):
		return fmt.Errorf("%w: %w; open the database again", store.ErrClosed, err)
	case errors.Is(err, berrors.ErrMaxSizeReached):
		return fmt.Errorf("%w (%w)", engine.ErrDiskFull, err)
	case errors.Is(err, berrors.ErrValueTooLarge):
		return fmt.Errorf("%w: %w", store.ErrTooLarge, err)
	case errors.Is(err, berrors.ErrInvalid), errors.Is(err, berrors.ErrChecksum),
		errors.Is(err, berrors.ErrVersionMismatch), errors.Is(err, berrors.ErrIncompatibleValue):
		return engine.Damaged(err)
	}
	return engine.WrapFull(err)
}

var (
	errLocked = fmt.Errorf("%w: the file is open in another process, or elsewhere in this one; stop that node first", store.ErrLocked)
	errNoKeys = engine.Damaged("bucket edgepost_keys is missing")
)
