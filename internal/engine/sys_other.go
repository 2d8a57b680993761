//go:build !linux

package engine

import (
	"errors"
	"io/fs"
	"os"
)

// sizeIfSame knows no cheaper way than a full stat.
func sizeIfSame(string, fs.FileInfo) (size int64, same bool) { return 0, false }

// pathEvents exists only on Linux.
type pathEvents struct{}

func openPathEvents() (*pathEvents, error) { return nil, errors.ErrUnsupported }

func (*pathEvents) add(string) error { return errors.ErrUnsupported }
func (*pathEvents) drain() bool      { return true }
func (*pathEvents) close()           {}

func allocate(*os.File, int64, int64) error { return errors.ErrUnsupported }
