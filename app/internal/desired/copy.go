package desired

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/edgepost/edgepost/internal/backup"
	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/store"
)

// These start the stored keys, and are part of the stored format.
const (
	// setupPrefix and a route's name hold a digest of its filter and destination, and its salt.
	setupPrefix = string(layout.Desired) + "r"
	// givenPrefix, a route's name, a zero and a key hold the digest of the value that the
	// route was last given.
	givenPrefix = string(layout.Desired) + "k"
	// awayPrefix and the name of a route that the node no longer has hold its place among those that went.
	awayPrefix = string(layout.Desired) + "a"

	digestSize = 8
)

// routeCopy is what one route was given.
type routeCopy struct {
	prefix string
	// salt goes into each digest, so a new one makes every value differ.
	salt []byte
}

func copyPrefix(route string) string { return givenPrefix + route + "\x00" }

// openCopy gives a route a new salt, unless it has run with this setup since its last one.
// A restore counts as a new setup, since the route may have had other values after the backup.
func openCopy(keys store.Keys, r Route) (c routeCopy, changed bool, err error) {
	restore, err := intx.Optional(keys, backup.InboxKey)
	if err != nil {
		return c, false, err
	}
	key, setup := []byte(setupPrefix+r.Name), digest(fmt.Appendf(nil, "%q %q", r.Filter, r.Destination), restore)
	stored, err := intx.Optional(keys, key)
	if err != nil {
		return c, false, err
	}
	salt, same := bytes.CutPrefix(stored, setup)
	if !same {
		salt = []byte(rand.Text())
		err = errors.Join(keys.Put(key, append(setup, salt...)), keys.Delete([]byte(awayPrefix+r.Name)))
	}
	return routeCopy{prefix: copyPrefix(r.Name), salt: bytes.Clone(salt)}, !same, err
}

// spoilSetup has the next openCopy give the route a new salt.
func spoilSetup(keys store.Keys, route string) error {
	return keys.Put([]byte(setupPrefix+route), []byte{0})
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
