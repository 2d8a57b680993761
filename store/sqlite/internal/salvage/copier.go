package salvage

import (
	"cmp"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"slices"
	"strings"

	sqlite3 "modernc.org/sqlite/lib"

	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/store/internal/damage"
	"github.com/edgepost/edgepost/store/sqlite/internal/dbfile"
)

// These statements do not replace: a row that turns up twice is a sign of damage.
const (
	insertKey    = `INSERT INTO edgepost_keys VALUES (?, ?)`
	insertRecord = `INSERT INTO edgepost_log VALUES (?, ?)`
)

// A copier rebuilds a database from the rows that a walker finds.
type copier struct {
	walker  walker
	found   *damage.Findings
	tx      *sql.Tx
	inserts map[string]*sql.Stmt // prepared in tx, by query
	cutOff  bool                 // some page of a table or the schema was lost
}

// An object is a row of sqlite_schema.
type object struct {
	kind, name, sql string
	root            uint32
}

func (o object) isTable() bool { return o.kind == "table" && o.root != 0 }

func quote(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

func (c *copier) copyAll(to *sql.DB) (err error) {
	if c.tx, err = to.Begin(); err != nil {
		return err
	}
	defer func() { _ = c.tx.Rollback() }()
	c.inserts = map[string]*sql.Stmt{}
	_, err = c.tx.Exec(dbfile.Schema + fmt.Sprintf(`PRAGMA user_version = %d; PRAGMA application_id = %d`,
		int32(big.Uint32(c.walker.image.header[60:])), int32(big.Uint32(c.walker.image.header[68:]))))
	if err != nil {
		return err
	}
	objects, err := c.readSchema()
	if err != nil {
		return err
	}
	// Tables come first, so that no trigger fires and each index is built once.
	// The counters of AUTOINCREMENT can be set only when their tables exist.
	rank := func(o object) int {
		switch {
		case o.name == "sqlite_sequence":
			return 1
		case o.kind == "table":
			return 0
		}
		return 2
	}
	slices.SortStableFunc(objects, func(a, b object) int { return rank(a) - rank(b) })
	for _, o := range objects {
		if err := c.copyObject(o); err != nil {
			return err
		}
	}
	// Even if no gap was seen: a leaf written over a root leaves a sound tree.
	if err := c.rescueStrays(); err != nil {
		return err
	}
	return c.tx.Commit()
}

func (c *copier) readSchema() (objects []object, err error) {
	lost := func(page uint32) {
		c.cutOff = true
		c.found.Fault("schema", "page %d is damaged; the tables that it named are lost", page)
	}
	err = c.walker.tree(1, visitor{lost: lost, row: func(r rawRow) error {
		if len(r.values) != 5 {
			lost(1)
			return nil
		}
		var o object
		o.kind, _ = r.values[0].(string)
		o.name, _ = r.values[1].(string)
		o.sql, _ = r.values[4].(string)
		root, _ := r.values[3].(int64)
		o.root = uint32(root)
		objects = append(objects, o)
		return nil
	}}, 0)
	return objects, err
}

// refused reports whether err is the fault of what was copied, and so a finding
// rather than a reason to stop.
func refused(err error) bool {
	return dbfile.Is(err, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_MISMATCH, sqlite3.SQLITE_TOOBIG)
}

func (c *copier) copyObject(o object) error {
	where := fmt.Sprintf("%.10s %.80s", o.kind, o.name)
	var err error
	switch {
	case o.name == "sqlite_sequence":
		_, err = c.tx.Exec(`DELETE FROM sqlite_sequence`)
	case slices.Contains(dbfile.OwnTables, o.name):
	case strings.HasPrefix(o.name, "sqlite_"): // statistics, and indexes that come with a table
		return c.skip(o)
	case !strings.HasPrefix(o.sql, "CREATE "):
		c.cutOff = true
		c.found.Fault(where, "its definition is damaged")
		return nil
	case o.kind == "table" && o.root == 0:
		// Creating a virtual table would also create the tables that hold its
		// data, which are copied like any other.
		_, err = c.tx.Exec(`PRAGMA writable_schema = ON; INSERT INTO sqlite_schema VALUES ('table', ?1, ?1, 0, ?2); PRAGMA writable_schema = OFF`, o.name, o.sql)
	default:
		_, err = c.tx.Exec(o.sql)
	}
	switch {
	case refused(err):
		c.found.Fault(where, "it cannot be created: %v", err)
		if o.isTable() {
			c.cutOff = true
			return nil
		}
	case err != nil:
		return err
	case o.isTable():
		return c.copyTable(o, where)
	}
	return c.skip(o)
}

// skip claims the pages of a tree that is rebuilt, so that they are not strays.
// An object with no tree has root 0, which counts as a lost page and is ignored.
func (c *copier) skip(o object) error {
	return c.walker.tree(o.root, visitor{row: func(rawRow) error { return nil }, lost: func(uint32) {}}, 0)
}

func (c *copier) copyTable(o object, where string) error {
	put, err := c.putter(o.name, where)
	if err != nil {
		return err
	}
	// A gap is reported once the row after it is known.
	var previous *rawRow
	var gap []uint32
	report := func(next *rawRow) {
		if len(gap) > 0 {
			c.cutOff = true
			c.found.Fault(where, "page %d is damaged; it held what was between %s and %s",
				gap[0], describe(o.name, previous, "the start"), describe(o.name, next, "the end"))
		}
		previous, gap = next, gap[:0]
	}
	defer report(nil)
	return c.walker.tree(o.root, visitor{
		lost: func(page uint32) { gap = append(gap, page) },
		row: func(r rawRow) error {
			report(&r)
			err := put(r)
			if refused(err) {
				c.cutOff = true // its page may have overwritten another
				c.found.Fault(where, "%s is refused: %v", describe(o.name, &r, ""), err)
				return nil
			}
			return err
		},
	}, 0)
}

// putter returns the function that copies a row of the table.
func (c *copier) putter(table, where string) (func(rawRow) error, error) {
	switch table {
	case "edgepost_meta":
		return func(r rawRow) error {
			name, _ := r.values[0].(string)
			if format, _ := r.values[len(r.values)-1].(int64); name == "format" && format > layout.Format {
				return engine.CheckFormat(format)
			}
			return nil
		}, nil
	case "edgepost_keys":
		return func(r rawRow) error {
			if key, stored := r.ends(); c.found.Key(key, stored) {
				return c.insertCounted(&c.found.Report.Keys, insertKey, key, stored)
			}
			return nil
		}, nil
	case "edgepost_log":
		return func(r rawRow) error {
			log, seq := dbfile.SplitRowID(r.id)
			if _, stored := r.ends(); c.found.Record(log, seq, stored) {
				return c.insertCounted(&c.found.Report.Records, insertRecord, r.id, stored)
			}
			return nil
		}, nil
	}
	columns, alias, err := c.storedColumns(table)
	return func(r rawRow) error {
		if len(r.values) > len(columns) {
			c.found.Fault(where, "%s has too many columns", describe(table, &r, ""))
			return nil
		}
		// A row from before an ALTER TABLE is short, and gets the defaults.
		var names []string
		var args []any
		for i, v := range r.values {
			if columns[i] != "" && columns[i] != alias {
				names, args = append(names, columns[i]), append(args, v)
			}
		}
		if r.hasID {
			names, args = append(names, cmp.Or(alias, "_rowid_")), append(args, r.id)
		}
		placeholders := strings.TrimPrefix(strings.Repeat(",?", len(args)), ",")
		return c.insert(fmt.Sprintf(`INSERT OR ABORT INTO %s(%s) VALUES (%s)`, quote(table), strings.Join(names, ","), placeholders), args...)
	}, err
}

// storedColumns returns a table's quoted columns in the order of a stored row,
// with "" for those that are generated. Alias is the one that is the row ID.
func (c *copier) storedColumns(table string) (columns []string, alias string, err error) {
	var name string
	var generated, isAlias bool
	err = dbfile.Each(c.walker.ctx, c.tx, strings.ReplaceAll(`
		SELECT c.name, c.hidden = 3,
			c.pk > 0 AND NOT EXISTS (SELECT 1 FROM pragma_index_list(@) WHERE origin = 'pk')
		FROM pragma_table_xinfo(@) c, pragma_table_list(@) t
		WHERE c.hidden != 2
		ORDER BY iif(t.wr AND c.pk > 0, c.pk, 10000 + c.cid)`, "@", "'"+strings.ReplaceAll(table, "'", "''")+"'"),
		func() {
			column := quote(name)
			if isAlias {
				alias = column
			}
			if generated {
				column = ""
			}
			columns = append(columns, column)
		}, &name, &generated, &isAlias)
	return columns, alias, err
}

func (c *copier) insert(query string, args ...any) error {
	if c.inserts[query] == nil {
		stmt, err := c.tx.Prepare(query)
		if err != nil {
			return err
		}
		c.inserts[query] = stmt
	}
	_, err := c.inserts[query].Exec(args...)
	return err
}

// insertCounted inserts a row that was counted as intact, or takes that back.
func (c *copier) insertCounted(intact *int64, query string, args ...any) error {
	err := c.insert(query, args...)
	if err != nil {
		*intact--
	}
	return err
}

// rescueStrays copies the rows on pages that were cut off. The checksum of a
// row of edgepost's tells where it belongs.
//
// Free pages hold rows that were deleted. If they cannot be told apart, only
// the records that are safe to revive are put back.
func (c *copier) rescueStrays() error {
	live := c.walker.claimFree()
	if !live {
		c.found.Fault("file", "the list of free pages is damaged")
		if !c.cutOff {
			return nil
		}
	}
	var ours, others int
	err := c.walker.strays(func(page uint32, r rawRow) error {
		key, stored := r.ends()
		log, seq := dbfile.SplitRowID(r.id)
		_, isRecord := engine.OpenRecord(log, seq, stored)
		_, isKey := engine.OpenKey(key, stored)
		switch {
		case r.hasID && isRecord && (live || layout.SafeToRevive(log)):
			return c.putBack(&ours, &c.found.Report.Records, insertRecord, r.id, stored)
		case !r.hasID && isKey && len(key) > 0 && live:
			return c.putBack(&ours, &c.found.Report.Keys, insertKey, key, stored)
		}
		others++
		return c.putAside(page, others, r)
	})
	if ours+others > 0 {
		c.found.Note("file", "from pages that were cut off, %d records and keys were put back, and %d other rows are in table lost_and_found", ours, others)
	}
	return err
}

func (c *copier) putBack(rescued *int, intact *int64, query string, address driver.Value, stored []byte) error {
	err := c.insert(query, address, stored)
	if err == nil {
		*rescued++
		*intact++
	} else if dbfile.IsDuplicate(err) {
		return nil
	}
	return err
}

// putAside keeps the nth row whose table is unknown, one value to a row.
func (c *copier) putAside(page uint32, n int, r rawRow) error {
	if n == 1 {
		if _, err := c.tx.Exec(`CREATE TABLE IF NOT EXISTS lost_and_found(page, n, id, field, value)`); err != nil {
			return err
		}
	}
	for field, v := range r.values {
		if err := c.insert(`INSERT INTO lost_and_found VALUES (?, ?, ?, ?, ?)`, page, n, sql.NullInt64{Int64: r.id, Valid: r.hasID}, field, v); err != nil {
			return err
		}
	}
	return nil
}
