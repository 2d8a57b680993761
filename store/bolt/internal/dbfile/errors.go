package dbfile

import (
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"

	berrors "go.etcd.io/bbolt/errors"

	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/store"
)

// ErrLocked refuses a file whose lock another handle holds.
var ErrLocked = fmt.Errorf("%w: the file is open in another process, or elsewhere in this one; stop that node first", store.ErrLocked)

// Translate gives bbolt's errors their meaning in package store.
func Translate(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, berrors.ErrTimeout):
		return ErrLocked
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

// Guard runs fn, and turns the panics and memory faults by which bbolt reports
// a damaged file into ErrCorrupt. Other panics go on.
func Guard(fn func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if p := recover(); p != nil {
			if !isDamage(p) {
				panic(p)
			}
			err = engine.Damaged(fmt.Sprintf("bbolt cannot read a page (%v)", p))
		}
	}()
	return fn()
}

// isDamage reports whether the panic that is under way comes from a damaged file.
func isDamage(p any) bool {
	if _, fault := p.(interface{ Addr() uintptr }); fault {
		return true
	}
	// These come from a caller's mistake, such as using a bucket that is nil.
	for _, misuse := range []string{"nil pointer", "tx closed", "managed tx"} {
		if strings.Contains(fmt.Sprint(p), misuse) {
			return false
		}
	}
	// The first frame outside the runtime, below the panic, raised it.
	var pcs [32]uintptr
	frames := runtime.CallersFrames(pcs[:runtime.Callers(3, pcs[:])])
	for {
		frame, more := frames.Next()
		if !more || !strings.HasPrefix(frame.Function, "runtime.") {
			return strings.HasPrefix(frame.Function, "go.etcd.io/bbolt")
		}
	}
}
