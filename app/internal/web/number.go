package web

import (
	"math/big"
	"regexp"
	"strconv"
)

const (
	// maxNumberText is far above the longest spelling of a whole number.
	maxNumberText = 64
	// From here on, one floating-point number stands for several whole ones.
	inexactFloat = 1 << 53
)

var floatForm = regexp.MustCompile(`^[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]{1,2})?$`)

// parseWhole reads a whole number, also as languages with only floating point
// write it: 4.0 or 1e+06. In that form it must be small enough to have kept all
// its digits. If text is no such number, want says what it must be.
func parseWhole(text string) (n uint64, want string) {
	if len(text) > maxNumberText {
		return 0, wholeNumber
	}
	if n, err := strconv.ParseUint(text, 10, 64); err == nil {
		return n, ""
	}
	if !floatForm.MatchString(text) {
		return 0, wholeNumber
	}
	exact, _ := new(big.Rat).SetString(text) // it takes all of floatForm
	switch {
	case !exact.IsInt() || !exact.Num().IsUint64():
		return 0, wholeNumber
	case exact.Num().Uint64() >= inexactFloat:
		return 0, "a whole number in plain digits, since floating point may have rounded one so large"
	}
	return exact.Num().Uint64(), ""
}
