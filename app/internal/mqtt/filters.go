package mqtt

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// distinctFilters checks filters, and leaves out each that another covers,
// since a broker may send a copy of a message for every filter that it matches.
func distinctFilters(filters []string) ([]string, error) {
	if len(filters) == 0 {
		return nil, errors.New("there is no topic to subscribe to: name one, or # for all")
	}
	all := slices.Compact(slices.Sorted(slices.Values(filters)))
	for _, f := range all {
		if err := checkFilter(f); err != nil {
			return nil, fmt.Errorf("topic filter %.100q %w", f, err)
		}
	}
	return slices.DeleteFunc(slices.Clone(all), func(f string) bool {
		return slices.ContainsFunc(all, func(other string) bool { return other != f && covers(other, f) })
	}), nil
}

func checkFilter(filter string) error {
	switch {
	case filter == "":
		return errors.New("is empty")
	case len(filter) > math.MaxUint16:
		return errors.New("is longer than 65535 bytes")
	case !utf8.ValidString(filter) || strings.ContainsFunc(filter, unicode.IsControl):
		return errors.New("must be UTF-8 with no control character")
	}
	levels := strings.Split(filter, "/")
	for i, level := range levels {
		switch {
		case len(level) > 1 && strings.ContainsAny(level, "+#"):
			return errors.New("has a wildcard that is not a whole level between slashes")
		case level == "#" && i < len(levels)-1:
			return errors.New("goes on after #, which must come last")
		}
	}
	return nil
}

// covers reports whether the filter wide matches every topic that narrow does.
func covers(wide, narrow string) bool {
	if narrow[0] == '$' && wide[0] != '$' { // No wildcard matches a leading $.
		return false
	}
	w, n := strings.Split(wide, "/"), strings.Split(narrow, "/")
	for i, level := range w {
		switch {
		case level == "#":
			return true
		case i == len(n), n[i] == "#", level != "+" && level != n[i]:
			return false
		}
	}
	return len(w) == len(n)
}

// unshared returns the filter within a shared subscription, and any other as it is.
func unshared(filter string) string {
	if parts := strings.SplitN(filter, "/", 3); len(parts) == 3 && parts[0] == "$share" && parts[2] != "" {
		return parts[2]
	}
	return filter
}

// overlap reports whether some topic may match both filters.
func overlap(a, b string) bool {
	x, y := strings.Split(a, "/"), strings.Split(b, "/")
	for i := range min(len(x), len(y)) {
		switch {
		case x[i] == "#", y[i] == "#":
			return true
		case x[i] != y[i] && x[i] != "+" && y[i] != "+":
			return false
		}
	}
	// A filter that ends in /# also matches its parent.
	rest := slices.Concat(x[min(len(x), len(y)):], y[min(len(x), len(y)):])
	return len(rest) == 0 || rest[0] == "#"
}
