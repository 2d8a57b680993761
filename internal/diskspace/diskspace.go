// Package diskspace measures a file system, and recognises the errors of a full
// one. It knows nothing of what is stored there.
package diskspace

import (
	"errors"
	"slices"
	"strings"
)

// Unknown stands for the size of a disk that cannot be measured.
const Unknown = 1 << 60

// IsFull reports whether err means that a disk, or the user's share of it, is full.
func IsFull(err error) bool {
	return err != nil && slices.ContainsFunc(fullErrnos, func(errno error) bool {
		// bbolt and the NATS server keep only the text of some errors.
		return errors.Is(err, errno) || strings.HasSuffix(err.Error(), errno.Error())
	})
}
