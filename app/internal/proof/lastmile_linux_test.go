package proof

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/edgepost/edgepost/internal/testkit/pgtest"
	"github.com/edgepost/edgepost/internal/testkit/proxy"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/internal/testkit/wait"
)

var mishaps = flag.Int("mishaps", 7, "faults on the way from a CSV file to PostgreSQL, for each engine; 7 has one of each kind")

// A plant is a logger, a node that follows its file, and a hub that fills a database.
type plant struct {
	t         *testing.T
	logger    *csvLogger
	node      *installation
	nodeFlags []string
	link      *proxy.Proxy
	estate    *estate
	// backup is the hub's, from before the first row.
	backup string
	server *pgtest.Server
	db     *pgtest.DB
	// sightings say by when the node had taken so many rows, in order.
	sightings []sighting
}

type sighting struct {
	rows int
	at   time.Time
}

func newPlant(t *testing.T, engine string) *plant {
	p := &plant{t: t, server: pgtest.Start(t, "fsync=off"), estate: newEstate(t, engine), logger: newCSVLogger(t)}
	p.db = p.server.Database(t)
	p.estate.flags = append(p.estate.flags, "--to", p.db.URL)
	p.estate.start()
	join := p.estate.enroll("pump")
	p.backup = p.estate.backup()

	p.link, p.node = proxy.Start(t, p.estate.url), newInstallation(t, "")
	settings := filepath.Join(t.TempDir(), "node.toml")
	source := fmt.Sprintf("[[source]]\nname = 'logger'\nfrom = '%s*'\nformat = 'csv'\nsubject = 'log'\n", p.logger.path)
	must(t, os.WriteFile(settings, []byte(source), 0o600))
	p.nodeFlags = []string{"run", "--engine", engine, "--join", join, "--hub", p.link.URL(), "--config", settings}
	p.node.start(p.nodeFlags...)
	t.Cleanup(p.explainFailure)
	return p
}

// explainFailure shows where the rows are, if the test has failed.
func (p *plant) explainFailure() {
	if !p.t.Failed() {
		return
	}
	for _, in := range []*installation{p.node, p.estate.hub} {
		said, _ := in.command("status", "--addr", in.addr).CombinedOutput() // It may be off.
		p.t.Logf("%s", said)
	}
}

// awaitTaken waits until the node has all that the logger has written so far.
func (p *plant) awaitTaken() {
	p.t.Helper()
	written := p.logger.rows()
	wait.Until(p.t, "the node has taken the rows", func() bool {
		taken := int(p.node.status().Sources["logger"].Taken)
		p.sightings = append(p.sightings, sighting{taken, time.Now()})
		return taken >= written
	})
}

// awaitRow waits until the database has row n, or a later one.
func (p *plant) awaitRow(n int) {
	p.t.Helper()
	wait.Until(p.t, fmt.Sprint("the database has row ", n), func() bool {
		return p.db.Value(`SELECT to_regclass('edgepost_messages') IS NOT NULL`) == "t" &&
			p.db.Value(fmt.Sprintf(`SELECT (data->>'row')::int >= %d FROM edgepost_messages ORDER BY n DESC LIMIT 1`, n)) == "t"
	})
}

// killNode has the file rotated in both ways while the node is off.
func (p *plant) killNode() {
	p.node.end(os.Kill)
	p.logger.awaitRotations(2)
	p.node.start(p.nodeFlags...)
}

func (p *plant) killHub() {
	p.estate.hub.end(os.Kill)
	p.estate.start()
}

func (p *plant) crashDatabase() {
	p.server.Crash()
	must(p.t, p.server.Restart())
}

// cutLink has rows taken in that cannot arrive until later.
func (p *plant) cutLink() {
	p.link.Refuse()
	p.logger.awaitRotations(1)
	p.awaitTaken()
	p.link.Accept()
	p.link.CutAfter(1 + rand.N(6000))
}

// cloneHub starts a copy of the hub's folder beside the hub, as after a careless move.
// The database is down until both run, so both have the same backlog for it.
func (p *plant) cloneHub() {
	hub := p.estate.hub
	p.server.Crash()
	wait.Until(p.t, "the hub has a backlog", func() bool { return hub.status().Inbox["default"].Pending > 0 })
	hub.end(os.Kill)
	twin := newEstate(p.t, "")
	twin.flags = []string{"hub", "--nats-listen", strings.TrimPrefix(twin.url, "tls://"), "--to", p.db.URL}
	must(p.t, copyFiles(twin.hub.data, hub.data))
	twin.start()
	p.estate.start()
	must(p.t, p.server.Restart())
	wait.Until(p.t, "the second hub has delivered its backlog", func() bool { return twin.hub.status().Inbox["default"].Pending == 0 })
	twin.hub.end(os.Kill)
}

// loseStore leaves the hub a store that knows of no row, so it delivers all again.
func (p *plant) loseStore() {
	backup, err := os.ReadFile(p.backup)
	must(p.t, err)
	p.estate.putBack(p.backup)
	must(p.t, os.WriteFile(p.backup, backup, 0o600))
}

func TestEachRowOfALogFileReachesPostgreSQLOnceAndInOrder(t *testing.T) {
	testdb.Each(t, func(t *testing.T, engine string) {
		p := newPlant(t, engine)
		faults := []func(){
			p.killNode, p.killHub, p.crashDatabase, p.cutLink, p.cloneHub,
			func() { p.loseStore(); p.estate.start() },
			func() { p.loseStore(); p.estate.loseStreams(); p.estate.start() },
		}
		stopLogger := wait.Run(t, p.logger.run)
		for i := range *mishaps {
			if i%len(faults) == 0 {
				rand.Shuffle(len(faults), func(a, b int) { faults[a], faults[b] = faults[b], faults[a] })
			}
			if i%2 == 0 { // Every second fault hits the recovery from the one before.
				p.awaitTaken()
				p.awaitRow(max(1, p.sightings[len(p.sightings)-1].rows))
			}
			time.Sleep(rand.N(100 * time.Millisecond)) // so that it hits any step
			faults[i%len(faults)]()
		}
		stopLogger()
		p.awaitTaken()
		p.awaitRow(p.logger.rows())
		wait.Until(t, "nothing is on its way", func() bool {
			return p.node.status().Outbox.Pending == 0 && p.estate.hub.status().Inbox["default"].Pending == 0
		})
		p.judge()
	})
}

// judge wants each row once and in order, with a time between its writing and the
// first sighting of it in the node.
func (p *plant) judge() {
	rows := p.db.Rows(`SELECT concat_ws(' ', data->>'row', data->>'written', (extract(epoch FROM time) * 1000)::bigint,
		(extract(epoch FROM received) * 1000)::bigint) FROM edgepost_messages ORDER BY n`)
	sightings, late := p.sightings, 0
	for i, row := range rows {
		var n int
		var written, at, received int64
		if _, err := fmt.Sscan(row, &n, &written, &at, &received); err != nil || n != i+1 {
			p.t.Fatalf("row %d of the table is %q", i+1, row)
		}
		for sightings[0].rows < n {
			sightings = sightings[1:]
		}
		taken := sightings[0].at.UnixMilli()
		if at < written || at > taken {
			p.t.Fatalf("row %d has the time %d, and was written at %d and taken by %d", n, at, written, taken)
		}
		if received > taken {
			late++
		}
	}
	source := p.node.status().Sources["logger"]
	if want := p.logger.rows(); len(rows) != want || int(source.Taken) != want || source.Dead != 0 {
		p.t.Fatalf("of %d rows the table has %d, and the source says %+v", want, len(rows), source)
	}
	if late == 0 && *mishaps >= 7 {
		p.t.Error("no row arrived late enough to tell its time from that of its arrival")
	}
	p.t.Logf("%d rows in %d files, through %d faults; %d arrived after they were seen in the node", len(rows), p.logger.rotations.Load()+1, *mishaps, late)
}

// copyFiles copies a stopped hub's folder, but for its socket.
func copyFiles(to, from string) error {
	return filepath.WalkDir(from, func(path string, d os.DirEntry, err error) error {
		target := filepath.Join(to, strings.TrimPrefix(path, from))
		switch {
		case err != nil:
			return err
		case d.IsDir():
			return os.MkdirAll(target, 0o700)
		case !d.Type().IsRegular():
			return nil
		}
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		return os.WriteFile(target, data, 0o600)
	})
}
