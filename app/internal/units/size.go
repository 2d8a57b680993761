// Package units reads sizes, rates and durations wherever the binary takes one:
// in flags, settings, SQL rows and HTTP requests. It refuses what could mean two
// things. It knows nothing of what a value is for.
package units

import (
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

// Size is a number of bytes, such as 500MB or 1.5 GiB.
type Size int64

// sizeUnits go from the largest down.
var sizeUnits = []struct {
	name  string
	bytes int64
}{
	{"TiB", 1 << 40}, {"TB", 1e12}, {"GiB", 1 << 30}, {"GB", 1e9},
	{"MiB", 1 << 20}, {"MB", 1e6}, {"KiB", 1 << 10}, {"kB", 1e3}, {"B", 1},
}

// quantity is a number with the unit that follows it.
var quantity = regexp.MustCompile(`^([0-9]+(?:\.[0-9]+)?|\.[0-9]+) ?(\pL*) ?`)

// ParseSize reads a number with a unit. One without counts bytes.
func ParseSize(text string) (Size, error) {
	const example = "500MB or 1.5GiB"
	s, err := tidy(text, example)
	if err != nil {
		return 0, err
	}
	m := quantity.FindStringSubmatch(s)
	if m == nil || m[0] != s {
		return 0, fmt.Errorf("%q is not a size such as %s", text, example)
	}
	number, unit := m[1], m[2]
	upper := strings.ToUpper(unit)
	switch {
	case len(unit) == 1 && strings.ContainsAny(upper, "KMGT"):
		return 0, fmt.Errorf("%q could count in 1000s or in 1024s: write %s%sB or %[2]s%[3]siB", text, number, upper)
	case len(unit) == 2 && unit[1] == 'b' && strings.ContainsAny(unit[:1], "KMGT"):
		return 0, fmt.Errorf("%q could mean bits or bytes: write %s%s for bytes", text, number, upper)
	case upper == "" || upper == "B" || upper == "BYTE" || upper == "BYTES":
		if strings.Contains(number, ".") {
			return 0, fmt.Errorf("%q is not a whole number of bytes: leave the dot out, or add a unit such as MB", text)
		}
		upper = "B"
	case strings.HasSuffix(upper, "I"):
		upper += "B"
	}
	for _, u := range sizeUnits {
		if strings.ToUpper(u.name) == upper {
			n, err := scale(text, number, u.bytes)
			return Size(n), err
		}
	}
	return 0, fmt.Errorf("%q has the unknown unit %q: use B, kB, MB, GB, TB, KiB, MiB, GiB or TiB", text, unit)
}

// UnmarshalText is [ParseSize].
func (s *Size) UnmarshalText(text []byte) (err error) {
	*s, err = ParseSize(string(text))
	return err
}

// String is exact, and as short as it can be.
func (s Size) String() string {
	best := strconv.FormatInt(int64(s), 10) + "B"
	for _, u := range sizeUnits {
		if text := strconv.FormatInt(int64(s)/u.bytes, 10) + u.name; int64(s)%u.bytes == 0 && len(text) < len(best) {
			best = text
		}
	}
	return best
}

// Rate is a number of bytes a second, such as 2kB/s or 20 kbit/s.
type Rate int64

var bitRate = regexp.MustCompile(`^(.*?[0-9] ?[kKMG]?)(?:bit/s|bits/s|bit|bps)$`)

// UnmarshalText reads a size, with or without "/s", or a rate in bits.
func (r *Rate) UnmarshalText(text []byte) error {
	s := strings.TrimSpace(string(text))
	if strings.HasSuffix(s, "b/s") {
		return fmt.Errorf("%q could mean bits or bytes: end it in bit/s or B/s", text)
	}
	m := bitRate.FindStringSubmatch(s)
	if m == nil {
		size, err := ParseSize(strings.TrimSuffix(s, "/s"))
		*r = Rate(size)
		return err
	}
	bits, err := ParseSize(m[1] + "B")
	if err != nil || bits > 0 && bits < 8 {
		return fmt.Errorf("%q is not a rate such as 2kB/s or 20kbit/s", text)
	}
	*r = Rate(bits / 8)
	return nil
}

func (r Rate) String() string { return Size(r).String() + "/s" }

// tidy makes each run of spaces, of whatever kind, one plain space. It refuses a
// minus sign and a comma, which no quantity may have.
func tidy(text, example string) (string, error) {
	s := strings.Join(strings.Fields(text), " ")
	switch {
	case strings.HasPrefix(s, "-"):
		return "", fmt.Errorf("%q is negative", text)
	case strings.Contains(s, ","):
		return "", fmt.Errorf("%q has a comma, which could mark decimals or thousands: write it like %s", text, example)
	}
	return s, nil
}

// scale multiplies exactly, and rounds down. Zero often switches a limit off,
// so nothing is rounded to it.
func scale(text, number string, unit int64) (int64, error) {
	exact, ok := new(big.Rat).SetString(number)
	if !ok {
		return 0, fmt.Errorf("%q has too many digits", text)
	}
	exact.Mul(exact, big.NewRat(unit, 1))
	n := new(big.Int).Quo(exact.Num(), exact.Denom())
	switch {
	case !n.IsInt64():
		return 0, fmt.Errorf("%q is too large", text)
	case n.Sign() == 0 && exact.Sign() != 0:
		return 0, fmt.Errorf("%q is too small", text)
	}
	return n.Int64(), nil
}
