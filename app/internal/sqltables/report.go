package sqltables

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/edgepost/edgepost/app/internal/intake"
	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/store"
)

// refusedPause is how long refused rows wait for another try, unless the table changes.
// Room can also come from a removal over HTTP.
const refusedPause = 15 * time.Second

// reportPage is how many rows are held in memory at a time.
const reportPage = 500

// recountReport sets what the triggers go by, in case a table was dropped or salvaged.
const recountReport = `UPDATE edgepost_shadow SET writing = 0, report_quota = ?, (report_rows, report_bytes) =
	(SELECT count(*), coalesce(sum(length(CAST(key || coalesce(value, '') AS BLOB))), 0) FROM edgepost_report)`

// A refusal is the node's last one of the rows of edgepost_report.
type refusal struct {
	// edits is the count of the table's changes at that time.
	edits int64
	at    time.Time
}

// tryReport takes the rows in, if there are any. A refusal stands for a while,
// since each try reads them all under the write lock.
func (t *Tables) tryReport(ctx context.Context, w work) (busy bool, err error) {
	if w.report && w.reportEdits == t.refused.edits && time.Since(t.refused.at) < refusedPause {
		return false, nil
	}
	return w.report, t.reporting.try(ctx, w.report, func(ctx context.Context) error {
		err := t.db.Update(ctx, func(tx *sql.Tx) error { return t.report(ctx, tx) })
		if !errors.Is(err, errRefused) {
			return err
		}
		t.refused = refusal{edits: w.reportEdits, at: time.Now()}
		t.reporting.failures = max(t.reporting.failures, intake.WorthLogging-1) // It will not pass by itself.
		return err
	})
}

var errRefused = errors.New("they all wait, until you replace or delete some, or report NULL for other keys")

// report takes in all rows or none, since nothing shows where one of the application's
// transactions ends and the next begins.
func (t *Tables) report(ctx context.Context, tx *sql.Tx) error {
	if t.shadow == nil {
		return fmt.Errorf("a hub reports no values; %w", errRefused)
	}
	for after, limit := "", reportPage; ; {
		values, last, err := t.reportRows(tx, after, limit)
		if err == nil {
			err = t.shadow.ReportAll(ctx, tx, values)
		}
		overQuota := errors.Is(err, store.ErrFull) && !errors.Is(err, engine.ErrDiskFull)
		refused := overQuota || errors.Is(err, store.ErrTooLarge) || errors.Is(err, store.ErrInvalid)
		switch more := len(values) == limit; {
		case refused && more: // A refusal leaves no trace, and the later rows may make the room.
			limit = math.MaxInt
		case refused:
			return fmt.Errorf("%w; %w", err, errRefused)
		case err != nil:
			return err
		case more:
			after = last
		default:
			_, err = tx.Exec(`DELETE FROM edgepost_report`)
			return err
		}
	}
}

// reportRows returns the first rows whose keys are above after, as JSON, and the last of those keys.
func (t *Tables) reportRows(tx *sql.Tx, after string, limit int) (values map[string]json.RawMessage, key string, err error) {
	values = map[string]json.RawMessage{}
	const query = `SELECT r.key, r.value, d.key IS NOT NULL FROM edgepost_report AS r LEFT JOIN edgepost_desired AS d USING (key)
		WHERE r.key > ? ORDER BY r.key LIMIT ?`
	err = eachRow(tx, query, func(rows *sql.Rows) (_ bool, err error) {
		var value any
		var isDesired bool
		var desired json.RawMessage
		err = rows.Scan(&key, &value, &isDesired)
		if err == nil && isDesired {
			desired, err = t.desired(tx, key)
		}
		if err == nil {
			values[key], err = jsonValue(value, desired)
		}
		return true, err
	}, after, limit)
	return values, key, err
}
