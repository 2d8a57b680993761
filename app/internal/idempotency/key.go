package idempotency

import (
	"fmt"
	"strings"

	"github.com/edgepost/edgepost/store"
)

// maxKey limits the characters of a key, less its quotes and escapes.
const maxKey = 255

var escaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// Quote spells a key as a string of RFC 9651, which the IETF's draft asks for.
func Quote(key string) string { return `"` + escaper.Replace(key) + `"` }

// keyOf undoes [Quote]. Any other text is a key as it stands.
func keyOf(header string) string {
	if len(header) < 2 {
		return header
	}
	key := unescaper.Replace(header[1 : len(header)-1])
	if Quote(key) != header {
		return header
	}
	return key
}

var unescaper = strings.NewReplacer(`\\`, `\`, `\"`, `"`)

// Spellings returns each value of the Idempotency-Key header that means the
// same key as this one, which comes first. An answer is kept under the spelling
// that its request had, so look for it under all. No spelling belongs to two
// keys.
func Spellings(header string) ([]string, error) {
	key := keyOf(header)
	unprintable := strings.ContainsFunc(key, func(r rune) bool { return r < ' ' || r > '~' })
	switch {
	case key == "" || len(key) > maxKey || unprintable:
		return nil, fmt.Errorf("%w Idempotency-Key %.40q: use 1 to %d printable ASCII characters", store.ErrInvalid, header, maxKey)
	case key == header:
		return []string{header, Quote(key)}, nil
	case keyOf(key) == key:
		return []string{header, key}, nil
	}
	return []string{header}, nil // bare, the key's own quotes would be taken off
}
