package web

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"
)

// checkSyntax fails unless text is one JSON value, and says where it is not.
func checkSyntax(text []byte) error {
	switch {
	case json.Valid(text):
		return nil
	case len(bytes.TrimSpace(text)) == 0:
		return errors.New("the body is empty: send an object")
	case bytes.HasPrefix(text, []byte{0xff, 0xfe}), bytes.HasPrefix(text, []byte{0xfe, 0xff}), bytes.IndexByte(text[:min(len(text), 2)], 0) >= 0:
		return errors.New("the body looks like UTF-16: send it as UTF-8")
	}
	err := json.Unmarshal(text, new(json.RawMessage))
	syntax, ok := errors.AsType[*json.SyntaxError](err)
	if !ok {
		return err
	}
	before := text[:max(syntax.Offset-1, 0)]
	line, column := bytes.Count(before, []byte("\n"))+1, utf8.RuneCount(before[bytes.LastIndexByte(before, '\n')+1:])+1
	return fmt.Errorf("line %d, column %d: %w", line, column, err)
}

// A scanner walks text that has passed checkSyntax.
type scanner struct {
	text []byte
	pos  int
	// The value that was skipped last, and how deep it is nested.
	last  []byte
	depth int
}

// peek returns the first byte of what comes next.
func (s *scanner) peek() byte {
	for s.text[s.pos] <= ' ' {
		s.pos++
	}
	return s.text[s.pos]
}

// more moves into an array or object, or on from one of its items, and
// reports whether an item comes next.
func (s *scanner) more() bool {
	c := s.peek()
	s.pos++
	if c == ']' || c == '}' {
		return false
	}
	if c = s.peek(); c == ']' || c == '}' {
		s.pos++
		return false
	}
	return true
}

func (s *scanner) colon() {
	s.peek()
	s.pos++
}

// skip moves past the next value, and returns its text.
func (s *scanner) skip() []byte {
	first := s.peek()
	start := s.pos
	s.depth = 0
	if first != '"' && first != '[' && first != '{' {
		s.pos = len(s.text)
		if n := bytes.IndexAny(s.text[start:], ",]} \t\r\n"); n >= 0 {
			s.pos = start + n
		}
	}
	for open := 0; s.pos == start || open > 0; s.pos++ {
		switch s.text[s.pos] {
		case '[', '{':
			open++
			s.depth = max(s.depth, open)
		case ']', '}':
			open--
		case '"':
			for s.pos++; s.text[s.pos] != '"'; s.pos++ {
				if s.text[s.pos] == '\\' {
					s.pos++
				}
			}
		}
	}
	s.last = s.text[start:s.pos]
	return s.last
}

func checkUTF8(text []byte) error {
	if !utf8.Valid(text) {
		return errors.New("it holds bytes that are not UTF-8: send JSON as UTF-8, and a binary payload as data_base64")
	}
	return nil
}

// unquote returns the string that a JSON literal stands for. It fails where
// encoding/json would put U+FFFD in the place of what was sent.
func unquote(quoted []byte) (s string, err error) {
	if err := checkUTF8(quoted); err != nil {
		return "", err
	}
	if bytes.IndexByte(quoted, '\\') < 0 {
		return string(quoted[1 : len(quoted)-1]), nil
	}
	for i := 0; i < len(quoted); i++ {
		if quoted[i] != '\\' {
			continue
		}
		switch r := escapedRune(quoted[i:]); {
		case !utf16.IsSurrogate(r):
			i++
		case utf16.DecodeRune(r, escapedRune(quoted[i+6:])) != utf8.RuneError:
			i += 11
		default:
			return "", fmt.Errorf("%s is half a surrogate pair, which is no character: send a binary payload as data_base64", quoted[i:i+6])
		}
	}
	err = json.Unmarshal(quoted, &s)
	return s, err
}

// escapedRune reads the \uXXXX that text starts with, or returns 0.
func escapedRune(text []byte) rune {
	if !bytes.HasPrefix(text, []byte(`\u`)) {
		return 0
	}
	n, _ := strconv.ParseUint(string(text[2:6]), 16, 16)
	return rune(n)
}
