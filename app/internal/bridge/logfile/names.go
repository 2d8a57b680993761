package logfile

import (
	"cmp"
	"iter"
	"path/filepath"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

// dateDigits is the fewest digits that make a date, and not a counter.
const dateDigits = 6

const gzipSuffix = ".gz"

var (
	packedName = regexp.MustCompile(`\.(gz|bz2|xz|zst|lz4|zip|Z)$`)
	// stampText is what rotation adds to a name: a counter, a date, or a word.
	stampText = regexp.MustCompile(`^(\.\d+|[._-]\d[\d._:T-]*Z?|[._-](old|bak|backup|copy|orig|prev))$`)
	// dateText is a date that starts with its year, and any time behind it.
	dateText = regexp.MustCompile(`(^|\D)(19|20)\d\d[-_./]?(0[1-9]|1[0-2])[-_./]?([0-2]\d|3[01])([T_ -]?\d\d([-_:.]?\d\d){1,2}|T\d\d)?(\D|$)`)
	digitRun = regexp.MustCompile(`\d+`)
)

// origins yields each name that rotation could have turned into this one, shortest
// first, with the stamp that it added. app.log.1, app.1.log and app.log-20260131 all give app.log.
func origins(name string) iter.Seq2[string, string] {
	return func(yield func(origin, stamp string) bool) {
		ext := filepath.Ext(name)
		for _, kept := range []string{"", ext} {
			stem := strings.TrimSuffix(name, kept)
			for i := 1; i < len(stem); i++ {
				if isStamp(stem[i:]) && !yield(stem[:i]+kept, stem[i:]) {
					return
				}
			}
			if ext == "" {
				return
			}
		}
	}
}

// isStamp leaves out the "-2" of pump-2.csv, which is more often another device than an older file.
func isStamp(text string) bool {
	if !strings.ContainsRune("._-", rune(text[0])) || !stampText.MatchString(text) {
		return false
	}
	n := digits(text)
	return n == 0 || n >= dateDigits || text[0] == '.' && n == len(text)-1
}

func digits(text string) (n int) {
	for _, c := range []byte(text) {
		if isDigit(c) {
			n++
		}
	}
	return n
}

func isDigit(c byte) bool { return c >= '0' && c <= '9' }

func isCounter(stamp string) bool { return digits(stamp) > 0 && digits(stamp) < dateDigits }

// olderFirst orders rotated files by their names, since a clock may have been wrong.
// Dates rise, and counters fall unless rising is set. Words come last.
func olderFirst(rising bool) func(a, b *entry) int {
	kind := func(e *entry) int {
		switch {
		case digits(e.stamp) >= dateDigits:
			return 0
		case isCounter(e.stamp):
			return 1
		}
		return 2
	}
	return func(a, b *entry) int {
		order := compareNames(a.stamp, b.stamp)
		if isCounter(a.stamp) && !rising {
			order = -order
		}
		return cmp.Or(cmp.Compare(kind(a), kind(b)), order, compareNames(a.path, b.path))
	}
}

// sameScheme reports whether two names differ only in their numbers.
func sameScheme(a, b *entry) bool {
	scheme := func(e *entry) string { return digitRun.ReplaceAllString(strings.TrimSuffix(e.path, gzipSuffix), "0") }
	return scheme(a) == scheme(b) && isCounter(a.stamp) == isCounter(b.stamp)
}

// seriesOf gives the same text for origins that differ only in their dates, which one
// logger writes one after the other.
func seriesOf(origin string) string { return dateText.ReplaceAllString(origin, "${1}\x00${7}") }

// compareNames puts log9 before log10.
func compareNames(a, b string) int {
	i := 0
	for i < len(a) && i < len(b) && a[i] == b[i] {
		i++
	}
	run := func(s string) int { return len(s) - len(strings.TrimLeft(s, "0123456789")) }
	x, y := run(a[i:]), run(b[i:])
	if x > 0 && y > 0 || i > 0 && isDigit(a[i-1]) {
		return cmp.Or(cmp.Compare(x, y), strings.Compare(a, b))
	}
	return strings.Compare(a, b)
}

// isScratch reports whether a name is of the kind that editors and rsync use while they save.
func isScratch(name, pattern string) bool {
	return strings.HasSuffix(name, "~") && !strings.HasSuffix(pattern, "~") || name[0] == '.' && pattern[0] != '.'
}

// token makes a file's name fit for one part of a subject.
func token(path string) string {
	return strings.Map(func(r rune) rune {
		if strings.ContainsRune(".*>", r) || r == utf8.RuneError || unicode.IsSpace(r) || unicode.IsControl(r) {
			return '_'
		}
		return r
	}, filepath.Base(path))
}
