package pgapply

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// Table is one that edgepost makes if the search path has none of its name.
type Table struct {
	Name string
	// Definition follows the name in CREATE TABLE.
	Definition string
	// Privileges are those that a login needs, as GRANT lists them.
	Privileges string
}

// create and grant take a prefix that is empty, or a quoted schema and a dot.
func (t Table) create(prefix string) string {
	return "CREATE TABLE IF NOT EXISTS " + prefix + t.Name + " " + t.Definition + ";"
}

func (t Table) grant(prefix, quotedLogin string) string {
	return "GRANT " + t.Privileges + " ON " + prefix + t.Name + " TO " + quotedLogin + ";"
}

// RecordSQL returns the statements that make the record's table, and let a login use it.
func RecordSQL(quotedLogin string) string {
	return recordTable.create("") + "\n" + recordTable.grant("", quotedLogin) + "\n"
}

// inspectTable names the schema, since the owner's search path may differ from the login's.
const inspectTable = `SELECT t IS NOT NULL,
		(SELECT bool_and(CASE p WHEN 'DELETE' THEN has_table_privilege(t, p) ELSE has_any_column_privilege(t, p) END)
			FROM unnest(string_to_array($2, ', ')) AS p),
		coalesce((SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = t), quote_ident(current_schema())),
		quote_ident(current_user), current_setting('search_path')
	FROM to_regclass($1) AS t`

// firstSchema returns where tables belong if the login may use no schema of its search
// path, which has the names as SQL writes them.
func firstSchema(searchPath string) string {
	for name := range strings.SplitSeq(searchPath, ",") {
		if name = strings.TrimSpace(name); strings.Trim(name, `"`) != "" && strings.Trim(name, `"`) != "$user" {
			return name
		}
	}
	return "public"
}

// lockCreation keeps two hubs from making a table at once, which fails even with IF NOT EXISTS.
const lockCreation = "SELECT pg_advisory_xact_lock(" + lockClass + ", 0);"

// ensureTables makes the tables that are missing. If the login may not make or use
// them, the error has the SQL for the database's owner.
func ensureTables(ctx context.Context, conn *pgconn.PgConn, tables []Table) error {
	var creations, advice []string
	var cause error
	for _, t := range tables {
		result := conn.ExecParams(ctx, inspectTable, [][]byte{[]byte(t.Name), []byte(t.Privileges)}, nil, nil, nil).Read()
		if result.Err != nil {
			return fmt.Errorf("look for the table %s: %w", t.Name, result.Err)
		}
		found := result.Rows[0]
		exists, usable, schema, login := string(found[0]) == "t", string(found[1]) == "t", string(found[2]), string(found[3])
		if schema == "" {
			schema = firstSchema(string(found[4]))
			if len(advice) == 0 {
				advice = append(advice, "CREATE SCHEMA IF NOT EXISTS "+schema+"; GRANT USAGE ON SCHEMA "+schema+" TO "+login+";")
			}
		}
		if !exists {
			creations, advice = append(creations, t.create("")), append(advice, t.create(schema+"."))
		} else if !usable {
			cause = fmt.Errorf("the login %s needs %s on the table %s", login, t.Privileges, t.Name)
		}
		if !usable {
			advice = append(advice, t.grant(schema+".", login))
		}
	}
	if cause == nil && len(creations) > 0 {
		err := conn.Exec(ctx, lockCreation+strings.Join(creations, "")).Close()
		if err != nil {
			cause = fmt.Errorf("create edgepost's tables: %w", err)
		}
		if !hasCode(err, insufficientPrivilege, noSchema) {
			return cause
		}
	}
	if cause == nil {
		return nil
	}
	// The status ends its lines with a full stop, which does no harm in a comment.
	return errors.New(cause.Error() + ". Have the database's owner run: " + strings.Join(advice, " ") + " -- The route then goes on")
}
