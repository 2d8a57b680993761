//go:build !linux

package rowfile

import "os"

// OpenForWriting never knows, since only Linux tells.
func OpenForWriting(*os.File) (open, known bool) { return false, false }
