//go:build !linux && !darwin && !freebsd

package engine

import "os"

func inheritOwner(string, os.FileInfo) {}
