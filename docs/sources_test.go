package docs_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/internal/testkit/pgtest"
	"github.com/edgepost/edgepost/internal/testkit/testprog"
	"github.com/edgepost/edgepost/internal/testkit/wait"
)

// awaitSaid runs a command until it prints the words, in which "…" stands for anything.
func (l *laptop) awaitSaid(command, words string) {
	l.t.Helper()
	pattern := regexp.MustCompile(strings.ReplaceAll(regexp.QuoteMeta(words), "…", ".*"))
	last := ""
	wait.Until(l.t, command+" says "+words, func() bool {
		stdout, stderr, _ := l.try(command)
		if said := stdout + stderr; said != last {
			last = said
			l.t.Log(said)
		}
		return pattern.MatchString(stdout)
	})
}

func walkSources(t *testing.T, r *reader) {
	l := newLaptop(t)
	l.write("edgepost.toml", strings.Replace(r.next("toml"), "/var/log/pump", l.dir, 1))
	l.write("a.csv", "station,level\nnorth,4.2\n")
	l.follow("edgepost run --hub none --config edgepost.toml")
	l.awaitSaid("edgepost status --json | tr -d ' \n'", `"name":"logs","pending":1,`)
}

func walkCSVToPostgres(t *testing.T, r *reader) {
	const page, onNode, onHub = "docs/guides/csv-to-postgres.md", "edgepost status", "edgepost status --data edgepost-hub"
	testprog.Path(t, "psql")
	server := pgtest.Start(t, "fsync=off")
	db := server.Database(t)
	db.Exec("CREATE ROLE edgepost LOGIN PASSWORD 'secret'; ALTER DATABASE " + db.Name + " OWNER TO edgepost")
	l := newLaptop(t)
	l.env = append(l.env, "PGPASSWORD=secret")
	login := "edgepost@" + server.Address() // Its swap changes nothing, and marks it as the test's own address.
	l.swaps = append(l.swaps, "localhost:5432/plant", server.Address()+"/"+db.Name, login, login)
	awaitQuoted := func(command, words string) {
		t.Helper()
		expect(t, read(page), regexp.QuoteMeta("`"+words+"`"))
		l.awaitSaid(command, words)
	}
	awaitLevels := func(want string) {
		t.Helper()
		wait.Until(t, "the levels are "+want, func() bool {
			return db.Value("SELECT level FROM levels WHERE node = 'pump-1' AND taken IS NOT NULL") == want
		})
	}

	l.write("pump.csv", r.next("csv"))
	l.write("node.toml", r.next("toml"))
	hub, node, _ := strings.Cut(r.next("sh"), "# terminal 2")
	l.follow(hub)
	stopHub := l.stopLatest
	l.follow(node)
	query, shown := r.next("sh"), r.next("")
	l.awaitSaid(query, shown)

	l.follow(r.next("sh"))
	l.write("hub.toml", l.local(r.next("toml")))
	stopHub()
	awaitQuoted(onNode, "…offline…")
	l.follow(r.next("sh"))
	awaitLevels("4.4")

	l.follow(r.next("sh"))
	awaitLevels("4.4 4.6")
	awaitQuoted(onNode, "Source logger has made 1 dead letter, the latest at …pump.csv:5: …")
	awaitQuoted("edgepost dead ls --data edgepost-hub", "…violates check constraint…")

	db.Exec("ALTER TABLE levels DROP CONSTRAINT levels_level_check; ALTER TABLE levels RENAME TO gone")
	l.sh("edgepost dead retry --all --data edgepost-hub")
	awaitQuoted(onHub, "Route default is stalled: …")
	db.Exec("ALTER TABLE gone RENAME TO levels")
	awaitLevels("4.4 4.6 -1")

	check(t, os.Remove(filepath.Join(l.dir, "pump.csv")))
	awaitQuoted(onNode, "Source logger is stalled: …")
}
