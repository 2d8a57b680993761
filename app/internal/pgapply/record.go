package pgapply

import (
	"encoding/binary"
	"errors"
	"strconv"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/edgepost/edgepost/app/internal/applied"
	"github.com/edgepost/edgepost/inbox"
)

const recordName = "edgepost_applied"

// recordTable has a row for each block of a series, and one for each single ID, whose
// numbers are NULL. The column used holds the scope's clock at the row's last use. That
// clock counts the rows that the scope has ever added, and is kept in the scope's own row.
//
// One transaction may update every row of a page. With half of the page free, and no
// index on what changes, the new versions stay on that page, and need no vacuum.
var recordTable = Table{
	Name:       recordName,
	Definition: "(key uuid PRIMARY KEY, used bigint NOT NULL, scope text NOT NULL, numbers bytea) WITH (fillfactor = 50)",
	Privileges: "SELECT, INSERT, UPDATE, DELETE",
}

var errUnreadable = errors.New("a row of " + recordName + " is damaged, or from a later release")

const (
	// The write fails under a snapshot that lacks the scope's last commit, as one at
	// repeatable read does after a wait for the lock.
	touchScope = `INSERT INTO ` + recordName + ` AS a VALUES ($1, 0, $2, '')
		ON CONFLICT (key) DO UPDATE SET used = a.used RETURNING used`
	selectRows = `SELECT key, numbers FROM ` + recordName + ` WHERE key = ANY ($1)`
	upsertRows = `INSERT INTO ` + recordName + ` SELECT unnest($1::uuid[]), $2, $3, unnest($4::bytea[])
		ON CONFLICT (key) DO UPDATE SET used = excluded.used, numbers = excluded.numbers`
	deleteOldest = `DELETE FROM ` + recordName + ` WHERE key = ANY (ARRAY(
		SELECT key FROM (
			SELECT key, row_number() OVER (PARTITION BY numbers IS NULL ORDER BY used DESC) AS age
			FROM ` + recordName + ` WHERE scope = $1 AND key <> $2
		) AS aged WHERE age > $3))`
)

// excerpt is the part of a scope's record that one transaction reads and writes.
type excerpt struct {
	scope      string
	identities []applied.Identity
	// keys lists rows in the order of the messages.
	keys []applied.Key
	rows map[applied.Key]*row
	// clock is the scope's before the transaction, and added is how far that moves it.
	clock, added int64
}

type row struct {
	numbers applied.Numbers
	single  bool
}

func newExcerpt(scope string, messages []inbox.Message) *excerpt {
	e := &excerpt{scope: scope, identities: make([]applied.Identity, len(messages)), rows: map[applied.Key]*row{}}
	for i := range messages {
		id := applied.Identify(scope, &messages[i])
		e.identities[i] = id
		if e.rows[id.Row] == nil {
			e.rows[id.Row], e.keys = &row{single: id.Single}, append(e.keys, id.Row)
		}
	}
	return e
}

// queueRead adds the two statements whose results [excerpt.load] takes.
func (e *excerpt) queueRead(b *pgconn.Batch) {
	own := applied.ScopeKey(e.scope)
	queue(b, touchScope, own[:], []byte(e.scope))
	queue(b, selectRows, keyArray(e.keys))
}

func (e *excerpt) load(clock, stored *pgconn.Result) error {
	if len(clock.Rows) != 1 || len(clock.Rows[0][0]) != 8 {
		return errUnreadable
	}
	e.clock, e.added = int64(binary.BigEndian.Uint64(clock.Rows[0][0])), int64(len(e.keys)-len(stored.Rows))
	for _, values := range stored.Rows {
		r := e.rows[applied.Key(values[0])]
		if r.single {
			r.numbers.Add(0, 1)
		} else if r.numbers.Decode(values[1]) != nil {
			return errUnreadable
		}
	}
	return nil
}

// add notes message i as applied, and reports whether it was new.
func (e *excerpt) add(i int) bool {
	id := e.identities[i]
	set := &e.rows[id.Row].numbers
	isNew := !set.Has(id.Number)
	set.Add(id.Number, id.Number+1)
	return isNew
}

// queueWrite adds the statements that store the excerpt. To forget takes a pass over the
// whole table, so that is done only once in each tenth of maxRows.
func (e *excerpt) queueWrite(b *pgconn.Batch, maxRows int64) (statements int) {
	own, clock := applied.ScopeKey(e.scope), e.clock+e.added
	sets := make([][]byte, len(e.keys), len(e.keys)+1)
	for i, k := range e.keys {
		if r := e.rows[k]; !r.single {
			sets[i] = r.numbers.Encode()
		}
	}
	queue(b, upsertRows, keyArray(append(e.keys, own)), bigint(clock), []byte(e.scope), Array(OIDBytea, append(sets, []byte{})))
	if step := maxRows / 10; clock > maxRows && clock/step != e.clock/step {
		queue(b, deleteOldest, []byte(e.scope), own[:], bigint(maxRows))
		return 2
	}
	return 1
}

func keyArray(keys []applied.Key) []byte {
	elements := make([][]byte, len(keys))
	for i := range keys {
		elements[i] = keys[i][:]
	}
	return Array(oidUUID, elements)
}

func decimal(n int64) []byte { return strconv.AppendInt(nil, n, 10) }
