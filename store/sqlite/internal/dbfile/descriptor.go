package dbfile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"sync"

	"github.com/edgepost/edgepost/store"
)

// A Descriptor reads a database file behind SQLite's back. Closing it would
// drop every lock that this process holds on the file, so there is one for
// each file, and it stays open for as long as any connection may.
type Descriptor struct {
	File  *os.File
	info  fs.FileInfo
	users int
}

// descriptors holds every open descriptor of this process.
var descriptors struct {
	mu  sync.Mutex
	all []*Descriptor
}

// OpenDescriptor returns the file's descriptor, and whether it has another user.
func OpenDescriptor(path string) (d *Descriptor, shared bool, err error) {
	descriptors.mu.Lock()
	defer descriptors.mu.Unlock()
	info, err := os.Stat(path)
	if err != nil {
		return nil, false, err
	}
	for _, d := range descriptors.all {
		if d.File.Name() == path && os.SameFile(d.info, info) {
			d.users++
			return d, d.users > 1, nil
		}
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, false, err
	}
	d = &Descriptor{File: file, info: info, users: 1}
	descriptors.all = append(descriptors.all, d)
	return d, false, nil
}

// Release ends one use, and closes every descriptor that can now be closed safely.
func (d *Descriptor) Release() {
	descriptors.mu.Lock()
	defer descriptors.mu.Unlock()
	d.users--
	descriptors.all = slices.DeleteFunc(descriptors.all, func(d *Descriptor) bool {
		if d.users > 0 || d.mayBeLocked() {
			return false
		}
		_ = d.File.Close()
		return true
	})
}

// mayBeLocked reports whether a connection may still have the file open. It goes
// by the WAL, which the last connection removes.
func (d *Descriptor) mayBeLocked() bool {
	if runtime.GOOS == "windows" {
		return false // its locks belong to a handle, not to the process
	}
	if info, err := os.Stat(d.File.Name()); err != nil || !os.SameFile(d.info, info) {
		return false
	}
	_, err := os.Stat(d.File.Name() + WALSuffix)
	return err == nil
}

// The modes that a file's header can give, unless it is damaged.
const (
	journalMode = "\x01\x01"
	WALMode     = "\x02\x02"
)

// Header reads the file's mode and its change counter, and takes what a short
// file lacks for zeros. The counter never falls. It rises when page 1 is first
// written after an Open, so every copy from before that Open has a lower one.
func (d *Descriptor) Header() (mode string, counter uint32, err error) {
	var b [28]byte
	if _, err := d.File.ReadAt(b[:], 0); err != nil && !errors.Is(err, io.EOF) {
		return "", 0, err
	}
	return string(b[18:20]), binary.BigEndian.Uint32(b[24:]), nil
}

// ErrForeignWAL is the finding of [CheckWAL].
var ErrForeignWAL = fmt.Errorf("%w: the -wal file beside it belongs to a file that this one has replaced; move it away, as opening the store does", store.ErrConflict)

// CheckWAL finds the WAL of a store that was killed before a backup replaced
// it, or before it noticed. A file that is not in WAL mode, as Backup and
// Salvage leave theirs, has no WAL of its own.
func CheckWAL(path string) error {
	if Size(path+WALSuffix) == 0 {
		return nil
	}
	main, _, err := OpenDescriptor(path)
	if err != nil {
		return err
	}
	defer main.Release()
	if mode, _, err := main.Header(); err != nil || mode != journalMode {
		return err
	}
	return ErrForeignWAL
}

// Size returns the size of the file at path, or 0 if it is missing.
func Size(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}
