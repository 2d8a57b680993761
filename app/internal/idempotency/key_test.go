package idempotency

import (
	"slices"
	"testing"
)

// FuzzSpellings holds that the spellings of a key name each other and no more,
// which is what keeps two keys from sharing an answer.
func FuzzSpellings(f *testing.F) {
	for _, header := range []string{`k`, `"k"`, `"\"k\""`, `"a\b"`, `"a\\b"`, `"`, `""`, `"a"b"`, `"\"`, `"\"\""`} {
		f.Add(header)
	}
	f.Fuzz(func(t *testing.T, header string) {
		want, err := Spellings(header)
		if err != nil {
			return
		}
		slices.Sort(want)
		for _, other := range want {
			got, err := Spellings(other)
			slices.Sort(got)
			if err != nil || !slices.Equal(got, want) {
				t.Errorf("%q is spelled %q, and %q is spelled %q (%v)", header, want, other, got, err)
			}
		}
	})
}
