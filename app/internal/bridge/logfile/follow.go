package logfile

import (
	"context"
	"errors"

	"github.com/edgepost/edgepost/app/internal/bridge"
)

// Read follows the files until ctx ends.
func (s *Source) Read(context.Context, bridge.Feed) error {
	return errors.New("this build does not follow log files")
}
