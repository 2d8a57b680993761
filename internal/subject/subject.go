// Package subject checks and matches NATS subjects, and the names that may
// become a part of one.
package subject

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	// MaxLen leaves room for a prefix and a reply subject in the server's
	// control line of 4,096 bytes. Overflowing that closes the connection.
	MaxLen = 1024
	// MaxNameLen limits the names of nodes, lanes and routes.
	MaxNameLen = 64
)

// Check says why a message cannot be published on s.
func Check(s string) error { return check(s, false) }

// CheckFilter says why s is not a filter. Filters may hold wildcards.
func CheckFilter(s string) error { return check(s, true) }

func check(s string, wildcards bool) error {
	switch {
	case s == "":
		return errors.New("is empty")
	case len(s) > MaxLen:
		return fmt.Errorf("has %d bytes, and the limit is %d", len(s), MaxLen)
	case printableASCII(s):
	case !utf8.ValidString(s):
		return fmt.Errorf("%q is not UTF-8", s)
	case strings.ContainsFunc(s, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }):
		return fmt.Errorf("%q holds a space or a control character", s)
	}
	for rest, more := s, true; more; {
		var token string
		token, rest, more = strings.Cut(rest, ".")
		switch {
		case token == "":
			return fmt.Errorf("%q has an empty part: remove the stray dot", s)
		case strings.IndexByte(token, '*') < 0 && strings.IndexByte(token, '>') < 0:
		case !wildcards:
			return fmt.Errorf("%q holds a wildcard, which only a filter may", s)
		case len(token) > 1:
			return fmt.Errorf("%q has a wildcard that is not a whole part between dots", s)
		case token == ">" && more:
			return fmt.Errorf("%q goes on after >, which must come last", s)
		}
	}
	return nil
}

// printableASCII spares nearly every subject the slower tests.
func printableASCII(s string) bool {
	for i := range len(s) {
		if s[i] <= ' ' || s[i] > '~' {
			return false
		}
	}
	return true
}

// CheckName says why s cannot name a node, a lane or a route.
func CheckName(s string) error {
	unsafe := func(r rune) bool {
		return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) && r != '-' && r != '_'
	}
	if s == "" || len(s) > MaxNameLen || strings.ContainsFunc(s, unsafe) {
		return fmt.Errorf("%q must be 1 to %d ASCII letters, digits, - or _", s, MaxNameLen)
	}
	return nil
}

// Match reports whether filter takes every subject that s does. Usually s is
// a plain subject.
func Match(filter, s string) bool {
	for {
		f, filterRest, filterMore := strings.Cut(filter, ".")
		t, rest, more := strings.Cut(s, ".")
		switch {
		case f == ">":
			return true
		case t == ">", f != "*" && f != t:
			return false
		case !filterMore || !more:
			return filterMore == more
		}
		filter, s = filterRest, rest
	}
}

// MatchAny reports whether one of the filters takes s.
func MatchAny(filters []string, s string) bool {
	for _, f := range filters {
		if Match(f, s) {
			return true
		}
	}
	return false
}

// Join puts prefix, unless it is empty, before s.
func Join(prefix, s string) string {
	if prefix == "" {
		return s
	}
	return prefix + "." + s
}

// Overlaps reports whether some subject matches filter and one of the filters.
func Overlaps(filters []string, filter string) bool {
	return slices.ContainsFunc(filters, func(f string) bool { return overlaps(f, filter) })
}

// overlaps reports whether some subject matches both filters.
func overlaps(a, b string) bool {
	for {
		x, restA, moreA := strings.Cut(a, ".")
		y, restB, moreB := strings.Cut(b, ".")
		switch {
		case x == ">" || y == ">":
			return true
		case x != y && x != "*" && y != "*":
			return false
		case !moreA || !moreB:
			return moreA == moreB
		}
		a, b = restA, restB
	}
}
