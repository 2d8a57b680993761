package rowfile

import (
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// leasesLocally lists the file systems on which only a writer stands in the way
// of a lease. On a network's, the server may do so too.
var leasesLocally = []uint32{
	unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC,
	unix.TMPFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC, unix.MSDOS_SUPER_MAGIC, unix.EXFAT_SUPER_MAGIC,
}

func tellsOfWriters(file *os.File) bool {
	var system unix.Statfs_t
	return unix.Fstatfs(int(file.Fd()), &system) == nil && slices.Contains(leasesLocally, uint32(system.Type))
}

// OpenForWriting reports whether any program has the file open for writing, and
// whether that can be known. A logger that buffers can leave half a line there
// for minutes.
//
// Linux refuses a read lease on such a file. It answers only the file's owner
// and root.
func OpenForWriting(file *os.File) (open, known bool) {
	if !tellsOfWriters(file) {
		return false, false
	}
	// Standard input may itself have been opened for writing too.
	if flags, err := unix.FcntlInt(file.Fd(), unix.F_GETFL, 0); err != nil || flags&unix.O_ACCMODE != unix.O_RDONLY {
		return false, false
	}
	_, err := unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	if err == nil {
		_, _ = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_UNLCK) // closing the file ends it too
	}
	open = errors.Is(err, unix.EAGAIN)
	return open, open || err == nil
}
