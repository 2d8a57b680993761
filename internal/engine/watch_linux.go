package engine

import (
	"errors"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// pathEvents is an inotify queue. The kernel adds an event before the call that
// causes it returns, so an empty queue proves that there was none.
type pathEvents struct{ fd int }

func openPathEvents() (*pathEvents, error) {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return nil, err
	}
	return &pathEvents{fd}, nil
}

// add does not open the file, so it cannot disturb SQLite's locks. A file that is
// removed or renamed over loses a link, which counts as a change of attributes.
func (e *pathEvents) add(path string) error {
	_, err := unix.InotifyAddWatch(e.fd, path, unix.IN_ATTRIB|unix.IN_MOVE_SELF)
	for dir := filepath.Dir(path); err == nil && dir != "/"; dir = filepath.Dir(dir) {
		_, err = unix.InotifyAddWatch(e.fd, dir, unix.IN_MOVE_SELF)
	}
	return err
}

// drain reports whether there may have been an event. Those that it has no room
// for are left to the next call.
func (e *pathEvents) drain() bool {
	var events [512]byte
	_, err := unix.Read(e.fd, events[:])
	return !errors.Is(err, unix.EAGAIN)
}

func (e *pathEvents) close() { _ = unix.Close(e.fd) }
