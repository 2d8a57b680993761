package logfile

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/edgepost/edgepost/app/internal/bridge"
)

// A rig is a folder of real files, a source that follows them on a fake clock, and that source's feed.
type rig struct {
	t    *testing.T
	dir  string
	opts Options
	stop func()

	mu        sync.Mutex
	positions bridge.Positions
	// rows has the payloads, and dead each fault as "place: cause: bytes".
	rows, subjects, dead []string
	stalls               map[string]string
	commits              int
	log                  bytes.Buffer
	// onCommit, if set, returns how many of a batch's records are stored before a kill, or -1.
	onCommit func(records int) int
}

var errKilled = errors.New("killed")

// inRig runs a test with a source that is not started yet. The pattern is app.log unless opts has one.
func inRig(t *testing.T, opts Options, test func(*rig)) {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "logs")
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, dir: dir, opts: opts, stop: func() {}, positions: bridge.Positions{}, stalls: map[string]string{}}
		r.must(os.Mkdir(dir, 0o700))
		defer func() { r.stop() }()
		test(r)
	})
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// start ends any source that runs, and lets a new one do what it can at once.
func (r *rig) start() {
	r.t.Helper()
	r.stop()
	o := r.opts
	o.Pattern, o.Subject = r.path(cmp.Or(o.Pattern, "app.log")), cmp.Or(o.Subject, "log")
	o.Logger = slog.New(slog.NewTextHandler(&r.log, nil))
	s, err := New(o)
	r.must(err)
	ctx, cancel := context.WithCancel(r.t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for ctx.Err() == nil {
			if err := s.Read(ctx, r); ctx.Err() == nil && !errors.Is(err, errKilled) {
				r.t.Errorf("the source ended: %v", err)
				return
			}
		}
	})
	r.stop = func() { cancel(); running.Wait() }
	synctest.Wait()
}

// pass lets the source run. It sets its timer under the lock, so that all that the test has
// done happens before the next commit: the fake clock alone does not order the two.
func (r *rig) pass(d time.Duration) {
	r.mu.Lock()
	over := time.After(d)
	r.mu.Unlock()
	<-over
	synctest.Wait()
}

func (r *rig) look() { r.pass(shortestPause) }

func (r *rig) settle() { r.pass(longWait + time.Second) }

func (r *rig) Positions(context.Context) (bridge.Positions, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.positions), nil
}

func (r *rig) Commit(_ context.Context, b bridge.Batch) (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	n := len(b.Records)
	if r.onCommit != nil {
		if stored := r.onCommit(n); stored >= 0 {
			n, err = stored, errKilled
		}
	}
	r.commits++
	for i, record := range b.Records[:n] {
		if record.Fault != nil {
			r.dead = append(r.dead, fmt.Sprintf("%s: %v: %.40s", filepath.Base(b.Place(i)), record.Fault, record.Message.Data))
			continue
		}
		r.rows, r.subjects = append(r.rows, string(record.Message.Data)), append(r.subjects, record.Message.Subject)
	}
	maps.Copy(r.positions, b.Positions(n))
	maps.DeleteFunc(r.positions, func(_ string, value []byte) bool { return value == nil })
	return err
}

func (r *rig) Stall(part string, cause error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.stalls, part)
	if cause != nil {
		r.stalls[part] = filepath.Base(part) + ": " + cause.Error()
	}
}

func (r *rig) path(name string) string { return filepath.Join(r.dir, name) }

func (r *rig) add(name, text string) {
	r.t.Helper()
	f, err := os.OpenFile(r.path(name), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	r.must(err)
	_, err = f.WriteString(text)
	r.must(errors.Join(err, f.Close()))
}

func (r *rig) read(name string) string {
	r.t.Helper()
	data, err := os.ReadFile(r.path(name))
	r.must(err)
	return string(data)
}

func (r *rig) rename(from, to string) { r.t.Helper(); r.must(os.Rename(r.path(from), r.path(to))) }

func (r *rig) remove(name string) { r.t.Helper(); r.must(os.Remove(r.path(name))) }

func (r *rig) truncate(name string, size int) {
	r.t.Helper()
	r.must(os.Truncate(r.path(name), int64(size)))
}

// replace saves a file as editors do, which gives it another inode.
func (r *rig) replace(name, text string) {
	r.add(".saving", text)
	r.rename(".saving", name)
}

func (r *rig) copyTruncate(name, to string) {
	r.add(to, r.read(name))
	r.truncate(name, 0)
}

func (r *rig) gzipped(text string) string {
	var packed bytes.Buffer
	w, err := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	r.must(err)
	_, err = w.Write([]byte(text))
	r.must(errors.Join(err, w.Close()))
	return packed.String()
}

func (r *rig) compress(name string) {
	r.add(name+".gz", r.gzipped(r.read(name)))
	r.remove(name)
}

// expect wants exactly these rows so far, given with spaces between them, and a dead
// letter that starts with each of dead.
func (r *rig) expect(rows string, dead ...string) {
	r.t.Helper()
	r.expectRows(strings.Fields(rows), dead...)
}

func (r *rig) expectRows(rows []string, dead ...string) {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Equal(r.rows, rows) || !slices.EqualFunc(r.dead, dead, strings.HasPrefix) {
		r.t.Fatalf("the rows are %.60q and the dead letters %q,\nwant %.60q and %q\nstalls: %q", r.rows, r.dead, rows, dead, r.stalls)
	}
}

// expectStall wants a status with all of these words, or with none an empty one.
func (r *rig) expectStall(words ...string) {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	status := strings.Join(slices.Sorted(maps.Values(r.stalls)), "; ")
	if (status == "") != (len(words) == 0) || slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(status, w) }) {
		r.t.Fatalf("the status is %q, want %q", status, words)
	}
}

// numbered returns lines that have the numbers from first to last.
func numbered(first, last int) string {
	var b strings.Builder
	for i := first; i <= last; i++ {
		fmt.Fprintf(&b, "row-%05d\n", i)
	}
	return b.String()
}
