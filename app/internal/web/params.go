package web

import (
	"cmp"
	"fmt"
	"math/big"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/units"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/store"
)

// Params are a request's query parameters. An absent or empty parameter reads as
// zero. So does a malformed one, so that a handler reads them all and then asks Err.
type Params struct {
	url.Values
	err error
}

func (r *Request) readParams(known []string) (err error) {
	r.Params.Values, err = url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return fmt.Errorf("%w query: %w; percent-encode its values", store.ErrInvalid, err)
	}
	for name := range r.Params.Values {
		if !slices.Contains(known, name) {
			return fmt.Errorf("%w parameter %.40q: this route takes %s", store.ErrInvalid, name, cmp.Or(strings.Join(known, ", "), "none"))
		}
	}
	return nil
}

// Err returns the first fault that was met.
func (p *Params) Err() error { return p.err }

func (p *Params) fail(name, format string, args ...any) {
	if p.err == nil {
		p.err = fmt.Errorf("%w parameter %s: %s", store.ErrInvalid, name, fmt.Sprintf(format, args...))
	}
}

// Text reads a parameter that may be given once.
func (p *Params) Text(name string) string {
	if n := len(p.Values[name]); n > 1 {
		p.fail(name, "it is given %d times", n)
	}
	return p.Get(name)
}

// Uint reads a whole number.
func (p *Params) Uint(name string) uint64 {
	text := p.Text(name)
	n, want := parseWhole(cmp.Or(text, "0"))
	if want != "" {
		p.fail(name, "%.40q is not %s", text, want)
	}
	return n
}

// Count reads how many items are wanted, which is usual if it is not given.
func (p *Params) Count(name string, usual int) int { return p.CountUpTo(name, usual, api.MaxPage) }

// CountUpTo is Count for items of which there may be most.
func (p *Params) CountUpTo(name string, usual, most int) int {
	text := p.Text(name)
	if text == "" {
		return usual
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 || n > most {
		p.fail(name, "%.40q is not a number from 1 to %d", text, most)
		return 0
	}
	return n
}

// Limit reads the size of a page.
func (p *Params) Limit() int { return p.Count("limit", 100) }

// Bool reads a flag. Its name alone means true.
func (p *Params) Bool(name string) bool {
	text := p.Text(name)
	if text == "" {
		return p.Has(name)
	}
	v, err := strconv.ParseBool(text)
	if err != nil {
		p.fail(name, "%.40q is not true or false", text)
	}
	return v
}

// Duration reads a [units.GoDuration].
func (p *Params) Duration(name string) time.Duration {
	var d units.GoDuration
	if err := d.UnmarshalText([]byte(cmp.Or(p.Text(name), "0"))); err != nil {
		p.fail(name, "%v", err)
	}
	return time.Duration(d)
}

// Time reads a time as in RFC 3339.
func (p *Params) Time(name string) time.Time {
	text := p.Text(name)
	t, ok := wire.ParseTime(text)
	if text != "" && !ok {
		p.fail(name, "%.40q is not %s; write a + as %%2B", text, aTime)
	}
	return t
}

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
