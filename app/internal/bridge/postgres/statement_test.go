package postgres

import (
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/pgtest"
)

func TestEachNameHasItsValueAndType(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	db.Exec("CREATE TABLE t (n serial, id text, sender text, subject text, key text, version int, at timestamptz, received timestamptz, unit text, data text, bytes bytea)")
	batch := numbered(1, 3)
	batch[0].Key, batch[0].Version, batch[0].Committed = "pump", 4, arrival.Add(-time.Hour)
	batch[0].Headers, batch[0].Data = map[string]string{"Unit": "bar"}, []byte("');--")
	batch[1].Data = nil
	batch[2].Headers, batch[2].Committed, batch[2].Time = map[string]string{"Edgepost-Version": "0"}, arrival, time.Time{}
	for i := range batch {
		batch[i].ID = "e"
	}
	newHub(t, db.URL, `INSERT INTO t VALUES (DEFAULT, @id, @sender, @subject, @key, @version, @time, @received, @headers ->> 'Unit', @data, @bytes);`).deliverAll(batch)
	expectRows(t, db, "SELECT * FROM t ORDER BY n", `1|e|n1|n1.level|pump|4|2026-03-01 11:00:00+00|2026-03-01 12:00:00+00|bar|');--|\x27293b2d2d `+
		`2|e|n1|n1.level|NULL|NULL|2026-03-01 12:00:00+00|2026-03-01 12:00:00+00|NULL||\x `+
		`3|e|n1|n1.level|NULL|0|2026-03-01 12:00:00+00|NULL|NULL|3|\x33`)
}

// expressions has what each gives for the payload {"a":1}, the key k and the version 2.
var expressions = map[string]string{
	`@data::jsonb ->> 'a' || length(@data) || (@data IS NULL)`:  "17false",
	`'@id''@x' || E'\'@id' || $$@id$$ || $q$ $$@x $q$`:          `@id'@x'@id@id $$@x `,
	`(SELECT "@x" || a$1 FROM (SELECT '\' "@x", @key a$1) s)`:   `\k`,
	"/* @x /* ; */ ' */ @key -- @y ;\n":                         "k",
	`@data::jsonb@>'{}' AND '{}'<@@data::jsonb`:                 "true",
	`ARRAY[@version]<@ARRAY[2::bigint] AND 1<@version`:          "true",
	`to_tsvector(@key)@@to_tsquery(@key) AND @key@@@key`:        "true",
	`(SELECT 'k'::tsvector@@key FROM to_tsquery('k') AS key)`:   "true",
	`@headers @? '$' AND @ -2 = @version AND@key ^@lower(@key)`: "true",
	`@time - interval '1 day' < @received`:                      "true",
}

func TestOnlyNamesInCodeAreValues(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	db.Exec("CREATE TABLE t (result text)")
	m := message(1, `{"a":1}`)
	m.Key, m.Version = "k", 2
	for expression, want := range expressions {
		m.MessageID, m.ID = "", expression
		newHub(t, db.URL, "INSERT INTO t VALUES (("+expression+")::text)").deliverAll([]inbox.Message{m})
		if got := db.Value("DELETE FROM t RETURNING result"); got != want {
			t.Errorf("%s gives %q, and not %q", expression, got, want)
		}
	}
}

func TestOnlyAValueThatTheStatementUsesCanFailIt(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	db.Exec(createReadings)
	batch := numbered(1, 1)
	batch[0].Data, batch[0].Subject, batch[0].Version = []byte("a\x00"), "\xff", 1<<63
	for name, code := range map[string]string{"@data": "22021", "@subject": "22021", "@version": "22003"} {
		refusals, _ := newHub(t, db.URL, "SELECT "+name).deliver(batch)
		expectWords(t, errors.Join(refusals...), code)
	}
	newHub(t, db.URL, "INSERT INTO readings (value) VALUES (length(@bytes))").deliverAll(batch)
	expectRows(t, db, selectReadings, "2")
}

func TestAStatementFollowsAChangedTableAndMayMeetAKeyTwice(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	db.Exec("CREATE TABLE totals (sender text PRIMARY KEY, total int)")
	h := newHub(t, db.BouncerURL(), `INSERT INTO totals VALUES (@sender, @data::int)
		ON CONFLICT (sender) DO UPDATE SET total = totals.total + excluded.total RETURNING *`)
	h.deliverAll(numbered(1, 50))
	db.Exec("ALTER TABLE totals ALTER total TYPE numeric, ADD note text")
	h.deliverAll(numbered(1, 100))
	expectRows(t, db, "TABLE totals", "n1|5050|NULL")
}

var malformedStatements = map[string]string{
	"SELECT @temp":                "@temp is none of @id, @sender",
	"SELECT @Data":                "@Data is none of",
	"SELECT $1":                   "$1 has no value",
	"SELECT 1; SELECT 2":          "several statements",
	"/* a */ commit":              "COMMIT cannot be used",
	"; Rollback":                  "ROLLBACK cannot be used",
	"COPY t FROM STDIN":           "COPY cannot be used",
	"do $$ PERFORM @data $$":      "DO cannot take",
	" -- nothing\n;":              "no statement",
	"SELECT 'a":                   "quote is not closed",
	`SELECT E'a\'`:                "quote is not closed",
	"SELECT $a$ $b$":              "quote is not closed",
	"SELECT 1 /* /* */":           "comment is not closed",
	"SELECT 1\x00; DELETE FROM t": "NUL",
}

func TestAMalformedStatementIsRefusedAtTheStart(t *testing.T) {
	t.Parallel()
	for sql, words := range malformedStatements {
		_, err := New(Options{Endpoint: bridge.Endpoint{URL: "postgres://db/plant"}, SQL: sql})
		if e, ok := errors.AsType[*bridge.SettingError](err); !ok || e.Key != "sql" {
			t.Errorf("%q: %v", sql, err)
		}
		expectWords(t, err, words)
	}
}

func FuzzAStatementChangesOnlyInItsNames(f *testing.F) {
	for expression := range expressions {
		f.Add("SELECT " + expression)
	}
	for sql := range malformedStatements {
		f.Add(sql)
	}
	f.Fuzz(func(t *testing.T, sql string) {
		s, err := parseStatement(sql)
		if err != nil || strings.Contains(sql, " $") {
			return
		}
		restored := s.text
		for i := len(s.parameters); i > 0; i-- {
			restored = strings.ReplaceAll(restored, " $"+strconv.Itoa(i), s.parameters[i-1].name)
		}
		if restored != sql {
			t.Errorf("%q became %q", sql, s.text)
		}
	})
}
