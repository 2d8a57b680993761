package subject

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Reserved reports whether NATS or edgepost keeps the subjects that start so.
func Reserved(first string) bool { return first == "_edgepost" || strings.HasPrefix(first, "$") }

// Part makes any text one part of a subject, and no two texts the same part. What a
// part cannot hold is percent-encoded, and an empty text is a lone %. If the part may
// come first, it is never a [Reserved] one.
func Part(text string, first bool) string {
	switch {
	case text == "":
		return "%"
	case first && Reserved(text):
		return fmt.Sprintf("%%%02X", text[0]) + escape(text[1:])
	}
	return escape(text)
}

func escape(text string) string {
	unfit := func(r rune) bool {
		return r == utf8.RuneError || r == '%' || r == '.' || r == '*' || r == '>' || unicode.IsSpace(r) || unicode.IsControl(r)
	}
	if !strings.ContainsFunc(text, unfit) {
		return text
	}
	var out []byte
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if unfit(r) {
			for i := range size {
				out = fmt.Appendf(out, "%%%02X", text[i])
			}
		} else {
			out = append(out, text[:size]...)
		}
		text = text[size:]
	}
	return string(out)
}
