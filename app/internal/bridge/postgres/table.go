package postgres

import (
	"bytes"
	"context"
	"encoding/binary"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/edgepost/edgepost/app/internal/pgapply"
	"github.com/edgepost/edgepost/inbox"
)

// messagesTable is where a route without a statement delivers. The column n gives the order.
var messagesTable = pgapply.Table{
	Name: "edgepost_messages",
	Definition: "(id text NOT NULL, sender text NOT NULL, subject text NOT NULL, time timestamptz NOT NULL, received timestamptz, " +
		"headers jsonb NOT NULL, data jsonb, bytes bytea, n bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY)",
	Privileges: "INSERT",
}

const (
	copyStatement = "COPY edgepost_messages (id, sender, subject, time, received, headers, data, bytes) FROM STDIN (FORMAT binary)"
	copyColumns   = 8
	// COPY's binary form starts with a signature, no flags and no extension.
	copyStart, copyEnd = "PGCOPY\n\xff\r\n\x00" + "\x00\x00\x00\x00" + "\x00\x00\x00\x00", "\xff\xff"
	// jsonbVersion comes before the text in the binary form of jsonb.
	jsonbVersion = 1
)

// copyMessages adds a row for each message. Only what the user has added to the table can refuse one.
func copyMessages(ctx context.Context, conn *pgconn.PgConn, messages []inbox.Message, now time.Time) error {
	isJSON, err := fitPayloads(ctx, conn, messages)
	if err != nil {
		return &pgapply.Failure{Index: pgapply.NoMessage, Err: err}
	}
	fits, err := fitTexts(ctx, conn, messages)
	if err != nil {
		return &pgapply.Failure{Index: pgapply.NoMessage, Err: err}
	}
	const usualRest = 320 // That is a row without its payload.
	size := len(copyStart)
	for i := range messages {
		size += usualRest + len(messages[i].Data)
	}
	rows := rowWriter{out: append(make([]byte, 0, size), copyStart...), value: make([]byte, 0, usualRest), fits: fits}
	for i := range messages {
		rows.add(&messages[i], isJSON[i], now)
	}
	_, err = conn.CopyFrom(ctx, bytes.NewReader(append(rows.out, copyEnd...)), copyStatement)
	return err
}

// rowWriter puts rows into COPY's binary form.
type rowWriter struct {
	out []byte
	// value is empty and not nil, and has room for building a column's value.
	value []byte
	fits  func(string) bool
}

func (w *rowWriter) add(m *inbox.Message, isJSON bool, now time.Time) {
	w.out = binary.BigEndian.AppendUint16(w.out, copyColumns)
	for _, text := range [...]string{m.ID, m.Sender, m.Subject} {
		w.column(append(w.value, fitted(text, w.fits)...))
	}
	w.column(appendTime(w.value, timeOf(m, now)))
	w.column(appendTime(w.value, m.Time))
	w.column(appendHeaders(append(w.value, jsonbVersion), m.Headers, w.fits))
	if isJSON {
		w.column(append(append(w.value, jsonbVersion), m.Data...))
		w.column(nil)
	} else {
		w.column(nil)
		w.column(append(w.value, m.Data...))
	}
}

func (w *rowWriter) column(value []byte) {
	w.out = pgapply.AppendValue(w.out, value)
	if value != nil {
		w.value = value[:0]
	}
}
