package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

const (
	// releasedCommit is the release that some targets compare with.
	releasedCommit = "355dfc5"
	// Contenders of this family run that release in place of the checkout.
	releasedFamily = "released"
)

// findPrograms builds or finds what the rows run. A peer that is not to be had
// is skipped.
func (r *runner) findPrograms(ctx context.Context, rows []row) error {
	r.missing = map[string]error{}
	peers := map[string]func() error{
		releasedFamily: func() error { return r.findReleased(ctx) },
		bridge: func() error {
			_, err := findMosquitto()
			return err
		},
	}
	for _, row := range rows {
		for _, c := range row.contenders {
			find, ok := peers[c.family()]
			if !ok {
				continue
			}
			delete(peers, c.family())
			if err := find(); err != nil {
				fmt.Fprintf(os.Stderr, "skipping %s: %v\n", c.family(), err)
				r.missing[c.family()] = err
			}
		}
	}
	if r.settings.Binary != "" || !slices.ContainsFunc(rows, func(r row) bool { return r.binary }) {
		return nil
	}
	r.settings.Binary = filepath.Join(r.dir, "edgepost")
	if err := build(ctx, "..", r.settings.Binary); err != nil {
		return fmt.Errorf("%w; run from the folder bench, or give -binary", err)
	}
	return nil
}

func (r *runner) findReleased(ctx context.Context) error {
	if r.released != "" {
		_, err := exec.LookPath(r.released)
		return err
	}
	r.released = filepath.Join(r.dir, "edgepost-"+releasedCommit)
	source, archive := r.released+".source", r.released+".tar"
	if err := os.Mkdir(source, 0o755); err != nil {
		return err
	}
	err := execute(exec.CommandContext(ctx, "git", "-C", "..", "archive", "-o", archive, releasedCommit))
	if err == nil {
		err = execute(exec.CommandContext(ctx, "tar", "-xf", archive, "-C", source))
	}
	if err != nil {
		return fmt.Errorf("%w; fetch the project's history, or give -released", err)
	}
	return build(ctx, source, r.released)
}

// build builds the binary in its own module, with the versions that are shipped.
func build(ctx context.Context, source, binary string) error {
	fmt.Fprintln(os.Stderr, "building", filepath.Base(binary))
	cmd := exec.CommandContext(ctx, "go", "build", "-C", source, "-trimpath", "-o", binary, ".")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	return execute(cmd)
}

func execute(cmd *exec.Cmd) error {
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", cmd.Args[0], err, bytes.TrimSpace(out))
	}
	return nil
}

// findMosquitto also looks where Debian puts it, which is not on a user's path.
func findMosquitto() (string, error) {
	for _, name := range []string{"mosquitto", "/usr/sbin/mosquitto"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("it is not installed; Debian's package is mosquitto")
}
