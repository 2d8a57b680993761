package postgres

import (
	"encoding/json"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"
)

// fitness says whether jsonb can hold a payload.
type fitness int

const (
	fitsNever fitness = iota
	// fitsPerhaps depends on the database's version, encoding or settings.
	fitsPerhaps
	fitsSurely
)

// Every PostgreSQL takes JSON within these limits.
const (
	sureSize           = 4 << 20
	sureDepth          = 64
	sureDigits         = 1000
	sureExponentDigits = 3
)

// judgeJSON spares nearly all payloads a question to the database, which holds all of
// Unicode or not.
func judgeJSON(payload []byte, unicode bool) fitness {
	if !json.Valid(payload) || !utf8.Valid(payload) {
		return fitsNever
	}
	doubt := len(payload) > sureSize
	for i, depth := 0, 0; i < len(payload); i++ {
		switch c := payload[i]; {
		case c == '"':
			size, fit := judgeString(payload[i:], unicode)
			if fit == fitsNever {
				return fitsNever
			}
			i, doubt = i+size-1, doubt || fit == fitsPerhaps
		case isDigit(c):
			size, fit := judgeNumber(payload[i:])
			i, doubt = i+size-1, doubt || fit == fitsPerhaps
		case c == '[', c == '{':
			depth++
			doubt = doubt || depth > sureDepth
		case c == ']', c == '}':
			depth--
		}
	}
	if doubt {
		return fitsPerhaps
	}
	return fitsSurely
}

// judgeString measures the valid string that b starts with. PostgreSQL takes neither
// \u0000 nor half of a surrogate pair.
func judgeString(b []byte, unicode bool) (size int, fit fitness) {
	const escapeSize = len(`\u0000`)
	beyondASCII, i := false, 1
	for b[i] != '"' {
		if b[i] != '\\' {
			i, beyondASCII = i+1, beyondASCII || b[i] >= utf8.RuneSelf
			continue
		}
		r := escapedRune(b[i:])
		switch {
		case r < 0:
			i += len(`\n`)
		case r == 0, utf16.IsSurrogate(r) && utf16.DecodeRune(r, escapedRune(b[i+escapeSize:])) == utf8.RuneError:
			return 0, fitsNever
		case utf16.IsSurrogate(r):
			i += 2 * escapeSize
		default:
			i += escapeSize
		}
		beyondASCII = beyondASCII || r >= utf8.RuneSelf
	}
	if beyondASCII && !unicode {
		return i + 1, fitsPerhaps
	}
	return i + 1, fitsSurely
}

// escapedRune returns the value of the \u escape that the rest of a valid string starts with, or -1.
func escapedRune(b []byte) rune {
	if b[0] != '\\' || b[1] != 'u' {
		return -1
	}
	n, _ := strconv.ParseUint(string(b[2:6]), 16, 16)
	return rune(n)
}

// judgeNumber measures the valid number that b starts with.
func judgeNumber(b []byte) (size int, fit fitness) {
	digits, limit := 0, sureDigits
	for fit = fitsSurely; size < len(b); size++ {
		switch c := b[size]; {
		case isDigit(c):
			digits++
		case c == 'e', c == 'E':
			digits, limit = 0, sureExponentDigits
		case c != '.' && c != '+' && c != '-':
			return size, fit
		}
		if digits > limit {
			fit = fitsPerhaps
		}
	}
	return size, fit
}
