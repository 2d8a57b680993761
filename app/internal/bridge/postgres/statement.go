package postgres

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/edgepost/edgepost/app/internal/pgapply"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/wire"
)

// The forms in which a value can be sent.
const asText, asBinary = 0, 1

// parameter is a value of a message that a statement can name. Its type is fixed, since
// the database would otherwise guess one from the first use, and then refuse a second.
type parameter struct {
	name   string
	oid    uint32
	format int16
	// value appends to b, which is not nil, or returns nil for NULL. See [fallbackTime] for now.
	value func(b []byte, m *inbox.Message, now time.Time) []byte
}

// Text goes in binary form, in which a NUL is the value's fault and not the protocol's.
var parameters = []parameter{
	{"@id", pgapply.OIDText, asBinary, func(b []byte, m *inbox.Message, _ time.Time) []byte { return append(b, m.ID...) }},
	{"@sender", pgapply.OIDText, asBinary, func(b []byte, m *inbox.Message, _ time.Time) []byte { return append(b, m.Sender...) }},
	{"@subject", pgapply.OIDText, asBinary, func(b []byte, m *inbox.Message, _ time.Time) []byte { return append(b, m.Subject...) }},
	{"@key", pgapply.OIDText, asBinary, appendKey},
	{"@version", pgapply.OIDBigint, asText, appendVersion},
	{"@time", pgapply.OIDTimestamptz, asBinary, func(b []byte, m *inbox.Message, now time.Time) []byte { return appendTime(b, timeOf(m, now)) }},
	{"@received", pgapply.OIDTimestamptz, asBinary, func(b []byte, m *inbox.Message, _ time.Time) []byte { return appendTime(b, m.Time) }},
	{"@headers", pgapply.OIDJSONB, asText, func(b []byte, m *inbox.Message, _ time.Time) []byte { return appendHeaders(b, m.Headers, storable) }},
	{"@data", pgapply.OIDText, asBinary, appendPayload},
	{"@bytes", pgapply.OIDBytea, asBinary, appendPayload},
}

func parameterNames() string {
	names := make([]string, len(parameters))
	for i, p := range parameters {
		names[i] = p.name
	}
	return strings.Join(names, ", ")
}

func appendKey(b []byte, m *inbox.Message, _ time.Time) []byte {
	if m.Key == "" {
		return nil
	}
	return append(b, m.Key...)
}

func appendVersion(b []byte, m *inbox.Message, _ time.Time) []byte {
	if m.Version == 0 && m.Headers[wire.Version] != "0" {
		return nil
	}
	return strconv.AppendUint(b, m.Version, 10)
}

func appendPayload(b []byte, m *inbox.Message, _ time.Time) []byte { return append(b, m.Data...) }

// statement is the user's, with $1 and so on in the place of the names that it uses.
type statement struct {
	text       string
	parameters []parameter
}

func (s *statement) types() []uint32 {
	oids := make([]uint32, len(s.parameters))
	for i, p := range s.parameters {
		oids[i] = p.oid
	}
	return oids
}

// run executes the statement for each message, in one round trip. It is parsed anew each
// time, since the session may be another one behind a pooler, and a table may have changed.
func (s *statement) run(ctx context.Context, conn *pgconn.PgConn, messages []inbox.Message, now time.Time) error {
	pipeline := conn.StartPipeline(ctx)
	defer pipeline.Close()
	pipeline.SendPrepare("", s.text, s.types())
	n := len(s.parameters)
	buffers, values, formats := make([][]byte, n), make([][]byte, n), make([]int16, n)
	for i, p := range s.parameters {
		buffers[i], formats[i] = []byte{}, p.format
	}
	for m := range messages {
		for i, p := range s.parameters {
			values[i] = p.value(buffers[i][:0], &messages[m], now)
			if values[i] != nil {
				buffers[i] = values[i]
			}
		}
		pipeline.SendQueryPrepared("", values, formats, nil)
	}
	err := pipeline.Sync()
	if err != nil {
		return &pgapply.Failure{Index: pgapply.NoMessage, Err: err}
	}
	_, err = pipeline.GetResults()
	if err != nil {
		return &pgapply.Failure{Index: pgapply.NoMessage, Err: fmt.Errorf("prepare the route's sql: %w", err)}
	}
	for i := range messages {
		result, err := pipeline.GetResults()
		if rows, ok := result.(*pgconn.ResultReader); ok {
			_, err = rows.Close()
		}
		if err != nil {
			return &pgapply.Failure{Index: i, Err: err}
		}
	}
	return pipeline.Close()
}
