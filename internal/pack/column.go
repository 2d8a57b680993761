package pack

import (
	"strconv"

	"github.com/edgepost/edgepost/internal/record"
)

// A column holds texts, each as a stem and perhaps a number that ends it. A
// stem is spelt once, and a number is the step from the last one with that
// stem. So IDs that count up become two bytes that repeat.

// maxDigits keeps numbers, and the steps between them, within an int64.
const maxDigits = 18

// split cuts off the number that text ends in, less its leading zeros.
func split(text string) (stem string, number int64, ok bool) {
	i := len(text)
	for i > 0 && len(text)-i < maxDigits && '0' <= text[i-1] && text[i-1] <= '9' {
		i--
	}
	for i < len(text)-1 && text[i] == '0' {
		i++
	}
	if i == len(text) {
		return text, 0, false
	}
	number, _ = strconv.ParseInt(text[i:], 10, 64) // it is digits, and few enough
	return text[:i], number, true
}

type columnWriter struct {
	w     record.Writer
	stems map[string]int // numbered from 1
	last  []int64        // the latest number of each stem

	// Most texts have the stem of the one before, which spares a lookup.
	latest     int
	latestStem string
}

func (c *columnWriter) put(text string) {
	stem, number, numbered := split(text)
	ref := c.latest
	if ref == 0 || stem != c.latestStem {
		ref = c.stems[stem]
	}
	code := uint64(ref) << 1
	if numbered {
		code |= 1
	}
	c.w.Uint(code)
	if ref == 0 {
		if c.stems == nil {
			c.stems = map[string]int{}
		}
		c.w.Text(stem)
		c.last = append(c.last, 0)
		ref = len(c.last)
		c.stems[stem] = ref
	}
	c.latest, c.latestStem = ref, stem
	if numbered {
		c.w.Int(number - c.last[ref-1])
		c.last[ref-1] = number
	}
}

func (c *columnWriter) reset() {
	clear(c.stems)
	c.w, c.last, c.latest = c.w[:0], c.last[:0], 0
}

type columnReader struct {
	r     *record.Reader
	stems []string
	last  []int64
	bad   bool // a text named a stem that does not exist
}

func (c *columnReader) next() string {
	code := c.r.Uint()
	ref := code >> 1
	if ref == 0 {
		c.stems, c.last = append(c.stems, c.r.Text()), append(c.last, 0)
		ref = uint64(len(c.stems))
	}
	if ref > uint64(len(c.stems)) {
		c.bad = true
		return ""
	}
	if code&1 == 0 {
		return c.stems[ref-1]
	}
	c.last[ref-1] += c.r.Int()
	var scratch [64]byte
	return string(strconv.AppendInt(append(scratch[:0], c.stems[ref-1]...), c.last[ref-1], 10))
}

// spent reports whether the column was read to its end without a fault.
func (c *columnReader) spent() bool { return !c.bad && c.r.Err() == nil && !c.r.More() }
