package engine

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/edgepost/edgepost/internal/diskspace"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/store"
)

const (
	// ReserveSuffix ends the name of the reserve's file.
	ReserveSuffix = "-reserve"

	maxReserve = 8 << 20
	minReserve = 512 << 10

	// plenty is the free space above which no transaction's growth is checked.
	plenty = 256 << 20
)

// ErrDiskFull refuses a transaction that would eat into the reserve.
var ErrDiskFull = fmt.Errorf("%w: the disk has no room; free some space, or %s", store.ErrFull, layout.HowToFreeSpace)

// WrapFull adds ErrFull to an error that means that the disk is full.
func WrapFull(err error) error {
	if diskspace.IsFull(err) && !errors.Is(err, store.ErrFull) {
		return fmt.Errorf("%w (%w)", ErrDiskFull, err)
	}
	return err
}

// A Reserve is a file beside the store that holds disk space, because even
// deleting needs some. On a full disk it is lent to one transaction at a time
// and taken back at once, so that other programs cannot use it up. The engine
// refuses a transaction that would keep more of it than its [Use] allows.
//
// A reserve that cannot be opened or filled causes no error, and lends nothing,
// like the zero Reserve. Only the holder of the write token may use a Reserve.
type Reserve struct {
	file  *os.File // nil if there is none
	size  int64
	short bool // the file is below size
}

// Open opens the reserve of the store at path. It takes no space until
// [Reserve.Refill].
func (r *Reserve) Open(path string) {
	if f, err := os.OpenFile(path+ReserveSuffix, os.O_RDWR|os.O_CREATE, 0o600); err == nil {
		_, total := diskspace.Of(f)
		*r = Reserve{file: f, size: min(max(total/8, minReserve), maxReserve), short: true}
	}
}

// Lend prepares for a transaction. Low reports that the disk is full enough
// for its growth to be checked against [Reserve.Spare], and lent that the
// reserve's space was set free for it.
func (r *Reserve) Lend() (low, lent bool) { return r.lend(0) }

// LendFor is Lend for an engine that writes nothing until it commits. It sets
// free only what the transaction may keep, so the disk enforces the limit.
func (r *Reserve) LendFor(use Use) (low bool) {
	keep := use.mustLeave(r.size)
	if use.Drains() {
		keep = 0
	}
	low, _ = r.lend(keep)
	return low
}

func (r *Reserve) lend(keep int64) (low, lent bool) {
	if r.file == nil {
		return false, false
	}
	free, _ := diskspace.Of(r.file)
	if free < r.size && keep < r.size && r.file.Truncate(min(keep, r.held())) == nil {
		r.short, lent = true, true
	}
	return free < plenty, lent
}

// Spare returns by how many bytes a transaction may grow the store. It is
// negative if the reserve is already below what the transaction must leave.
func (r *Reserve) Spare(use Use) int64 {
	free, _ := diskspace.Of(r.file)
	return free + r.held() - use.mustLeave(r.size)
}

// DiskFull reports whether the disk has next to no room beside the reserve. It
// may be called without the write token.
func (r *Reserve) DiskFull() bool {
	return r.file != nil && r.Spare(Use{appends: true}) < minReserve
}

// Size returns the size of the reserve when it is whole.
func (r *Reserve) Size() int64 { return r.size }

func (r *Reserve) held() int64 {
	info, err := r.file.Stat()
	if err != nil {
		return 0
	}
	return info.Size()
}

// Refill takes back as much of the reserve as the disk has room for.
func (r *Reserve) Refill() {
	if !r.short {
		return
	}
	held := r.held()
	free, _ := diskspace.Of(r.file)
	if n := min(r.size-held, free); n > 0 && errors.Is(allocate(r.file, held, n), errors.ErrUnsupported) {
		// Random bytes, since some flash file systems compress.
		_, _ = io.CopyN(io.NewOffsetWriter(r.file, held), rand.Reader, n)
	}
	r.short = r.held() < r.size
}

// Close leaves the space held for the next run.
func (r *Reserve) Close() {
	if r.file != nil {
		r.Refill()
		_ = r.file.Close()
	}
}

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

// mustLeave returns how much of a reserve of the given size the transaction may
// not take. Each kind of write stops before the next, so that no flood of one
// kind shuts out the writes that make room.
func (u Use) mustLeave(reserve int64) int64 {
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
