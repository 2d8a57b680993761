package sqlite

import (
	"io/fs"
	"os"
	"runtime"
	"slices"
	"sync"
)

// A descriptor reads a database file behind SQLite's back. Closing it would
// drop every lock that this process holds on the file, so there is one for
// each file, and it stays open for as long as any connection may.
type descriptor struct {
	file  *os.File
	info  fs.FileInfo
	users int
}

var descriptors struct {
	mu  sync.Mutex
	all []*descriptor
}

// openDescriptor also reports whether this process has another user of it.
func openDescriptor(path string) (d *descriptor, shared bool, err error) {
	descriptors.mu.Lock()
	defer descriptors.mu.Unlock()
	info, err := os.Stat(path)
	if err != nil {
		return nil, false, err
	}
	for _, d := range descriptors.all {
		if d.file.Name() == path && os.SameFile(d.info, info) {
			d.users++
			return d, d.users > 1, nil
		}
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, false, err
	}
	d = &descriptor{file: file, info: info, users: 1}
	descriptors.all = append(descriptors.all, d)
	return d, false, nil
}

// release also closes the descriptors that earlier calls had to leave open.
func (d *descriptor) release() {
	descriptors.mu.Lock()
	defer descriptors.mu.Unlock()
	d.users--
	descriptors.all = slices.DeleteFunc(descriptors.all, func(d *descriptor) bool {
		if d.users > 0 || d.mayBeLocked() {
			return false
		}
		_ = d.file.Close()
		return true
	})
}

// mayBeLocked goes by the WAL, which the last connection removes.
func (d *descriptor) mayBeLocked() bool {
	if runtime.GOOS == "windows" {
		return false // its locks belong to a handle, not to the process
	}
	if info, err := os.Stat(d.file.Name()); err != nil || !os.SameFile(d.info, info) {
		return false
	}
	_, err := os.Stat(d.file.Name() + walSuffix)
	return err == nil
}
