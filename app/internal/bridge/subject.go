package bridge

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/edgepost/edgepost/internal/subject"
)

// maxFilling is the most that one name in braces adds to a subject.
const maxFilling = 255

// Subject is a broker source's setting subject, such as "orders.{key}".
type Subject struct{ template Template }

// ParseSubject refuses, with a [SettingError], a text that some record would make no
// subject of. It may hold {key} and {dotted}, which is a name such as "topic".
func ParseSubject(text, dotted string) (Subject, error) {
	template, err := ParseTemplate(text, "key", dotted)
	if err == nil {
		err = subject.Check(template.Fill(func(name string) string { return "{" + name + "}" }))
	}
	if err == nil && len(template.Fill(func(string) string { return strings.Repeat("x", maxFilling) })) > subject.MaxLen {
		err = fmt.Errorf("with %d bytes for each name in braces it would have more than %d", maxFilling, subject.MaxLen)
	}
	if err != nil {
		return Subject{}, &SettingError{Key: "subject", Err: err}
	}
	return Subject{template}, nil
}

// Fill takes any bytes. The key stays within one part. The dots of the other value,
// which brokers use as subjects do, start new parts. Neither makes a wildcard or a reserved part.
func (s Subject) Fill(key, dotted string) string {
	if len(s.template) == 1 {
		return s.template[0]
	}
	return s.template.Fill(func(name string) string {
		if name == "key" {
			return shortened(subject.Part(key, true))
		}
		parts := strings.Split(dotted, ".")
		for i, part := range parts {
			parts[i] = subject.Part(part, true)
		}
		return shortened(strings.Join(parts, "."))
	})
}

// shortened ends a long filling with a digest of the whole, which keeps it apart from others.
func shortened(filling string) string {
	if len(filling) <= maxFilling {
		return filling
	}
	sum := sha256.Sum256([]byte(filling))
	end := fmt.Sprintf("~%x", sum[:16])
	return strings.ToValidUTF8(filling[:maxFilling-len(end)], "") + end
}
