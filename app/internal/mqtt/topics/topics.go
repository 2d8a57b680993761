// Package topics turns MQTT's topics into subjects and back, and says what may be published.
package topics

import (
	"errors"
	"math"
	"net/url"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/edgepost/edgepost/internal/subject"
)

// ToSubject makes each level of a topic one part of a subject. What a part
// cannot hold is percent-encoded and an empty level is a lone %, so no two
// topics share a subject.
func ToSubject(topic string) string {
	levels := strings.Split(topic, "/")
	for i, level := range levels {
		levels[i] = subject.Part(level, i == 0)
	}
	return strings.Join(levels, ".")
}

// FromSubject is the inverse of [ToSubject]. A part that no level gives stays as it
// is, so that %2F or %23 never becomes a level or a wildcard. The result needs a [Check].
func FromSubject(s string) string {
	parts := strings.Split(s, ".")
	for i, part := range parts {
		// A first level is no longer first behind a prefix or a sender's name.
		switch level, err := url.PathUnescape(part); {
		case part == "%":
			parts[i] = ""
		case err == nil && level != part && (subject.Part(level, false) == part || subject.Part(level, true) == part):
			parts[i] = level
		}
	}
	return strings.Join(parts, "/")
}

// Escape percent-encodes %, the wildcards, and the characters that no topic may hold.
func Escape(text string) string {
	var b strings.Builder
	for _, r := range text {
		if s := string(r); strings.ContainsRune("%+#", r) || !IsText(s) {
			b.WriteString(url.QueryEscape(s))
		} else {
			b.WriteString(s)
		}
	}
	return b.String()
}

// Check says why nothing can be published on a topic.
func Check(topic string) error {
	switch {
	case topic == "":
		return errors.New("is empty")
	case len(topic) > math.MaxUint16:
		return errors.New("is longer than 65535 bytes")
	case strings.ContainsAny(topic, "+#"):
		return errors.New("holds + or #, which are wildcards in MQTT")
	case !IsText(topic):
		return errors.New("must be UTF-8 with no control character")
	}
	return nil
}

// IsText reports whether s has only characters that every broker takes in a string.
// For any other, a broker may end the connection.
func IsText(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool {
		return unicode.IsControl(r) || r > unicode.MaxLatin1 && unicode.Is(unicode.Noncharacter_Code_Point, r)
	})
}
