package textfile

import (
	"errors"
	"fmt"
	"io"
	"os"
)

// LineError is a fault at a line of a file.
type LineError struct {
	Number int
	Err    error
}

func (e *LineError) Error() string { return fmt.Sprintf("line %d: %v", e.Number, e.Err) }
func (e *LineError) Unwrap() error { return e.Err }

// ReadAll returns a small file's text as UTF-8, with LF after each line. It
// fails with a [*LineError], also past limit bytes.
func ReadAll(r io.Reader, limit int) (text []byte, err error) {
	for line, err := range UTF8.Lines(r, limit) {
		if err == nil {
			err = UTF8.Check(line.Text)
		}
		text = append(append(text, line.Text...), '\n')
		switch {
		case errors.Is(err, ErrTooLong), len(text) > limit:
			err = fmt.Errorf("the file is too large: the limit is %d bytes", limit)
		case errors.Is(err, ErrNUL), errors.Is(err, ErrNotUTF8), errors.Is(err, ErrBroken):
			err = fmt.Errorf("%w: check that it is the right file, and save it as UTF-8", err)
		}
		if err != nil {
			return nil, &LineError{Number: line.Number, Err: err}
		}
	}
	return text, nil
}

// ReadFile is [ReadAll] for the file at path.
func ReadFile(path string, limit int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return ReadAll(file, limit)
}
