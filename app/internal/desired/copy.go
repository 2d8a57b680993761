package desired

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/store"
)

// These start the stored keys, and are part of the stored format.
const (
	// setupPrefix and a route's name hold a digest of its filter and destination, and its salt.
	setupPrefix = string(layout.Desired) + "r"
	// givenPrefix, a route's name, a zero and a key hold the digest of the value that the
	// route was last given. These outlast the route, so that it hears of removals if it comes back.
	givenPrefix = string(layout.Desired) + "k"

	digestSize = 8
)

// routeCopy is what one route was given.
type routeCopy struct {
	prefix string
	// salt goes into each digest, so a new one makes every value differ.
	salt []byte
}

// openCopy gives a route a new salt, unless it has run with this setup since its last one.
func openCopy(keys store.Keys, r Route) (c routeCopy, changed bool, err error) {
	key, setup := []byte(setupPrefix+r.Name), digest(fmt.Appendf(nil, "%q %q", r.Filter, r.Destination))
	stored, err := intx.Optional(keys, key)
	if err != nil {
		return c, false, err
	}
	salt, same := bytes.CutPrefix(stored, setup)
	if !same {
		salt = []byte(rand.Text())
		err = keys.Put(key, append(setup, salt...))
	}
	return routeCopy{prefix: givenPrefix + r.Name + "\x00", salt: bytes.Clone(salt)}, !same, err
}

// retireOthers takes the salt from each route that is not named.
func retireOthers[Tx any](ctx context.Context, db store.DB[Tx], names []string) error {
	return update(ctx, db, func(_ Tx, keys store.Keys) (changed bool, err error) {
		var others [][]byte
		for e, err := range intx.Under(keys, []byte(setupPrefix)) {
			if err != nil {
				return false, err
			}
			if !slices.Contains(names, string(e.Key[len(setupPrefix):])) {
				others = append(others, bytes.Clone(e.Key))
			}
		}
		for _, key := range others {
			err = errors.Join(err, keys.Delete(key))
		}
		return len(others) > 0, err
	})
}

func digest(parts ...[]byte) []byte {
	h := sha256.New()
	for _, part := range parts {
		h.Write(part)
	}
	return h.Sum(nil)[:digestSize]
}

// matches reports whether the route has been given this value, which is nil for none.
func (c routeCopy) matches(keys store.Keys, key string, value []byte) (bool, error) {
	switch stored, err := keys.Get([]byte(c.prefix + key)); {
	case errors.Is(err, store.ErrNotFound):
		return value == nil, nil
	case errors.Is(err, store.ErrCorrupt):
		return false, nil
	default:
		return value != nil && bytes.Equal(stored, digest(c.salt, value)), err
	}
}

func (c routeCopy) set(keys store.Keys, key string, value []byte) error {
	if value == nil {
		return keys.Delete([]byte(c.prefix + key))
	}
	return keys.Put([]byte(c.prefix+key), digest(c.salt, value))
}

// page returns up to limit digests by key, for the keys above after. If that is not all
// of them, next is the highest of those keys.
func (c routeCopy) page(keys store.Keys, after string, limit int) (digests map[string][]byte, next string, err error) {
	digests = map[string][]byte{}
	for e, err := range keys.Scan([]byte(c.prefix+after+"\x00"), layout.End([]byte(c.prefix))) {
		if err != nil || len(digests) == limit {
			return digests, next, err
		}
		next = string(e.Key[len(c.prefix):])
		digests[next] = bytes.Clone(e.Value)
	}
	return digests, "", nil
}
