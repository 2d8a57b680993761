package sqltables

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/store/sqlite"
)

// expiry keeps the column expires_at true, and removes the rows that have expired.
//
// The application can only compare expires_at with this machine's clock, while
// a message's age is read from the broker's. So expires_at is the local time
// plus the time that is left, and is written again when the local clock jumps.
// While the time left is unknown it is 0, which every clock has passed.
type expiry struct {
	db    *sqlite.DB
	inbox *inbox.Inbox[*sql.Tx]
	log   *slog.Logger
	task  task
	// now is the clock that the application reads, which may be wrong.
	now func() time.Time
	// stamped is signalled when a row that can expire was committed.
	stamped chan struct{}
}

// distrustExpiry runs at a start, since the clock may have been reset.
const distrustExpiry = `UPDATE edgepost_receive SET expires_at = 0 WHERE expires_at <> 0`

const (
	// clockCheck is how often the clock is checked while a row can expire.
	clockCheck = time.Second
	// longestReview bounds how long a correction of the broker's clock goes unseen.
	longestReview = time.Minute
)

// stamp rounds down, so that a row never looks fresher than it is.
func (x *expiry) stamp(h inbox.Handed) int64 {
	if !h.Known || h.Left <= 0 {
		return 0
	}
	return x.now().Add(h.Left).Unix()
}

// A stamper gives the new rows of one route their expires_at.
type stamper struct {
	expiry *expiry
	route  inbox.Route

	// Asking the inbox costs a scan, so one answer serves a transaction. At
	// the moment asked, the broker's clock read brokerTime.
	tx                *sql.Tx
	asked, brokerTime time.Time
}

func (s *stamper) expiresAt(tx *sql.Tx, m inbox.Message) (at sql.NullInt64, err error) {
	if m.Expires.IsZero() && (!s.route.Local || m.Headers[wire.TTL] == "") {
		return at, nil
	}
	if tx == s.tx {
		left := m.Expires.Sub(s.brokerTime) - time.Since(s.asked)
		return sql.NullInt64{Int64: s.expiry.stamp(inbox.Handed{Known: true, Left: left}), Valid: true}, nil
	}
	data, err := s.expiry.db.Data(tx)
	if err != nil {
		return at, err
	}
	data.Notify(s.expiry.stamped)
	handed, err := s.expiry.inbox.Handed(tx, s.route.Name)
	if err != nil {
		return at, err
	}
	var h inbox.Handed
	if i := slices.IndexFunc(handed, func(h inbox.Handed) bool { return h.Seq == m.Seq }); i >= 0 {
		if h = handed[i]; !h.Expires { // it had expired, and was retried
			return at, nil
		}
	}
	if h.Known && !m.Expires.IsZero() {
		s.tx, s.asked, s.brokerTime = tx, time.Now(), m.Expires.Add(-h.Left)
	}
	return sql.NullInt64{Int64: s.expiry.stamp(h), Valid: true}, nil
}

// run reviews the rows whenever they may need a change, until ctx ends.
func (x *expiry) run(ctx context.Context) error {
	for ctx.Err() == nil {
		next := review{rows: true, due: clockCheck} // if this one fails
		start, date := time.Now(), x.now().Round(0)
		err := x.task.try(ctx, true, func(ctx context.Context) error {
			r, err := x.expire(ctx)
			if err == nil {
				next = r
			}
			return err
		})
		if err != nil {
			return err
		}
		x.awaitReview(ctx, next, start, date)
	}
	return nil
}

// awaitReview returns when the rows may need a change. The last review began
// at start, when the local clock read date.
func (x *expiry) awaitReview(ctx context.Context, last review, start, date time.Time) {
	for {
		var tick <-chan time.Time
		if last.rows {
			tick = time.After(min(last.due-time.Since(start), clockCheck))
		}
		select {
		case <-ctx.Done():
			return
		case <-x.stamped:
			return
		case <-tick:
		}
		passed := time.Since(start)
		if jump := x.now().Round(0).Sub(date) - passed; passed >= last.due || jump.Abs() > time.Second {
			return
		}
	}
}

// A review is what the rows that can expire need.
type review struct {
	rows    bool          // there are such rows
	due     time.Duration // when to review them again
	expired []ending
	stamps  map[int64]int64 // a new expires_at, by seq
}

// expire takes the write lock only if there is something to change.
func (x *expiry) expire(ctx context.Context) (r review, err error) {
	err = x.db.View(ctx, func(tx *sql.Tx) (err error) {
		r, err = x.review(tx)
		return err
	})
	if err != nil || len(r.expired)+len(r.stamps) == 0 {
		return r, err
	}
	// The stamps commit by themselves, because settling may need room in the
	// outbox, and an expired row must not look fresh while it waits for that.
	err = x.db.Update(ctx, func(tx *sql.Tx) error {
		for seq, at := range r.stamps {
			if _, err := tx.Exec(`UPDATE edgepost_receive SET expires_at = ? WHERE seq = ?`, at, seq); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return r, err
	}
	return r, x.db.Update(ctx, func(tx *sql.Tx) error {
		for _, e := range r.expired {
			if err := x.takeBack(ctx, tx, e); err != nil {
				return err
			}
		}
		return nil
	})
}

// takeBack removes an expired row, unless the application got to it first.
func (x *expiry) takeBack(ctx context.Context, tx *sql.Tx, e ending) error {
	err := tx.QueryRow(`DELETE FROM edgepost_leases WHERE seq = ?1 AND EXISTS (SELECT 1 FROM edgepost_receive WHERE seq = ?1)
		RETURNING lease`, e.seq).Scan(&e.lease)
	if errors.Is(err, sql.ErrNoRows) {
		return nil
	}
	if err == nil {
		_, err = tx.Exec(`DELETE FROM edgepost_receive WHERE seq = ?`, e.seq)
	}
	if err != nil {
		return err
	}
	return end(ctx, x.inbox, x.log, tx, e)
}

func (x *expiry) review(tx *sql.Tx) (review, error) {
	rows, err := expiringRows(tx)
	if err != nil {
		return review{}, err
	}
	r := review{rows: len(rows) > 0, due: longestReview, stamps: map[int64]int64{}}
	handed, asked := map[string]inbox.Handed{}, map[string]bool{}
	for _, row := range rows {
		if !asked[row.route] {
			asked[row.route] = true
			all, err := x.inbox.Handed(tx, row.route)
			if err != nil && !errors.Is(err, store.ErrNotFound) {
				return r, err
			}
			for _, h := range all {
				handed[h.Lease] = h
			}
		}
		h := handed[row.lease]
		// A difference of 1 may be only the rounding.
		if at := x.stamp(h); at < row.at-1 || at > row.at+1 {
			r.stamps[row.seq] = at
		}
		switch {
		case !h.Known:
			r.due = min(r.due, clockCheck)
		case h.Left > 0:
			r.due = min(r.due, h.Left)
		default:
			r.expired = append(r.expired, ending{seq: row.seq, outcome: inbox.Expired})
		}
	}
	return r, nil
}

type expiringRow struct {
	seq, at      int64
	route, lease string
}

func expiringRows(tx *sql.Tx) (all []expiringRow, err error) {
	const query = `SELECT seq, CAST(expires_at AS INTEGER), route, lease
		FROM edgepost_receive JOIN edgepost_leases USING (seq) WHERE expires_at IS NOT NULL ORDER BY seq`
	err = eachRow(tx, query, func(rows *sql.Rows) (bool, error) {
		var r expiringRow
		err := rows.Scan(&r.seq, &r.at, &r.route, &r.lease)
		all = append(all, r)
		return true, err
	})
	return all, err
}
