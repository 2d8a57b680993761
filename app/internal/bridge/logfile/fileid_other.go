//go:build !unix

package logfile

import (
	"io/fs"
	"os"
)

const openFlags = os.O_RDONLY

// idOf gives no hint, so files are known by their names and contents alone.
func idOf(fs.FileInfo) fileID { return fileID{} }
