package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/edgepost/edgepost/app/internal/pgapply"
)

// handlerTx is the transaction as one call of a handler sees it. It cannot be ended, since
// other messages share it.
type handlerTx struct {
	tx pgx.Tx
	// ended is true if the handler has tried that.
	ended bool
	// failure is the last error of Exec or CopyFrom, for a handler that swallows or hides it.
	failure error
}

func (h *handlerTx) note(err error) {
	if err != nil && !pgapply.IsAftermath(err) {
		h.failure = err
	}
}

func (h *handlerTx) Commit(context.Context) error {
	h.ended = true
	return errEnded
}

func (h *handlerTx) Rollback(ctx context.Context) error { return h.Commit(ctx) }

func (h *handlerTx) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	if h.Conn().PgConn().TxStatus() == 'I' {
		// The handler has sent ROLLBACK, and the statement would commit by itself.
		return pgconn.CommandTag{}, errEnded
	}
	tag, err := h.tx.Exec(ctx, sql, args...)
	h.note(err)
	return tag, err
}

func (h *handlerTx) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, rows pgx.CopyFromSource) (int64, error) {
	n, err := h.tx.CopyFrom(ctx, table, columns, rows)
	h.note(err)
	return n, err
}

func (h *handlerTx) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	return h.tx.Query(ctx, sql, args...)
}

func (h *handlerTx) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	return h.tx.QueryRow(ctx, sql, args...)
}

func (h *handlerTx) SendBatch(ctx context.Context, b *pgx.Batch) pgx.BatchResults {
	return h.tx.SendBatch(ctx, b)
}

func (h *handlerTx) Prepare(ctx context.Context, name, sql string) (*pgconn.StatementDescription, error) {
	return h.tx.Prepare(ctx, name, sql)
}

func (h *handlerTx) Begin(ctx context.Context) (pgx.Tx, error) { return h.tx.Begin(ctx) }

func (h *handlerTx) LargeObjects() pgx.LargeObjects { return h.tx.LargeObjects() }

func (h *handlerTx) Conn() *pgx.Conn { return h.tx.Conn() }
