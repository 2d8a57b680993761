package postgres

import (
	"strconv"
	"testing"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/pgtest"
)

// onSeven runs a statement in a trigger when the reading 7 is inserted.
func onSeven(statement string) string {
	return `CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN IF NEW.value = 7 THEN ` + statement + `; END IF; RETURN NEW; END $$;
		CREATE TRIGGER f BEFORE INSERT ON readings FOR EACH ROW EXECUTE FUNCTION f()`
}

func TestABadRowIsRefusedAloneInTheDatabasesWords(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		setUp string
		words []string
	}{
		"Check":    {"ALTER TABLE readings ADD CHECK (value <> 7)", []string{"readings_value_check", "23514", "DETAIL: Failing row contains"}},
		"Raise":    {onSeven("RAISE 'too high' USING HINT = 'look at the pump'"), []string{"too high", "P0001", "HINT: look at the pump"}},
		"OwnCode":  {onSeven("RAISE SQLSTATE 'U0001'"), []string{"U0001"}},
		"Division": {onSeven("PERFORM 1 / (NEW.value - 7)"), []string{"division by zero", "22012"}},
		"Syntax":   {onSeven("PERFORM (NEW.value || ' & &')::tsquery"), []string{"tsquery", "42601"}},
		"Deferred": {`CREATE TABLE known (value int PRIMARY KEY); INSERT INTO known SELECT n FROM generate_series(1, 40) n WHERE n <> 7;
			ALTER TABLE readings ADD FOREIGN KEY (value) REFERENCES known INITIALLY DEFERRED`, []string{"23503", "Key (value)=(7)"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := pgtest.Database(t)
			db.Exec(createReadings + c.setUp)
			h := newHub(t, db.URL, insertReading)
			refusals, outages := h.deliver(numbered(1, 40))
			if len(refusals) != 1 || outages != nil {
				t.Fatalf("refusals %v, outages %v", refusals, outages)
			}
			expectWords(t, refusals[0], c.words...)
			expectRows(t, db, "SELECT count(*), max(value), count(*) FILTER (WHERE value = 7) FROM readings", "39|40|0")

			db.Exec("DROP TABLE readings;" + createReadings)
			h.deliverAll(numbered(1, 40))
			expectRows(t, db, selectReadings, "7")
		})
	}
}

// PostgreSQL reports these with codes that otherwise mean a fault of the statement.
func TestAValueThatATypeCannotTakeStallsNothing(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	db.Exec("CREATE EXTENSION hstore; CREATE EXTENSION ltree")
	for expression, value := range map[string]string{
		"@data::numeric::int":                     "NaN",
		"@data::numeric::bigint":                  "Infinity",
		"date_bin(@data::interval, @time, @time)": "1 month",
		"date_trunc(@data, @time)":                "timezone",
		"array_position(@data::int[], 1)":         "{{1},{2}}",
		"array_remove(@data::int[], 1)":           "{{1},{2}}",
		"to_char(1, @data)":                       "1..",
		"@data::tsvector":                         "'",
		"@data::jsonpath":                         `$ ? (@ like_regex "a" flag "x")`,
		"@data::ltree":                            "a..b",
		"@data::hstore":                           "a=>",
	} {
		outcomes := newHub(t, db.URL, "SELECT "+expression).try([]inbox.Message{message(1, value)})
		if outcomes[0] == nil || isOutage(outcomes[0]) {
			t.Errorf("%s of %s is not refused: %v", expression, value, outcomes[0])
		}
	}
}

func TestWhatEveryRowWouldMeetIsAnOutageUntilItIsMended(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ fault, word, mend string }{
		"Table":    {"ALTER TABLE readings RENAME TO away", "42P01", "ALTER TABLE away RENAME TO readings"},
		"Column":   {"ALTER TABLE readings RENAME value TO away", "42703", "ALTER TABLE readings RENAME away TO value"},
		"Function": {onSeven("PERFORM missing()"), "42883", "CREATE FUNCTION missing() RETURNS int RETURN 1"},
		"Sequence": {"SELECT setval('readings_n_seq', 2147483647)", "2200H", "SELECT setval('readings_n_seq', 100)"},
		"DiskFull": {onSeven("RAISE disk_full"), "53100", "DROP FUNCTION f CASCADE"},
		"Deadlock": {onSeven("RAISE deadlock_detected"), "40P01", "DROP FUNCTION f CASCADE"},
		"Shutdown": {onSeven("PERFORM pg_terminate_backend(pg_backend_pid())"), "57P01", "DROP FUNCTION f CASCADE"},
		"ReadOnly": {onSeven("SET LOCAL transaction_read_only = on"), "25006", "DROP FUNCTION f CASCADE"},
		"Record":   {"ALTER TABLE edgepost_applied ADD CONSTRAINT c CHECK (numbers = '') NOT VALID", "23514", "ALTER TABLE edgepost_applied DROP CONSTRAINT c"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := pgtest.Database(t)
			db.Exec(createReadings)
			h := newHub(t, db.URL, insertReading)
			h.deliverAll(numbered(1, 6))
			db.Exec(c.fault)
			for range 2 {
				h.expectOutage(numbered(7, 9), c.word)
			}
			db.Exec(c.mend)
			h.deliverAll(numbered(7, 9))
			expectRows(t, db, selectReadings, counting(9))
		})
	}
}

func TestAnOutageThatOneMessageMeetsNamesIt(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	db.Exec(createReadings + onSeven("PERFORM missing()"))
	h := newHub(t, db.URL, insertReading)
	h.deliverAll(numbered(1, 4))
	h.expectOutage(numbered(5, 9), message(7, "").ID)
}

func TestAFaultOfTheStatementItselfRefusesNoRow(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	db.Exec(createReadings + "CREATE TABLE notes (note text)")
	newHub(t, db.URL, "INSRT INTO readings").expectOutage(numbered(1, 1), "prepare the route's sql", "syntax error")

	// The constant has the code of a bad value, once the column has another type.
	h := newHub(t, db.URL, "INSERT INTO notes VALUES ('high')")
	h.deliverAll(numbered(1, 1))
	db.Exec("ALTER TABLE notes ALTER note TYPE int USING 0")
	h.expectOutage(numbered(2, 2), "22P02")
}

func TestARowIsNotRefusedForSharingATransaction(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	db.Exec(createReadings + "ALTER TABLE readings ADD at timestamptz UNIQUE DEFAULT now()")
	newHub(t, db.URL, insertReading).deliverAll(numbered(1, 30))
	expectRows(t, db, selectReadings, counting(30))
}

func TestManyBadRowsCostAFewTriesEach(t *testing.T) {
	t.Parallel()
	for name, constraint := range map[string]string{"Immediate": "", "Deferred": "INITIALLY DEFERRED"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := pgtest.Database(t)
			db.Exec(createReadings + `CREATE TABLE known (value int PRIMARY KEY); INSERT INTO known SELECT generate_series(1, 300);
				INSERT INTO known SELECT generate_series(405, 600, 2);
				ALTER TABLE readings ADD FOREIGN KEY (value) REFERENCES known ` + constraint)
			refusals, outages := newHub(t, db.URL, insertReading).deliver(numbered(1, 600))
			// A sequence is not rolled back, so it counts each try.
			tries, _ := strconv.Atoi(db.Value("SELECT last_value FROM readings_n_seq"))
			if len(refusals) != 202 || outages != nil || tries > 3*600 {
				t.Errorf("%d refusals, %d tries, outages %v", len(refusals), tries, outages)
			}
			expectRows(t, db, selectReadings, db.Value("SELECT value FROM known ORDER BY 1"))
		})
	}
}
