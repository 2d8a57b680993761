package pgapply

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/edgepost/edgepost/app/internal/applied"
	"github.com/edgepost/edgepost/inbox"
)

// lockClass is the first half of edgepost's advisory locks. It spells "edge".
const lockClass = "1701078885"

const (
	// The server ends a transaction whose client has frozen, and so frees the lock.
	lockScope = `SELECT current_setting('search_path'), current_setting('role'),
		set_config('idle_in_transaction_session_timeout', $1, true), pg_advisory_xact_lock(` + lockClass + `, $2)`
	// The user's SQL may have changed the path or the role. A commit that is not yet on
	// disk would be lost in a crash, after the inbox has let go of its messages.
	restoreSettings = `SELECT set_config('search_path', $1, true), set_config('role', $2, true),
		CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END`
	// No timeout of the server ends a client that froze in the middle of sending a batch.
	endFrozenHolder = `SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
		WHERE locktype = 'advisory' AND classid = ` + lockClass + ` AND objid = $1 AND objsubid = 2 AND granted
		AND datname = current_database() AND state = 'active' AND wait_event IN ('ClientRead', 'ClientWrite')
		AND query_start < now() - $2::bigint * interval '1 ms'`
)

// cleanUpTime bounds a rollback or a farewell, which must also work after a timeout.
const cleanUpTime = time.Second

// lockID returns the second half of a scope's lock. Scopes that share one only take turns.
func lockID(scope string) []byte {
	k := applied.ScopeKey(scope)
	return binary.BigEndian.AppendUint32(nil, binary.BigEndian.Uint32(k[:])>>1)
}

// transaction is one try at applying some messages.
type transaction struct {
	conn     *pgconn.PgConn
	messages []inbox.Message
	record   *excerpt

	// outcomes are those of the messages if the transaction commits.
	outcomes inbox.Outcomes
	// locked is when it got the lock, and path and role are the session's settings then.
	locked     time.Time
	path, role []byte
}

// begin takes the lock and reads the record. It keeps the database's level of isolation,
// on which the user's SQL may rely.
func (t *transaction) begin(ctx context.Context, timeout time.Duration) *Failure {
	const longestIdle = 24 * time.Hour // The setting has 32 bits.
	var b pgconn.Batch
	queue(&b, "BEGIN")
	queue(&b, lockScope, decimal(min(timeout+cleanUpTime, longestIdle).Milliseconds()), lockID(t.record.scope))
	t.record.queueRead(&b)
	results, err := t.conn.ExecBatch(ctx, &b).ReadAll()
	if err == nil {
		t.locked, t.path, t.role = time.Now(), results[1].Rows[0][0], results[1].Rows[0][1]
		err = t.record.load(results[2], results[3])
	}
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		err = fmt.Errorf("the database does not answer, or another process holds the lock of %s: %w", t.record.scope, err)
	default:
		err = fmt.Errorf("read %s: %w", recordName, err)
	}
	return &Failure{Index: NoMessage, Err: err}
}

// write writes the messages that are new. A failure's index is one of t.messages.
func (t *transaction) write(ctx context.Context, write Write) *Failure {
	t.outcomes = make(inbox.Outcomes, len(t.messages))
	indexes := make([]int, 0, len(t.messages))
	for i := range t.messages {
		if t.record.add(i) {
			indexes = append(indexes, i)
		} else {
			t.outcomes[i] = inbox.ErrAlreadyApplied
		}
	}
	if len(indexes) == 0 {
		return nil
	}
	fresh := t.messages
	if len(indexes) < len(fresh) {
		fresh = make([]inbox.Message, len(indexes))
		for i, index := range indexes {
			fresh[i] = t.messages[index]
		}
	}
	err := write(ctx, fresh)
	if err == nil {
		return nil
	}
	f, ok := errors.AsType[*Failure](err)
	if !ok {
		return &Failure{Index: anyMessage, Err: err}
	}
	if f.Index != NoMessage {
		f.Index = indexes[f.Index]
	}
	return f
}

// commit stores the record with the messages. Of its statements only COMMIT can fail
// because of a message, through a deferred constraint.
func (t *transaction) commit(ctx context.Context, maxRows int64) *Failure {
	var b pgconn.Batch
	queue(&b, restoreSettings, t.path, t.role)
	statements := 1 + t.record.queueWrite(&b, maxRows)
	queue(&b, "COMMIT")
	results := t.conn.ExecBatch(ctx, &b)
	succeeded := 0
	for results.NextResult() {
		if _, err := results.ResultReader().Close(); err == nil {
			succeeded++
		}
	}
	switch err := results.Close(); {
	case err == nil:
		return nil
	case succeeded < statements:
		return &Failure{Index: NoMessage, Err: fmt.Errorf("write %s and commit: %w", recordName, err)}
	default:
		return &Failure{Index: anyMessage, Err: err}
	}
}

// rollBack leaves the connection idle, or else closed.
func (t *transaction) rollBack(ctx context.Context) {
	if t.conn.TxStatus() == 'I' && !t.conn.IsBusy() {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTime)
	defer cancel()
	if err := t.conn.Exec(ctx, "ROLLBACK").Close(); err != nil {
		_ = Close(t.conn) // The server rolls back when the connection ends.
	}
}

// Close ends a connection, without waiting long for a server that is gone.
func Close(conn *pgconn.PgConn) error {
	ctx, cancel := context.WithTimeout(context.Background(), cleanUpTime)
	defer cancel()
	return conn.Close(ctx)
}
