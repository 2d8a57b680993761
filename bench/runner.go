package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

// runner gives each trial a process and a folder of its own, so that none
// inherits another's heap, goroutines or files.
type runner struct {
	settings settings
	dir      string
	runs     int

	mu       sync.Mutex
	results  results
	failures []error
}

func (r *runner) run(ctx context.Context, rows []row) error {
	began := time.Now()
	load, err := loadPayloads(r.settings.Payloads)
	if err != nil {
		return err
	}
	if r.dir, err = os.MkdirTemp(r.dir, "bench"); err != nil {
		return err
	}
	defer os.RemoveAll(r.dir)
	if err := r.prepare(ctx, rows); err != nil {
		return err
	}

	r.results = results{}
	var background sync.WaitGroup
	for i, row := range rows {
		if row.syncs != untraced {
			rows[i].skipped = checkStrace(ctx)
		}
		if row.background {
			for _, c := range row.contenders {
				background.Go(func() { r.record(ctx, row, c) })
			}
		}
	}
	for _, row := range rows {
		if !row.background && row.skipped == nil {
			r.runRow(ctx, row)
		}
	}
	background.Wait()

	r.printSetting(load, time.Since(began))
	printVerdicts(rows, r.results)
	for _, row := range rows {
		printRow(row, r.results)
	}
	return errors.Join(append(r.failures, ctx.Err())...)
}

func (r *runner) prepare(ctx context.Context, rows []row) (err error) {
	if r.dir, err = filepath.Abs(r.dir); err != nil {
		return err
	}
	if r.settings.Profiles != "" {
		if err := os.MkdirAll(r.settings.Profiles, 0o755); err != nil {
			return err
		}
	}
	if r.settings.Binary != "" || !slices.ContainsFunc(rows, func(r row) bool { return r.binary }) {
		return nil
	}
	r.settings.Binary = filepath.Join(r.dir, "edgepost")
	fmt.Fprintln(os.Stderr, "building edgepost")
	// It is built in its own module, with the versions that are shipped.
	build := exec.CommandContext(ctx, "go", "build", "-C", "..", "-o", r.settings.Binary, ".")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("build edgepost: %w; run from the folder bench, or give -binary\n%s", err, out)
	}
	return nil
}

// runRow lets the contenders take turns, so that a drift hits them alike.
func (r *runner) runRow(ctx context.Context, row row) {
	began := time.Now()
	for range row.runs(r.runs) {
		var running sync.WaitGroup
		for _, c := range row.contenders {
			running.Go(func() { r.record(ctx, row, c) })
			if !row.together {
				running.Wait()
			}
		}
		running.Wait()
	}
	fmt.Fprintf(os.Stderr, "%s took %.0f s\n", row.name, time.Since(began).Seconds())
}

func (r *runner) record(ctx context.Context, row row, c contender) {
	name, began := caseName(row.name, c.name), time.Now()
	got, err := r.try(ctx, name, row.syncs)
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case ctx.Err() != nil:
	case err != nil:
		fmt.Fprintf(os.Stderr, "%-38s FAILED\n", name)
		r.failures = append(r.failures, fmt.Errorf("%s: %w", name, err))
	default:
		first := row.columns[0]
		fmt.Fprintf(os.Stderr, "%-38s %9s %s (%.1f s)\n", name, number(got[first]), first, time.Since(began).Seconds())
		r.results[name] = append(r.results[name], got)
	}
}

func (r *runner) try(ctx context.Context, name string, syncs tracing) (figures, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	o := order{Settings: r.settings, Case: name}
	if o.Dir, err = os.MkdirTemp(r.dir, ""); err != nil {
		return nil, err
	}
	defer os.RemoveAll(o.Dir)
	args := []string{self}
	if syncs != untraced {
		o.SyncLog = filepath.Join(o.Dir, "syncs")
		args = append(syncs.command(o.SyncLog), self)
	}
	text, err := json.Marshal(o)
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Env = append(os.Environ(), orderVariable+"="+string(text))
	// A trial that is asked to stop takes its own processes with it.
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = 5 * time.Second
	var log bytes.Buffer
	cmd.Stderr = &log
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%w: %s", err, strings.TrimSpace(log.String()))
	}
	var got figures
	return got, json.Unmarshal(out, &got)
}
