package cli

import (
	"database/sql"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/app/internal/api"
)

func TestANodeWhoseStoreIsReplacedTakesNoMoreAndSaysWhy(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("an open file cannot be replaced")
	}
	onBothEngines(t, func(t *testing.T, n *node) {
		n.start("--hub", "none")
		n.says("", "publish", "a", "in the backup")
		backup := filepath.Join(n.dir, "backup")
		n.says("", "backup", backup)
		n.says("", "publish", "a", "after the backup")
		if err := os.Rename(backup, filepath.Join(n.data, "edgepost.db")); err != nil {
			t.Fatal(err)
		}
		n.fails("", "publish", "a", "after the rename")
		if status := n.wait(patience); status != 1 || !strings.Contains(n.stderr.String(), "edgepost.db was replaced") {
			t.Fatalf("the exit status is %d", status)
		}

		n.start("--hub", "none")
		n.says("", "check")
		if pending := n.status().Outbox.Pending; pending != 1 {
			t.Errorf("%d are pending, and the backup held 1", pending)
		}
	})
}

// otherProgram runs a statement on the node's SQLite file, and stays connected.
func (n *node) otherProgram(statement string) (end func()) {
	n.t.Helper()
	db, err := sql.Open("sqlite", "file:"+filepath.Join(n.data, "edgepost.db")+"?_pragma=busy_timeout(60000)")
	if err != nil {
		n.t.Fatal(err)
	}
	n.t.Cleanup(func() { db.Close() })
	db.SetMaxOpenConns(1)
	if _, err := db.Exec(statement); err != nil {
		n.t.Fatal(err)
	}
	return func() { db.Close() }
}

func TestAWriteLockThatAnotherProgramHoldsIsReported(t *testing.T) {
	t.Parallel()
	n := newNode(t, "sqlite")
	n.start("--hub", "none")
	end := n.otherProgram("BEGIN IMMEDIATE")
	publish := spawn(t, "publish", "a", "--data", n.data)
	n.awaitLog("another program")
	n.says("The store is stalled: commits have waited", "status")
	n.wantMetric("edgepost_store_stalled 1")
	if health := n.get("/healthz"); !strings.Contains(health, `"ok":true`) {
		t.Errorf("a restart would not help, and /healthz says %s", health)
	}

	end()
	if status := publish.wait(patience); status != 0 {
		t.Errorf("the publish ended with status %d", status)
	}
	n.awaitLog("no longer stalled")
	n.wantMetric("edgepost_store_stalled 0")
}

func TestAReaderThatMakesTheStoreGrowIsReported(t *testing.T) {
	t.Parallel()
	n := newNode(t, "sqlite")
	n.start("--hub", "none")
	end := n.otherProgram("BEGIN; SELECT count(*) FROM sqlite_schema")
	n.says("", "publish", "a", "--file", n.file("lines", strings.Repeat(strings.Repeat("x", 500_000)+"\n", 20)))
	n.awaitLog("a reader holds a transaction open")
	n.says("since a reader holds a transaction open", "status")

	end()
	n.await("the space to come back", func(s api.Status) bool { return s.Store.RetainedBytes == 0 })
	n.wantMetric("edgepost_store_retained_bytes 0")
}
