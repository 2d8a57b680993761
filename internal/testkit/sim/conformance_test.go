package sim

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/internal/testkit/storetest"
	"github.com/edgepost/edgepost/store"
)

// fileless names the tests of the conformance suite that need no file.
var fileless = []string{
	"data behaves like sorted maps", "arguments beyond the limits", "a log emptied", "a scan allows reads",
	"a failed update", "a view is a read-only snapshot", "a write inside a write", "waiting for the write lock",
	"a cancelled context", "listeners hear", "the application's own transaction", "a foreign or ended transaction",
	"a closed store", "callers in a batch",
}

// The suite can be narrowed down only with -run, so it gets a process.
func TestTheStoreInMemoryConforms(t *testing.T) {
	t.Parallel()
	const inner = "EDGEPOST_SIM_CONFORMANCE"
	if os.Getenv(inner) != "" {
		storetest.Run(t, memEngine())
		return
	}
	only := "^" + t.Name() + "$/^(" + strings.ReplaceAll(strings.Join(fileless, "|"), " ", "_") + ")"
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run", only)
	cmd.Env = append(os.Environ(), inner+"=1")
	out, err := cmd.CombinedOutput()
	if passed := strings.Count(string(out), "--- PASS: "+t.Name()+"/"); err != nil || passed != len(fileless) {
		t.Errorf("%d of %d passed: %v\n%s", passed, len(fileless), err, out)
	}
}

// suiteDB adds the methods for checks, health and backups, which the suite calls in passing.
type suiteDB struct{ *memDB }

func (db suiteDB) Check(ctx context.Context) (store.Report, error) {
	return store.Report{}, db.View(ctx, func(*tx) error { return nil })
}

func (db suiteDB) Health() store.Health {
	return db.Runner.Health(func() error { return nil }, new(engine.Reserve), func() int64 { return 0 })
}

func (db suiteDB) Backup(ctx context.Context, _ string) error {
	return db.View(ctx, func(*tx) error { return errors.ErrUnsupported })
}

func memEngine() storetest.Engine[*tx] {
	var disks sync.Map
	return storetest.Engine[*tx]{
		Open: func(path string, _ storetest.Options) (storetest.DB[*tx], error) {
			d, _ := disks.LoadOrStore(path, newDisk())
			return suiteDB{openDB(d.(*disk), noMishaps{})}, os.WriteFile(path, nil, 0o600)
		},
		Begin: func(db storetest.DB[*tx]) (t *tx, commit, rollback func() error, err error) {
			began, verdict, result := make(chan *tx), make(chan error), make(chan error)
			go func() {
				result <- db.Update(context.Background(), func(t *tx) error { began <- t; return <-verdict })
			}()
			commit = func() error { verdict <- nil; return <-result }
			rollback = func() error {
				verdict <- errChangedMind
				if err := <-result; !errors.Is(err, errChangedMind) {
					return err
				}
				return nil
			}
			return <-began, commit, rollback, nil
		},
		Put: func(t *tx, key string, value []byte) error { t.rows.put(key, value); return nil },
		Get: func(t *tx, key string) ([]byte, error) { value, _ := t.rows.get(key); return value, nil },
	}
}
