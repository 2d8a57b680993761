package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"
)

// procField returns the text after "name:" in a file of /proc.
func procField(path, name string) (string, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	for line := range strings.Lines(string(text)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value), nil
		}
	}
	return "", fmt.Errorf("%s has no %s", path, name)
}

// procBytes reads an amount from one of a process's files.
func (t *trial) procBytes(pid int, file, name string) float64 {
	text, err := procField(fmt.Sprintf("/proc/%d/%s", pid, file), name)
	t.check(err)
	text, kilo := strings.CutSuffix(text, " kB")
	n, err := strconv.ParseFloat(text, 64)
	t.check(err)
	if kilo {
		n *= 1024
	}
	return n
}

// cpuTime is what a process has used, in user and kernel mode.
func (t *trial) cpuTime(pid int) (used time.Duration) {
	const tick = 10 * time.Millisecond
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	t.check(err)
	afterName := string(text[strings.LastIndexByte(string(text), ')')+1:])
	for _, field := range strings.Fields(afterName)[11:13] {
		ticks, err := strconv.Atoi(field)
		t.check(err)
		used += time.Duration(ticks) * tick
	}
	return used
}

// fileSystem names the kind of file system that holds dir.
func fileSystem(dir string) string {
	mounts, _ := os.ReadFile("/proc/mounts")
	kind, longest := "an unknown file system", 0
	for line := range strings.Lines(string(mounts)) {
		f := strings.Fields(line)
		if len(f) > 2 && len(f[1]) >= longest && strings.HasPrefix(dir, strings.TrimSuffix(f[1], "/")+"/") {
			kind, longest = f[2], len(f[1])
		}
	}
	return kind
}

// tracing says what strace does with a trial's syncs.
type tracing int

const (
	untraced tracing = iota
	counted
	slowed // by 5 ms, and counted
)

// command stops the process at syncs alone, so its other calls keep their speed.
func (m tracing) command(log string) []string {
	args := []string{"strace", "-f", "--seccomp-bpf", "-qq", "-o", log, "-e", "signal=none", "-e", "trace=fsync,fdatasync"}
	if m == slowed {
		args = append(args, "-e", "inject=fsync,fdatasync:delay_exit=5000")
	}
	return args
}

// checkStrace takes a warning for a failure: without its filter strace goes on,
// and slows every call.
func checkStrace(ctx context.Context) error {
	args := append(slowed.command(os.DevNull), "true")
	out, err := exec.CommandContext(ctx, args[0], args[1:]...).CombinedOutput()
	switch out = bytes.TrimSpace(out); {
	case len(out) > 0:
		return fmt.Errorf("strace does not work here: %s", out)
	case err != nil:
		return fmt.Errorf("it needs strace: %w", err)
	}
	return nil
}

// syncs counts those that the trial has begun so far.
func (t *trial) syncs() int {
	if t.order.SyncLog == "" {
		return 0
	}
	log, err := os.ReadFile(t.order.SyncLog)
	t.check(err)
	return bytes.Count(log, []byte("sync("))
}

// diskWrites counts the bytes that a process has had written to disk.
func (t *trial) diskWrites(pid int) float64 { return t.procBytes(pid, "io", "write_bytes") }
