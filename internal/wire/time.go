package wire

import "time"

// TimeSize is the length of each value that [FormatTime] returns.
const TimeSize = len("2006-01-02T15:04:05.000Z")

// FormatTime returns the value of the header [Time]. t must pass [TimeFits].
func FormatTime(t time.Time) string {
	// The time package has a fast path for RFC 3339, but none with milliseconds.
	var buf [TimeSize]byte
	b, ms := t.UTC().AppendFormat(buf[:0], time.RFC3339), t.Nanosecond()/1e6
	return string(append(b[:len(b)-1], '.', byte('0'+ms/100), byte('0'+ms/10%10), byte('0'+ms%10), 'Z'))
}

// TimeFits reports whether RFC 3339 can spell t in UTC.
func TimeFits(t time.Time) bool {
	year := t.UTC().Year()
	return 1 <= year && year <= 9999
}

// TimeOf returns the time in a message's headers, in UTC. It is zero if the
// header is absent or malformed.
func TimeOf(headers map[string]string) time.Time {
	value, ok := headers[Time]
	if !ok {
		return time.Time{}
	}
	t, _ := ParseTime(value)
	return t
}

// ParseTime reads a time in RFC 3339 that passes [TimeFits], and returns it in UTC.
func ParseTime(text string) (_ time.Time, ok bool) {
	t, err := time.Parse(time.RFC3339, text)
	if err != nil || !TimeFits(t) {
		return time.Time{}, false
	}
	return t.UTC(), true
}
