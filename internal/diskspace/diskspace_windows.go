package diskspace

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/windows"
)

var fullErrnos = []error{windows.ERROR_DISK_FULL, windows.ERROR_HANDLE_DISK_FULL}

// Of measures the file system that holds f.
func Of(f *os.File) (free, total int64) {
	var avail, size uint64
	dir, err := windows.UTF16PtrFromString(filepath.Dir(f.Name()))
	if err != nil || windows.GetDiskFreeSpaceEx(dir, &avail, &size, nil) != nil {
		return Unknown, Unknown
	}
	return int64(avail), int64(size)
}
