package logfile

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/edgepost/edgepost/app/internal/rowfile"
)

const (
	// probeRows is how many rows are looked at to find a header, beyond any header-line.
	probeRows = 40
	// maxTitles bounds the bytes of the title that a position holds.
	maxTitles = 2 << 10
)

// A candidate is one of a CSV file's first rows, read as if it were the header.
type candidate struct {
	line int64
	// text is its first line, and after is behind its last.
	text  []byte
	after cursor
	// spaced is set if an empty row stands above it.
	spaced  bool
	dialect rowfile.Dialect
	fields  []string
	// err says why it cannot be the header.
	err error
}

// findHeader completes l. It takes lines of one cell above the header for a title. Where
// two rows could be the header it takes neither, since a wrong one would spoil every message.
func (f format) findHeader(l *layout, w *window, prior *layout) error {
	rows, rest := f.candidates(l, w)
	if prior != nil && len(rows) > 0 && !slices.ContainsFunc(rows, prior.sharesAName) {
		if len(prior.Titles) > 0 && rows[len(rows)-1].line < prior.HeaderLine && !w.final {
			return undecided(fmt.Sprintf("line %d may be a title or a row, and waits for more lines", rows[0].line))
		}
		if slices.ContainsFunc(rows[:min(len(rows), 2)], prior.fits) && !rows[0].leadsTable(prior, rows[1:]) {
			l.Dialect, l.Columns, l.HeaderLine, l.Titles = prior.Dialect, prior.Columns, prior.HeaderLine, prior.Titles
			return nil
		}
	}
	at := slices.IndexFunc(rows, f.mayBeHeader)
	if at < 0 {
		return f.noHeader(rows, rest)
	}
	header := rows[at]
	if header.err != nil {
		return fmt.Errorf("line %d: %w", header.line, header.err)
	}
	columns, err := rowfile.ColumnsOf(header.fields)
	if err == nil && f.headerLine == 0 {
		err = columns.CheckNames()
	}
	if err != nil {
		return fmt.Errorf("line %d: %w: set header-line to the line that names the columns", header.line, err)
	}
	l.Dialect, l.Columns, l.HeaderLine, l.Body = header.dialect, columns, header.line, header.after
	size := 0
	for _, title := range rows[:at] {
		if size += len(title.text); size <= maxTitles && title.text != nil && (title.isHint() || !l.fits(title) || !isValue(string(title.text))) {
			l.Titles = append(l.Titles, string(title.text))
		}
	}
	if f.headerLine != 0 {
		return nil
	}
	return l.checkRivals(rows[at+1:], rest, w.final || len(w.data) >= probeSize)
}

// candidates returns the first rows that are not empty, and the number of an unfinished
// line behind them, or else 0.
func (f format) candidates(l *layout, w *window) (rows []candidate, rest int64) {
	probe := &layout{Encoding: l.Encoding, LoneCR: l.LoneCR, Dialect: rowfile.Dialect{Separator: ','}}
	s := newScanner(probe, probeSize/2)
	separator, spaced := f.separator, false
	for c := l.Body; len(rows) < probeRows+f.headerLine; {
		first, after, ok := s.lines.next(w, c)
		if !ok {
			return rows, min(int64(len(strings.Trim(string(w.from(c)), "\x00"))), 1) * (c.Lines + 1)
		}
		r := candidate{line: c.Lines + 1, after: after, spaced: spaced}
		r.text, r.err = s.text(first)
		if r.isHint() {
			separator = cmp.Or(separator, rowfile.SeparatorHint(r.text))
		} else if r.err == nil && !blank(r.text) {
			r.parse(s, w, separator, r.line >= int64(f.headerLine))
		}
		// Below the header, an open quote may be a stray one that is never closed.
		if errors.Is(r.err, errUnfinished) && !slices.ContainsFunc(rows, f.mayBeHeader) {
			return rows, r.line
		}
		c, spaced = r.after, !r.isHint() && r.err == nil && rowfile.Filled(r.fields) == 0
		if !spaced {
			rows = append(rows, r)
		}
	}
	return rows, 0
}

// parse fills in the fields. Only if multiline is set may quotes take more lines.
func (r *candidate) parse(s *scanner, w *window, separator rune, multiline bool) {
	var err error
	if r.dialect, err = rowfile.DialectOf(r.text, separator); err != nil {
		r.err = fmt.Errorf("%w: set separator or, if this is not the header, header-line", err)
		return
	}
	s.layout.Dialect, s.fields = r.dialect, newFieldParser(r.dialect)
	after := r.after
	if multiline {
		r.fields, after, err = s.record(w, r.text, r.after)
	} else {
		r.fields, err = s.fields.parse(r.text)
	}
	if err != nil {
		r.fields = strings.Split(string(r.text), string(r.dialect.Separator))
		r.err = fmt.Errorf("%w: if this is not the header, set header-line", err)
		return
	}
	r.after = after
}

func (f format) mayBeHeader(r candidate) bool {
	if f.headerLine != 0 {
		return r.line >= int64(f.headerLine) && !r.isHint()
	}
	if r.err != nil {
		return !errors.Is(r.err, rowfile.ErrNoSeparator) && !errors.Is(r.err, errPadded)
	}
	return rowfile.Filled(r.fields) > 1
}

func (f format) noHeader(rows []candidate, rest int64) error {
	rows = slices.DeleteFunc(rows, candidate.isHint)
	switch {
	case f.headerLine == 0 && len(rows) > 0:
		cause := fmt.Sprintf("line %d and those below it have one column, so there is no header yet: "+
			"set separator if the file has another, and also header-line if it has only one column", rows[0].line)
		if len(rows) >= probeRows/2 {
			return errors.New(cause)
		}
		return undecided(cause)
	case rest != 0:
		return undecided(unendedLine(rest))
	case len(rows) > 0:
		return undecided(fmt.Sprintf("the file ends above line %d, which header-line names", f.headerLine))
	}
	return undecided("")
}

// checkRivals looks below the header for a row that could be the header too.
func (l *layout) checkRivals(below []candidate, rest int64, final bool) error {
	below = slices.DeleteFunc(below, func(r candidate) bool {
		return slices.Contains(l.Titles, string(r.text)) || r.err == nil && l.Columns.Skips(r.fields)
	})
	rival := func(r candidate) string {
		return fmt.Sprintf("either line %d or line %d may be the header: set header-line to the one that names the columns", l.HeaderLine, r.line)
	}
	for i, r := range below {
		if i > 0 && l.fits(r) && !r.spaced || !r.namesColumns() {
			continue
		}
		if i+1 < len(below) && r.heads(below[i+1]) {
			return errors.New(rival(r))
		}
	}
	// A header is trusted once a row has values, or two rows have fitted it.
	fitting := 0
	for _, r := range below {
		if slices.ContainsFunc(r.fields, isValue) && r.dialect.Separator == l.Dialect.Separator || l.fits(r) && !r.namesColumns() {
			return nil
		}
		if l.fits(r) {
			fitting++
		}
	}
	switch {
	case final, fitting > 1, len(below) >= probeRows/2:
		return nil
	case len(below) > 0:
		return undecided(rival(below[0]))
	case rest != 0:
		return undecided(unendedLine(rest))
	}
	return undecided("")
}

func (r candidate) isHint() bool { return rowfile.SeparatorHint(r.text) != 0 }

// namesColumns reports whether r has several names, all different, and no value.
func (r candidate) namesColumns() bool {
	columns, err := rowfile.ColumnsOf(r.fields)
	return r.err == nil && err == nil && len(columns) > 1 && !slices.ContainsFunc(columns, isValue)
}

// heads reports whether next would be a row with values, if r were the header.
func (r candidate) heads(next candidate) bool {
	fields, err := newFieldParser(r.dialect).parse(next.text)
	return err == nil && rowfile.Columns(r.fields[:rowfile.Filled(r.fields)]).Check(fields) == nil && slices.ContainsFunc(fields, isValue)
}

// leadsTable reports whether r is a new header, though it has no name of the prior one.
func (r candidate) leadsTable(prior *layout, below []candidate) bool {
	return r.namesColumns() && len(below) > 0 && r.heads(below[0]) && (prior.fits(r) || !prior.fits(below[0]))
}

// fits reports whether r has a field for each column.
func (l *layout) fits(r candidate) bool {
	fields := r.fields
	if r.err != nil || r.dialect != l.Dialect {
		fields, _ = newFieldParser(l.Dialect).parse(r.text) // what is not CSV has too few
	}
	return l.Columns.Check(fields) == nil
}

// sharesAName reports whether r stands where the header did, and has one of its names.
func (l *layout) sharesAName(r candidate) bool {
	return r.line <= l.HeaderLine && slices.ContainsFunc(r.fields, func(field string) bool {
		name := strings.TrimSpace(field)
		return name != "" && slices.Contains(l.Columns, name)
	})
}

// isValue reports whether a field starts as a number, a date or a time does.
func isValue(field string) bool {
	field = strings.TrimLeft(field, ` "+-.`)
	return field != "" && field[0] >= '0' && field[0] <= '9'
}
