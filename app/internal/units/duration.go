package units

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
)

// Duration is a span of time, such as 90s, 1h30m or 7 days.
type Duration time.Duration

const day = 24 * time.Hour

// A timeUnit is read under any of its names, and printed with the first.
type timeUnit struct {
	length time.Duration
	names  []string
}

var timeUnits = []timeUnit{
	{7 * day, []string{"w", "wk", "week", "weeks"}},
	{day, []string{"d", "day", "days"}},
	{time.Hour, []string{"h", "hr", "hrs", "hour", "hours"}},
	{time.Minute, []string{"m", "min", "mins", "minute", "minutes"}},
	{time.Second, []string{"s", "sec", "secs", "second", "seconds"}},
	{time.Millisecond, []string{"ms", "msec", "millisecond", "milliseconds"}},
	{time.Microsecond, []string{"us", "µs", "μs"}},
	{time.Nanosecond, []string{"ns"}},
}

// ParseDuration reads numbers with units, the largest unit first. Only 0 needs
// no unit. A day has 24 hours.
func ParseDuration(text string) (Duration, error) {
	const example = "30s, 1.5h or 7d"
	rest, err := tidy(text, example)
	if err != nil || rest == "0" {
		return 0, err
	}
	var total int64
	for last := -1; rest != "" || last < 0; {
		m := quantity.FindStringSubmatch(rest)
		if m == nil {
			return 0, fmt.Errorf("%q is not a duration such as %s", text, example)
		}
		name := strings.ToLower(m[2])
		i := slices.IndexFunc(timeUnits, func(u timeUnit) bool { return slices.Contains(u.names, name) })
		switch {
		case name == "":
			return 0, fmt.Errorf("%q lacks a unit: write it like %s", text, example)
		case m[2] == "M":
			return 0, fmt.Errorf("%q could mean minutes or months: write m for minutes, or count in days", text)
		case slices.Contains([]string{"mo", "month", "months", "y", "yr", "year", "years"}, name):
			return 0, fmt.Errorf("%q has no fixed length: count in days, such as 30d", text)
		case i < 0:
			return 0, fmt.Errorf("%q has the unknown unit %q: use ms, s, m, h, d or w", text, m[2])
		case i <= last:
			return 0, fmt.Errorf("%q must name each unit once, the largest first", text)
		}
		n, err := scale(text, m[1], int64(timeUnits[i].length))
		if err != nil {
			return 0, err
		}
		if n > math.MaxInt64-total {
			return 0, fmt.Errorf("%q is too large", text)
		}
		total, last, rest = total+n, i, rest[len(m[0]):]
	}
	return Duration(total), nil
}

// UnmarshalText is [ParseDuration].
func (d *Duration) UnmarshalText(text []byte) (err error) {
	*d, err = ParseDuration(string(text))
	return err
}

// String is exact, and counts in days at most.
func (d Duration) String() string {
	if d <= 0 {
		return time.Duration(d).String()
	}
	var b strings.Builder
	rest := time.Duration(d)
	for _, u := range timeUnits[1:] {
		if rest >= u.length {
			fmt.Fprintf(&b, "%d%s", rest/u.length, u.names[0])
			rest %= u.length
		}
	}
	return b.String()
}

// GoDuration is a duration as programs exchange it over HTTP: in the syntax of
// [time.ParseDuration], with a number of days allowed in front. Unlike a
// [Duration] it takes no words, and its other units may come in any order.
type GoDuration time.Duration

// MarshalText writes no days, so that any Go program can read the result.
func (d GoDuration) MarshalText() ([]byte, error) { return []byte(time.Duration(d).String()), nil }

// UnmarshalText refuses a negative duration.
func (d *GoDuration) UnmarshalText(text []byte) error {
	days, rest := "0", string(text)
	if before, after, ok := strings.Cut(rest, "d"); ok {
		days, rest = before, cmp.Or(after, "0")
	}
	hours, daysErr := time.ParseDuration(days + "h")
	more, err := time.ParseDuration(rest)
	if cmp.Or(daysErr, err) != nil || strings.Trim(days, "0123456789.") != "" || more < 0 || hours > (math.MaxInt64-more)/24 {
		return fmt.Errorf("%.40q is not a duration: write it with a unit, like 500ms, 30s, 1h30m or 7d", string(text))
	}
	*d = GoDuration(24*hours + more)
	return nil
}
