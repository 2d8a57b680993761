package logfile

import (
	"cmp"
	"log/slog"
	"path/filepath"
	"strings"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/app/internal/rowfile"
	"github.com/edgepost/edgepost/app/internal/textfile"
	"github.com/edgepost/edgepost/internal/subject"
)

const defaultMaxRow = 1 << 20

// Options say which files to follow, and how to read them.
type Options struct {
	// Pattern is a path, or a pattern as [filepath.Match] takes it.
	Pattern string
	// Subject may hold {file}.
	Subject string
	// Format is "lines", the default, or "csv".
	Format string
	// Separator and HeaderLine are for CSV. Without them, each file shows its own.
	Separator  string
	HeaderLine int
	// Encoding is that of files with no byte-order mark. The default is UTF-8.
	Encoding string
	// StartNew skips the rows that are there when the source starts for the first time.
	StartNew bool
	// MaxRow is the most bytes that a row may take in its file. The default is 1 MiB.
	MaxRow int64
	Logger *slog.Logger
}

// Source follows the files that match a pattern.
type Source struct {
	pattern  string
	subject  bridge.Template
	format   format
	startNew bool
	log      *slog.Logger
}

// format is what the settings say about the bytes of each file.
type format struct {
	csv        bool
	separator  rune
	headerLine int
	encoding   textfile.Encoding
	maxRow     int
}

// New checks the options. It opens no file.
func New(o Options) (*Source, error) {
	if o.Pattern == "" {
		return nil, bridge.Malformed("from", "it is empty: give a path, or a pattern such as /var/log/pump/*.csv")
	}
	if err := checkPattern(o.Pattern); err != nil {
		return nil, err
	}
	template, err := parseSubject(o.Subject)
	if err != nil {
		return nil, err
	}
	f, err := parseFormat(o)
	if err != nil {
		return nil, err
	}
	log := cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	return &Source{pattern: filepath.Clean(o.Pattern), subject: template, format: f, startNew: o.StartNew, log: log}, nil
}

func checkPattern(pattern string) error {
	for part := range strings.SplitSeq(filepath.ToSlash(pattern), "/") {
		if _, err := filepath.Match(part, ""); err != nil {
			return bridge.Malformed("from", "%q is not a pattern: look for a [ that is not closed", pattern)
		}
		if part == "**" {
			return bridge.Malformed("from", "%q has **, and a pattern does not search folders at any depth: write * for each level", pattern)
		}
	}
	return nil
}

func parseSubject(text string) (bridge.Template, error) {
	template, err := bridge.ParseTemplate(text, "file")
	if err == nil {
		err = subject.Check(template.Fill(func(string) string { return "file" }))
	}
	if err != nil {
		return nil, &bridge.SettingError{Key: "subject", Err: err}
	}
	return template, nil
}

func parseFormat(o Options) (f format, err error) {
	f = format{csv: strings.EqualFold(o.Format, "csv"), headerLine: o.HeaderLine, maxRow: int(min(max(o.MaxRow, 0), 1<<28))}
	f.maxRow = cmp.Or(f.maxRow, defaultMaxRow)
	f.encoding, err = textfile.ParseEncoding(cmp.Or(o.Encoding, string(textfile.UTF8)))
	switch {
	case !f.csv && o.Format != "" && !strings.EqualFold(o.Format, "lines"):
		return f, bridge.Malformed("format", "%.40q is not lines or csv", o.Format)
	case err != nil:
		return f, &bridge.SettingError{Key: "encoding", Err: err}
	case f.csv && f.encoding == textfile.Raw:
		return f, bridge.Malformed("encoding", "CSV becomes JSON, which cannot hold raw bytes: name the file's encoding")
	case o.HeaderLine < 0:
		return f, bridge.Malformed("header-line", "%d is no line: they count from 1", o.HeaderLine)
	case !f.csv && o.HeaderLine != 0:
		return f, bridge.Malformed("header-line", `it needs format = "csv"`)
	case o.Separator == "":
		return f, nil
	case !f.csv:
		return f, bridge.Malformed("separator", `it needs format = "csv"`)
	}
	if f.separator, err = rowfile.ParseSeparator(o.Separator); err != nil {
		return f, &bridge.SettingError{Key: "separator", Err: err}
	}
	return f, nil
}
