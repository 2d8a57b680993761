package postgres

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/edgepost/edgepost/app/internal/pgapply"
	"github.com/edgepost/edgepost/inbox"
)

// epoch is the start of the year 2000, from which PostgreSQL counts, in Unix microseconds.
const epoch = 946_684_800_000_000

// appendTime appends a timestamptz, or returns nil for the zero time.
func appendTime(b []byte, t time.Time) []byte {
	if t.IsZero() {
		return nil
	}
	return binary.BigEndian.AppendUint64(b, uint64(t.UnixMicro()-epoch))
}

// timeOf returns the time of a message's commit, else of its arrival, else now.
func timeOf(m *inbox.Message, now time.Time) time.Time {
	switch {
	case !m.Committed.IsZero():
		return m.Committed
	case !m.Time.IsZero():
		return m.Time
	}
	return now
}

// fallbackTime asks the database for the time, if a message has none. That is a local
// message of a node that knew its clock to be wrong, so the node's own would not do.
func fallbackTime(ctx context.Context, conn *pgconn.PgConn, messages []inbox.Message) (time.Time, error) {
	if !slices.ContainsFunc(messages, func(m inbox.Message) bool { return timeOf(&m, time.Time{}).IsZero() }) {
		return time.Time{}, nil
	}
	result := conn.ExecParams(ctx, "SELECT now()", nil, nil, nil, pgapply.Binary).Read()
	if result.Err != nil {
		return time.Time{}, result.Err
	}
	return time.UnixMicro(epoch + int64(binary.BigEndian.Uint64(result.Rows[0][0]))), nil
}

// storable reports whether a database in UTF-8 takes s as text.
func storable(s string) bool { return utf8.ValidString(s) && strings.IndexByte(s, 0) < 0 }

// fitted returns s if it fits the database, and else s in ASCII, with backslash escapes.
func fitted(s string, fits func(string) bool) string {
	if fits(s) {
		return s
	}
	quoted := strconv.QuoteToASCII(s)
	return quoted[1 : len(quoted)-1]
}

// appendHeaders appends a JSON object. Package json would escape some characters beyond
// ASCII, which not every encoding of a database can take that way.
func appendHeaders(b []byte, headers map[string]string, fits func(string) bool) []byte {
	b = append(b, '{')
	separator := ""
	for name, value := range headers {
		b = appendJSONString(append(b, separator...), fitted(name, fits))
		b = appendJSONString(append(b, ':'), fitted(value, fits))
		separator = ","
	}
	return append(b, '}')
}

func appendJSONString(b []byte, s string) []byte {
	b = append(b, '"')
	for i := range len(s) {
		if c := s[i]; c < ' ' || c == '"' || c == '\\' {
			b = fmt.Appendf(b, `\u%04x`, c)
		} else {
			b = append(b, c)
		}
	}
	return append(b, '"')
}
