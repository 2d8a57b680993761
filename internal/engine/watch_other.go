//go:build !linux

package engine

import "errors"

// pathEvents exists only on Linux.
type pathEvents struct{}

func openPathEvents() (*pathEvents, error) { return nil, errors.ErrUnsupported }

func (*pathEvents) add(string) error { return errors.ErrUnsupported }
func (*pathEvents) drain() bool      { return true }
func (*pathEvents) close()           {}
