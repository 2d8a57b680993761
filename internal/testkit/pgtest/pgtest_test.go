package pgtest

import "testing"

func TestMain(m *testing.M) { Main(m) }

func TestAServerKeepsItsCommitsThroughACrash(t *testing.T) {
	t.Parallel()
	s := Start(t)
	db := s.Database(t)
	db.Exec("CREATE TABLE kept AS SELECT 1, NULL::text; CREATE UNLOGGED TABLE lost AS SELECT 1")
	s.Crash()
	check(t, s.Restart())
	if got := db.Value("SELECT *, (SELECT count(*) FROM lost) FROM kept"); got != "1|NULL|0" {
		t.Errorf("after the crash: %s", got)
	}
}

func TestTheBouncerLeadsToTheDatabase(t *testing.T) {
	t.Parallel()
	db := Database(t)
	check(t, execute(t.Context(), db.BouncerURL(), "CREATE TABLE t AS SELECT 7"))
	if got := db.Value("TABLE t"); got != "7" {
		t.Errorf("the table holds %s", got)
	}
}
