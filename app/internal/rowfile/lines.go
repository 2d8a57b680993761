package rowfile

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// separators are those that tables usually have.
const separators = ",;\t|"

// lineRows yields the lines that are not blank. If j is not nil, it checks each first.
func lineRows(lines Rows, j *lineChecker) Rows {
	return func(yield func(Row, error) bool) {
		for line, err := range lines {
			if err == nil && line.Blank() {
				continue
			}
			if err == nil && j != nil {
				err = j.line(line)
			}
			if !yield(line, err) || err != nil {
				return
			}
		}
		if j != nil && j.count == 1 && j.loneArray != 0 {
			yield(Row{Number: j.loneArray}, errArray)
		}
	}
}

// misread words the error for a file that would be misread as one message a line.
func misread(what, remedy string) error {
	return fmt.Errorf("%s\n%s; --format lines takes each line as it is", what, remedy)
}

const (
	useJSON  = "--format json publishes each value, or each item of an array"
	mendIt   = "Wait until the file is written, or mend the line"
	useWhole = "To send the file as one message, POST it to /v1/publish/SUBJECT"
)

var (
	errArray     = misread("it is a JSON array, which may be meant as many messages or as one", useJSON)
	errOpenJSON  = misread("its JSON does not end on this line, so the file is indented or the line is cut off", useJSON)
	errCutJSON   = misread("its JSON is cut off", mendIt)
	errJoined    = misread("its JSON is followed by a comma or by more JSON", useJSON)
	errOpenQuote = misread("a quoted field does not end on this line, so it holds a line break or is cut off", "--format csv publishes each row as a JSON object")
	errCutRow    = misread("it has no line end, and fewer fields than the lines before it, so it seems cut off", mendIt)
	errMarkup    = misread("it starts an XML or HTML document, whose lines mean nothing apart", useWhole)
	errPasted    = misread("it is the fence of a Markdown block, and no data", "Remove it, and the one at the end")
	errComment   = misread("it is JSON, and the line above it is a comment that would become a message", "Remove the comment")
	errGrowing   = errors.New("it has no line end, and the file is still being written\n" +
		`Wait until that is done, or follow the file with "tail -n +1 -F FILE | edgepost publish SUBJECT --file -"`)
)

var (
	// jsonStart leaves out text such as "[INFO]" and "{name}".
	jsonStart  = regexp.MustCompile(`^(\{\s*("|$)|\[\s*(["{[0-9-]|$))`)
	objectList = regexp.MustCompile(`^\[\s*\{`)
	markup     = regexp.MustCompile(`(?i)^(<\?xml[^>]*>|<!doctype[^>]*>|<html[^>]*>)$`)
)

// A lineChecker looks for signs that a line is not a whole record. It asks less than
// a parser would, since a payload need not be valid as anything.
type lineChecker struct {
	// whole is set for a file, and not for a pipe.
	whole bool
	// count is that of the lines so far.
	count int
	// json says that the first was JSON, and comment that the only one was a comment.
	json, comment bool
	// loneArray is the number of a first line that is an array.
	loneArray int
	// fields has how often each separator is in every line so far, or else 0.
	fields [len(separators)]int
}

func (j *lineChecker) line(line Row) error {
	text := bytes.TrimSpace(line.Text)
	j.count++
	if startsJSON(text) {
		return j.jsonLine(line, text)
	}
	switch {
	case j.count == 1 && markup.Match(text):
		return errMarkup
	case j.count == 1 && bytes.HasPrefix(text, []byte("```")):
		return errPasted
	case endsInQuotedField(text):
		return errOpenQuote
	}
	j.comment = j.count == 1 && (text[0] == '#' || bytes.HasPrefix(text, []byte("//")))
	return j.tableLine(line)
}

func startsJSON(text []byte) bool {
	return bytes.HasPrefix(text, []byte(`{"`)) || (text[0] == '{' || text[0] == '[') && jsonStart.Match(text)
}

func (j *lineChecker) jsonLine(line Row, text []byte) error {
	j.json = j.json || j.count == 1
	// A log that is followed must not stop for good at some JSON that it quotes.
	if !j.json && !j.whole && !line.Unended {
		return nil
	}
	rest, closed := afterBrackets(text)
	rest = bytes.TrimSpace(rest)
	switch {
	case j.comment:
		return errComment
	case !closed && j.json && j.count > 1:
		return errCutJSON
	case !closed:
		return errOpenJSON
	case string(rest) == ",", text[0] == '{' && bytes.HasPrefix(bytes.TrimLeft(rest, ", "), []byte("{")):
		return errJoined
	case j.count > 1 || text[0] != '[' || len(rest) > 0:
	case j.whole:
		j.loneArray = line.Number
	case objectList.Match(text): // a pipe cannot wait to see if more lines come
		return errArray
	}
	return nil
}

// afterBrackets returns what follows the bracket that closes text's first.
func afterBrackets(text []byte) (rest []byte, closed bool) {
	depth, quoted := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"':
			quoted = !quoted
		case quoted && c == '\\':
			i++
		case quoted:
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth--
			if depth == 0 {
				return text[i+1:], true
			}
		}
	}
	return nil, false
}

// endsInQuotedField reports whether text, as a row of CSV, goes on in the next line.
func endsInQuotedField(text []byte) bool {
	if bytes.Count(text, []byte(`"`))%2 == 0 {
		return false
	}
	// A quote opens a field after a separator, or doubles one that has just closed.
	quoted, mayOpen := false, true
	for _, c := range text {
		switch {
		case c == '"' && quoted:
			quoted, mayOpen = false, true
		case c == '"' && mayOpen:
			quoted = true
		case !quoted:
			mayOpen = strings.IndexByte(separators, c) >= 0
		}
	}
	return quoted
}

// tableLine refuses a last line that is short of the fields that all others have.
func (j *lineChecker) tableLine(line Row) error {
	for i := range j.fields {
		if j.count > 1 && j.fields[i] == 0 {
			continue
		}
		switch n := bytes.Count(line.Text, []byte{separators[i]}); {
		case j.count == 1:
			j.fields[i] = n
		case line.Unended && j.count > 2 && n < j.fields[i]:
			return errCutRow
		case n != j.fields[i]:
			j.fields[i] = 0
		}
	}
	return nil
}
