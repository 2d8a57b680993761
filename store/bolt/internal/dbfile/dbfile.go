// Package dbfile holds what the store and its salvage must both know about a
// bbolt file: how to open and build it, edgepost's buckets in it, and the meaning
// of bbolt's errors and panics. It knows nothing of an open store.
package dbfile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"

	"go.etcd.io/bbolt"
	berrors "go.etcd.io/bbolt/errors"

	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/store"
)

// The names of edgepost's buckets, and the key of the format version in the first.
const (
	MetaBucket = "edgepost_meta"
	KeysBucket = "edgepost_keys"
	LogPrefix  = "edgepost_log_"
	FormatKey  = "format"
)

const seqSize = 6

// LogName returns the name of a log's bucket.
func LogName(id uint16) []byte { return strconv.AppendUint([]byte(LogPrefix), uint64(id), 10) }

// SeqKey returns the key of a record in its bucket.
func SeqKey(seq uint64) []byte { return binary.BigEndian.AppendUint64(nil, seq)[8-seqSize:] }

// ParseSeq undoes [SeqKey].
func ParseSeq(key []byte) (uint64, error) {
	if len(key) != seqSize {
		return 0, engine.Damaged(fmt.Sprintf("a log has a key of %d bytes", len(key)))
	}
	return uint64(binary.BigEndian.Uint16(key))<<32 | uint64(binary.BigEndian.Uint32(key[2:])), nil
}

// Open locks and opens a file. To be opened for writing, it must be sound.
func Open(path string, readOnly, noSync bool) (handle *bbolt.DB, file *os.File, err error) {
	opts := &bbolt.Options{
		Timeout:  engine.LockWait,
		ReadOnly: readOnly,
		// Or opening would commit, which a full disk does not allow.
		NoFreelistSync: true,
		NoSync:         noSync,
		NoGrowSync:     noSync,
		FreelistType:   bbolt.FreelistMapType,
		OpenFile: func(name string, flag int, mode os.FileMode) (_ *os.File, err error) {
			file, err = os.OpenFile(name, flag&^os.O_CREATE, mode)
			return file, err
		},
	}
	if strconv.IntSize == 64 && runtime.GOOS != "windows" {
		// Growing the map waits for every reader, such as a backup. Address
		// space is free here, whereas Windows would grow the file to match.
		opts.InitialMmapSize = 1 << 30
	}
	err = Guard(func() (err error) {
		handle, err = bbolt.Open(path, 0o600, opts)
		return err
	})
	if err != nil {
		_ = file.Close()
		return nil, nil, Translate(err)
	}
	if Replaced(path, file) {
		_ = handle.Close()
		return Open(path, readOnly, noSync)
	}
	handle.AllocSize, handle.NoFreelistSync = 4<<20, false
	return handle, file, nil
}

// Replaced reports whether path has stopped naming file, as it does when the
// lock was held by a compaction.
func Replaced(path string, file *os.File) bool {
	named, err := os.Stat(path)
	opened, _ := file.Stat()
	return err != nil || !os.SameFile(named, opened)
}

// Build makes a new store of the empty file at path. Fill, if set, adds to it.
func Build(path string, fill func(*bbolt.DB) error) error {
	handle, _, err := Open(path, false, true)
	if err != nil {
		return err
	}
	if fill != nil {
		err = fill(handle)
	}
	if err == nil {
		err = handle.Update(CreateBuckets)
	}
	return errors.Join(err, handle.Close())
}

// CreateBuckets makes a store of a database.
func CreateBuckets(tx *bbolt.Tx) error {
	if _, err := tx.CreateBucketIfNotExists([]byte(KeysBucket)); err != nil {
		return err
	}
	meta, err := tx.CreateBucketIfNotExists([]byte(MetaBucket))
	if err != nil {
		return err
	}
	return meta.Put([]byte(FormatKey), []byte(strconv.Itoa(layout.Format)))
}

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
