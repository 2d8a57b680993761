package proof

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/testkit/wait"
)

// rowsPerFile makes a rotation come about five times a second.
const rowsPerFile = 100

// csvLogger appends numbered rows to a file, each in two writes. It rotates the file
// by renaming it and by copying and truncating it, in turn, and deletes none.
type csvLogger struct {
	t                  *testing.T
	path               string
	written, rotations atomic.Int64
}

func newCSVLogger(t *testing.T) *csvLogger {
	return &csvLogger{t: t, path: filepath.Join(t.TempDir(), "pump.csv")}
}

func (l *csvLogger) rows() int { return int(l.written.Load()) }

func (l *csvLogger) awaitRotations(n int64) {
	want := l.rotations.Load() + n
	wait.Until(l.t, "the file is rotated", func() bool { return l.rotations.Load() >= want })
}

func (l *csvLogger) run(ctx context.Context) error {
	for {
		if err := l.fill(ctx); err != nil || ctx.Err() != nil {
			return err
		}
		if err := l.rotate(); err != nil {
			return err
		}
		l.rotations.Add(1)
	}
}

func (l *csvLogger) fill(ctx context.Context) error {
	file, err := os.OpenFile(l.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString("row,written,note\r\n")
	for i := 0; i < rowsPerFile && err == nil && ctx.Err() == nil; i++ {
		row := fmt.Sprintf("%d,%d,\"two\nlines\"\r\n", l.rows()+1, time.Now().UnixMilli())
		half := rand.N(len(row))
		_, first := file.WriteString(row[:half])
		backoff.Sleep(ctx, 2*time.Millisecond)
		_, second := file.WriteString(row[half:])
		err = errors.Join(first, second)
		l.written.Add(1)
	}
	return errors.Join(err, file.Close())
}

func (l *csvLogger) rotate() error {
	n := l.rotations.Load()
	old := fmt.Sprintf("%s.%06d", l.path, n)
	if n%2 == 0 {
		return os.Rename(l.path, old)
	}
	data, err := os.ReadFile(l.path)
	if err != nil {
		return err
	}
	return errors.Join(os.WriteFile(old, data, 0o600), os.Truncate(l.path, 0))
}
