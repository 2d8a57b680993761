package embedded

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"github.com/edgepost/edgepost/internal/diskspace"
	"github.com/edgepost/edgepost/store"
)

const (
	// roomToStart is enough to open the streams.
	roomToStart = 1 << 20
	// roomToRecover keeps a server from failing again at once. It is more than a
	// store on the same disk sets free for the length of a transaction.
	roomToRecover = 16 << 20
	probeSize     = 64 << 10
)

// checkRoom fails unless dir takes writes and its disk has so many bytes free, or
// a quarter of all if that is less. It writes nothing to a disk that is full.
func checkRoom(dir string, bytes int64) error {
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	if free, total := diskspace.Of(folder); free < min(bytes, total/4) {
		return syscall.ENOSPC
	}
	// Only a write shows a user's quota, a lack of inodes or a disk that is read-only.
	probe, err := os.OpenFile(filepath.Join(dir, "server.probe"), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = io.CopyN(probe, rand.Reader, probeSize)
	return cmp.Or(err, probe.Close(), os.Remove(probe.Name()))
}

// isDiskFull also knows the error that checkRoom makes up, which Windows does not use.
func isDiskFull(err error) bool { return diskspace.IsFull(err) || errors.Is(err, syscall.ENOSPC) }

// diskFullError names the folder of a server that waits for room.
type diskFullError struct{ dir string }

func (e diskFullError) Error() string {
	return fmt.Sprintf("the disk that holds %s is full, so the embedded server stores nothing: free at least %d MiB, and it goes on by itself",
		e.dir, roomToRecover>>20)
}

func (diskFullError) Unwrap() error { return store.ErrFull }
