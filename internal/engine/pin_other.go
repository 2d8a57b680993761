//go:build !linux

package engine

import "io/fs"

// sizeIfSame knows no cheaper way than a full stat.
func sizeIfSame(string, fs.FileInfo) (size int64, same bool) { return 0, false }
