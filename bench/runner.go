package main

import (
	"bufio"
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
	released string
	// missing says why a peer cannot run, by the start of its contenders' names.
	missing map[string]error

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
				// One at a time is set up, or that work would starve the cases that have begun.
				settingUp, setUp := context.WithCancel(ctx)
				background.Go(func() {
					defer setUp()
					r.record(ctx, row, c, setUp)
				})
				<-settingUp.Done()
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
	printMonth(r.results)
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
	return r.findPrograms(ctx, rows)
}

// runRow lets the contenders take turns, so that a drift hits them alike.
func (r *runner) runRow(ctx context.Context, row row) {
	began := time.Now()
	for range row.runs(r.runs) {
		var running sync.WaitGroup
		for _, c := range row.contenders {
			running.Go(func() { r.record(ctx, row, c, func() {}) })
			if !row.together {
				running.Wait()
			}
		}
		running.Wait()
	}
	fmt.Fprintf(os.Stderr, "%s took %.0f s\n", row.name, time.Since(began).Seconds())
}

func (r *runner) record(ctx context.Context, row row, c contender, setUp func()) {
	if r.missing[c.family()] != nil {
		return
	}
	name, began := caseName(row.name, c.name), time.Now()
	got, err := r.try(ctx, row, c, setUp)
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case ctx.Err() != nil:
	case err != nil:
		fmt.Fprintf(os.Stderr, "%-38s FAILED\n", name)
		r.failures = append(r.failures, fmt.Errorf("%s: %w", name, err))
	default:
		first := row.columns[slices.IndexFunc(row.columns, got.has)]
		fmt.Fprintf(os.Stderr, "%-38s %9s %s (%.1f s)\n", name, number(got[first]), first, time.Since(began).Seconds())
		r.results[name] = append(r.results[name], got)
	}
}

// try runs a case, and calls setUp once that prints anything.
func (r *runner) try(ctx context.Context, row row, c contender, setUp func()) (figures, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	o := order{Settings: r.settings, Case: caseName(row.name, c.name), Lasts: row.lasts}
	if c.family() == releasedFamily {
		o.Settings.Binary = r.released
	}
	if o.Dir, err = os.MkdirTemp(r.dir, ""); err != nil {
		return nil, err
	}
	defer os.RemoveAll(o.Dir)
	args := []string{self}
	if row.syncs != untraced {
		o.SyncLog = filepath.Join(o.Dir, "syncs")
		args = append(row.syncs.command(o.SyncLog), self)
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
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	out := bufio.NewReader(stdout)
	_, _ = out.Peek(1) // Decode reports it.
	setUp()
	var got figures
	undecoded := json.NewDecoder(out).Decode(&got)
	if err := cmd.Wait(); err != nil {
		return nil, fmt.Errorf("%w: %s", err, strings.TrimSpace(log.String()))
	}
	return got, undecoded
}
