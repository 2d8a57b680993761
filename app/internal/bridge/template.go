package bridge

import (
	"fmt"
	"slices"
	"strings"
)

// Template is a setting with names in braces, such as "plant/{sender}/set". Its
// elements are text and names in turn, and it starts and ends with text.
type Template []string

// ParseTemplate refuses a brace that does not belong to one of the names.
func ParseTemplate(text string, names ...string) (Template, error) {
	var t Template
	for rest := text; ; {
		plain, after, opened := strings.Cut(rest, "{")
		name, after, closed := strings.Cut(after, "}")
		if strings.Contains(plain, "}") || opened && (!closed || !slices.Contains(names, name)) {
			return nil, fmt.Errorf("%q has braces that hold none of {%s}", text, strings.Join(names, "}, {"))
		}
		if t = append(t, plain); !opened {
			return t, nil
		}
		t, rest = append(t, name), after
	}
}

// Fill puts a value in the place of each name. The caller makes the values fit for
// where they go, and braces in them stay text.
func (t Template) Fill(value func(name string) string) string {
	var b strings.Builder
	for i, part := range t {
		if i%2 == 1 {
			part = value(part)
		}
		b.WriteString(part)
	}
	return b.String()
}
