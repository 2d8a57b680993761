package sqltables

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"testing/synctest"
	"time"
)

func TestWithoutReportsOfWritesTheWatcherKeepsLooking(t *testing.T) {
	t.Parallel()
	missing := filepath.Join(t.TempDir(), "missing")
	synctest.Test(t, func(t *testing.T) {
		w := watch(t.Context(), missing)
		for start := time.Now(); time.Since(start) < 2*alertTime; {
			before := time.Now()
			w.wait(t.Context(), false)
			if pause := time.Since(before); pause < shortestPause || pause > 50*time.Millisecond {
				t.Fatalf("after %v it paused for %v", time.Since(start), pause)
			}
		}
	})
}

func TestAWriteAlertsAnIdleWatcher(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("only Linux reports writes")
	}
	wal := must(os.Create(filepath.Join(t.TempDir(), "wal")))
	defer wal.Close()
	w := watch(t.Context(), wal.Name())
	w.lastWrite = time.Time{}
	must(wal.WriteString("frame"))
	for deadline := time.Now().Add(time.Minute); w.lastWrite.IsZero(); w.wait(t.Context(), false) {
		if time.Now().After(deadline) {
			t.Fatal("the write was not reported")
		}
	}
}
