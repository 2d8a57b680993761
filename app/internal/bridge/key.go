package bridge

import "strings"

// uuidMarks are what the spellings of a UUID differ by, besides case.
var uuidMarks = strings.NewReplacer("urn:uuid:", "", "-", "", "{", "", "}", "")

// OrderKey is equal for all keys that the inbox keeps in order as one, which it does for
// the spellings of a UUID. It also joins a few near misses, which costs only time.
func OrderKey(key string) string {
	if bare := uuidMarks.Replace(strings.ToLower(key)); len(bare) == 32 && strings.Trim(bare, "0123456789abcdef") == "" {
		return bare
	}
	return key
}
