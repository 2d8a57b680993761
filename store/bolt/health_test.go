package bolt

import (
	"os"
	"testing"

	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/store"
)

func TestAnIdentityTakesAFileThatShrinksForOverwritten(t *testing.T) {
	t.Parallel()
	id := identity{path: tempPath(t)}
	check(t, os.WriteFile(id.path, nil, 0o600), nil)
	id.pin = must(engine.NewPin(id.path))
	for _, step := range []struct {
		size int64
		want error
	}{{10, nil}, {20, nil}, {20, nil}, {15, store.ErrCorrupt}} {
		check(t, os.Truncate(id.path, step.size), nil)
		check(t, id.check(), step.want)
		if id.overwritten.Load() != (step.want != nil) {
			t.Fatalf("at %d bytes, overwritten is %v", step.size, id.overwritten.Load())
		}
	}
}
