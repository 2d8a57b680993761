package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"strings"
	"sync"
	"testing"
	"time"
)

// orderVariable holds an order, and makes the process a trial.
const orderVariable = "EDGEPOST_BENCH_ORDER"

// patience ends a trial that hangs.
const patience = 10 * time.Minute

// order is what the runner tells a trial.
type order struct {
	Settings settings
	Case     string
	Dir      string
	// Lasts is how long the case is meant to wait, on top of its work.
	Lasts time.Duration
	// SyncLog is where strace lists the process's syncs, if it does.
	SyncLog string
}

// trial is one run of one case, and the whole life of its process: a failure
// ends the process, and nothing needs closing.
//
// It has as much of testing.TB as the project's proxy and test servers use.
type trial struct {
	testing.TB
	order    order
	ctx      context.Context
	log      *slog.Logger
	payloads *payloads
	figures  figures

	mu       sync.Mutex
	children []*os.Process
}

func runTrial(text string) {
	t := &trial{ctx: context.Background(), figures: figures{}}
	t.log = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	t.check(json.Unmarshal([]byte(text), &t.order))
	t.check(os.Unsetenv(orderVariable))
	interrupt := make(chan os.Signal, 1)
	signal.Notify(interrupt, os.Interrupt)
	go func() {
		select {
		case <-interrupt:
			t.Fatalf("interrupted")
		case <-time.After(max(t.lasting(patience+t.order.Lasts), 3*time.Minute)):
			t.Fatalf("out of time")
		}
	}()
	var err error
	t.payloads, err = loadPayloads(t.order.Settings.Payloads)
	t.check(err)
	for _, row := range rows() {
		for _, c := range row.contenders {
			if caseName(row.name, c.name) == t.order.Case {
				c.run(t)
			}
		}
	}
	t.check(json.NewEncoder(os.Stdout).Encode(t.figures))
	t.exit(0)
}

func (*trial) Helper()        {}
func (*trial) Cleanup(func()) {}

func (t *trial) Context() context.Context { return t.ctx }

func (t *trial) TempDir() string {
	dir, err := os.MkdirTemp(t.order.Dir, "")
	t.check(err)
	return dir
}

func (t *trial) Fatal(args ...any) { t.Fatalf("%s", fmt.Sprint(args...)) }

func (t *trial) Fatalf(format string, args ...any) {
	t.mu.Lock()
	fmt.Fprintf(os.Stderr, format+"\n", args...)
	t.mu.Unlock()
	t.exit(1)
}

// exit keeps the lock, so that nobody reports the children's end as a failure.
func (t *trial) exit(status int) {
	t.mu.Lock()
	for _, child := range t.children {
		_ = child.Kill()
	}
	os.Exit(status)
}

// spawn starts a process that ends with the trial at the latest.
func (t *trial) spawn(cmd *exec.Cmd) {
	cmd.Stderr = os.Stderr
	t.mu.Lock()
	err := cmd.Start()
	if err == nil {
		t.children = append(t.children, cmd.Process)
	}
	t.mu.Unlock()
	t.check(err)
}

// file writes a new file, and returns its path.
func (t *trial) file(text []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	t.check(os.WriteFile(path, text, 0o600))
	return path
}

func (t *trial) check(err error) {
	if err != nil {
		_, file, line, _ := runtime.Caller(1)
		t.Fatalf("%s:%d: %v", filepath.Base(file), line, err)
	}
}

func (t *trial) expect(what string, got, want int) {
	if got != want {
		t.Fatalf("%s: got %d, want %d", what, got, want)
	}
}

func (t *trial) reportRate(n int, seconds float64) {
	t.figures[messages], t.figures[rate] = float64(n), float64(n)/seconds
}

// count scales a number of messages.
func (t *trial) count(n int) int { return max(int(float64(n)*t.order.Settings.Scale), min(n, 3)) }

// lasting scales a duration.
func (t *trial) lasting(d time.Duration) time.Duration {
	return time.Duration(float64(d) * t.order.Settings.Scale)
}

// timed returns the seconds that work takes, and profiles it if asked to.
func (t *trial) timed(work func()) float64 {
	runtime.GC()
	if dir := t.order.Settings.Profiles; dir != "" {
		file, err := os.Create(filepath.Join(dir, strings.ReplaceAll(t.order.Case, "/", ".")+".pprof"))
		t.check(err)
		defer file.Close()
		t.check(pprof.StartCPUProfile(file))
		defer pprof.StopCPUProfile()
	}
	began := time.Now()
	work()
	return time.Since(began).Seconds()
}

// setUp tells the runner that the case mostly waits from here on, so that the
// next may start beside it.
func (*trial) setUp() { fmt.Println() }

// until polls seldom enough to take no time from what is measured, and is late
// by 3 ms or a fifth of a percent.
func until(done func() bool) {
	for began := time.Now(); !done(); {
		time.Sleep(max(3*time.Millisecond, time.Since(began)/500))
	}
}
