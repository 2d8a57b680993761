package sqlite

import (
	"context"
	"database/sql"
	"testing"
	"testing/synctest"

	"github.com/edgepost/edgepost/internal/engine"
)

func TestACommitWatcherSignalsOnlyOnceItHasHadTheWriteLock(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		attempts := make(chan error)
		w := commitWatcher{runner: engine.NewRunner(func(context.Context, func(engine.Step[*sql.Tx]) error) (bool, error) {
			return false, <-attempts
		})}
		defer w.runner.Close()
		defer close(attempts)
		heard := make(chan struct{}, 1)
		w.add(heard)
		for signals, outcome := range []error{errBusy, errOnlyPassing} {
			attempts <- outcome
			synctest.Wait()
			if len(heard) != signals {
				t.Fatalf("%d signals after %v", len(heard), outcome)
			}
		}
	})
}
