package shadow

import (
	"encoding/json"
	"math/big"
	"strings"
	"testing"
)

func FuzzTwoNumbersAreTheSameOnlyIfTheirValuesAre(f *testing.F) {
	for _, pair := range [][2]string{
		{"2.50", "25e-1"}, {"100", "1E+2"}, {"-0.0", "0"}, {"0.010", "1e-2"}, {"-10", "10"}, {"-10", "-1e1"}, {"10", "1"},
		{"9007199254740993", "9007199254740992"},
	} {
		f.Add(pair[0], pair[1])
	}
	f.Fuzz(func(t *testing.T, a, b string) {
		var exact [2]big.Rat
		for i, text := range []string{a, b} {
			_, exponent, _ := strings.Cut(strings.ToLower(text), "e")
			if len(exponent) > 4 || !json.Valid([]byte(text)) {
				return
			}
			if _, isNumber := exact[i].SetString(text); !isNumber {
				return
			}
		}
		if want := exact[0].Cmp(&exact[1]) == 0; sameJSON([]byte(a), []byte(b)) != want {
			t.Errorf("%s and %s are the same: want %v", a, b, want)
		}
	})
}
