package shadow

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// sameJSON reports whether two valid texts mean the same value.
func sameJSON(a, b []byte) bool { return bytes.Equal(a, b) || same(decoded(a), decoded(b)) }

func decoded(text []byte) (value any) {
	d := json.NewDecoder(bytes.NewReader(text))
	d.UseNumber()
	_ = d.Decode(&value) // It was checked before it was stored.
	return value
}

func same(a, b any) bool {
	switch a := a.(type) {
	case map[string]any:
		b, ok := b.(map[string]any)
		return ok && maps.EqualFunc(a, b, same)
	case []any:
		b, ok := b.([]any)
		return ok && slices.EqualFunc(a, b, same)
	case json.Number:
		b, ok := b.(json.Number)
		return ok && plainNumber(a) == plainNumber(b)
	}
	return a == b
}

// plainNumber spells a number as its digits and a power of ten, so that 2.50 and 25e-1 are one.
// A float64 would also take two long IDs for one.
func plainNumber(n json.Number) string {
	mantissa, exponent, scaled := strings.Cut(strings.ToLower(string(n)), "e")
	power, err := strconv.ParseInt(exponent, 10, 32)
	if scaled && err != nil {
		return string(n)
	}
	mantissa, negative := strings.CutPrefix(mantissa, "-")
	whole, fraction, _ := strings.Cut(mantissa, ".")
	all := strings.TrimLeft(whole+fraction, "0")
	digits := strings.TrimRight(all, "0")
	if digits == "" {
		return "0"
	}
	if negative {
		all, digits = "-"+all, "-"+digits
	}
	return digits + "e" + strconv.FormatInt(power+int64(len(all)-len(digits)-len(fraction)), 10)
}
