//go:build !linux

package rowfile

import "os"

// openForWriting reports false, since only Linux tells.
func openForWriting(*os.File) bool { return false }
