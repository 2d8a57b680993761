package postgres

import (
	"context"
	"slices"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/edgepost/edgepost/app/internal/pgapply"
	"github.com/edgepost/edgepost/inbox"
)

func holdsUnicode(conn *pgconn.PgConn) bool { return conn.ParameterStatus("server_encoding") == "UTF8" }

// fitPayloads reports for each message whether the database takes its payload as jsonb.
func fitPayloads(ctx context.Context, conn *pgconn.PgConn, messages []inbox.Message) ([]bool, error) {
	isJSON, unicode := make([]bool, len(messages)), holdsUnicode(conn)
	var doubtful [][]byte
	var indexes []int
	for i := range messages {
		switch judgeJSON(messages[i].Data, unicode) {
		case fitsSurely:
			isJSON[i] = true
		case fitsPerhaps:
			doubtful, indexes = append(doubtful, messages[i].Data), append(indexes, i)
		}
	}
	taken, err := probe(ctx, conn, "jsonb", doubtful)
	for i, ok := range taken {
		isJSON[indexes[i]] = ok
	}
	return isJSON, err
}

// fitTexts returns a function that says which of the messages' texts the database takes.
func fitTexts(ctx context.Context, conn *pgconn.PgConn, messages []inbox.Message) (func(string) bool, error) {
	if holdsUnicode(conn) {
		return storable, nil
	}
	var doubtful [][]byte
	refused := map[string]bool{}
	note := func(texts ...string) {
		for _, s := range texts {
			if storable(s) && utf8.RuneCountInString(s) < len(s) && !refused[s] {
				doubtful, refused[s] = append(doubtful, []byte(s)), true
			}
		}
	}
	for _, m := range messages {
		note(m.ID, m.Sender, m.Subject)
		for name, value := range m.Headers {
			note(name, value)
		}
	}
	taken, err := probe(ctx, conn, "text", doubtful)
	for i, ok := range taken {
		refused[string(doubtful[i])] = !ok
	}
	return func(s string) bool { return storable(s) && !refused[s] }, err
}

// probe asks the database which values it can read as a type, and leaves the transaction
// sound. It asks about all at once, and about each half if that fails.
func probe(ctx context.Context, conn *pgconn.PgConn, typeName string, values [][]byte) ([]bool, error) {
	if len(values) == 0 {
		return nil, nil
	}
	var b pgconn.Batch
	b.ExecParams("SAVEPOINT probe", nil, nil, nil, nil)
	b.ExecParams("SELECT count(v::"+typeName+") FROM unnest($1::text[]) AS v", [][]byte{pgapply.Array(pgapply.OIDText, values)}, nil, pgapply.Binary, nil)
	b.ExecParams("RELEASE probe", nil, nil, nil, nil)
	err := conn.ExecBatch(ctx, &b).Close()
	if err == nil {
		return slices.Repeat([]bool{true}, len(values)), nil
	}
	if conn.IsClosed() || pgapply.IsOutage(err) {
		return nil, err
	}
	err = conn.Exec(ctx, "ROLLBACK TO probe; RELEASE probe").Close()
	if err != nil || len(values) == 1 {
		return []bool{false}, err
	}
	first, err := probe(ctx, conn, typeName, values[:len(values)/2])
	if err != nil {
		return nil, err
	}
	second, err := probe(ctx, conn, typeName, values[len(values)/2:])
	return append(first, second...), err
}
