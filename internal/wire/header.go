package wire

import (
	"errors"
	"strings"
	"unicode"
	"unicode/utf8"
)

// FitName reports whether NATS takes name as that of a header.
func FitName(name string) bool {
	for i := range len(name) {
		switch c := name[i]; c {
		case '"', '(', ')', ',', '/', ':', ';', '<', '=', '>', '?', '@', '[', '\\', ']', '{', '}':
			return false
		default:
			if c <= ' ' || c > '~' {
				return false
			}
		}
	}
	return name != ""
}

// CheckValue says why a header would not carry s unchanged. The error follows the value's name in a sentence.
func CheckValue(s string) error {
	switch {
	case printableASCII(s): // Nearly all values are, and this is far quicker than the next two.
	case !utf8.ValidString(s):
		return errors.New("is not UTF-8")
	case strings.ContainsFunc(s, func(r rune) bool { return r != '\t' && unicode.IsControl(r) }):
		return errors.New("holds a line break or another control character")
	}
	if s != strings.TrimSpace(s) {
		return errors.New("starts or ends with a space, which would be lost on the way")
	}
	return nil
}

func printableASCII(s string) bool {
	for i := range len(s) {
		if s[i] < ' ' || s[i] > '~' {
			return false
		}
	}
	return true
}
