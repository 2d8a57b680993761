package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/mattn/go-isatty"

	"github.com/edgepost/edgepost/internal/backoff"
)

const (
	progressEvery = 500 * time.Millisecond
	// progressWidth keeps a line from wrapping, after which it could not be
	// overwritten.
	progressWidth = 79
)

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && isatty.IsTerminal(file.Fd())
}

// progress keeps a line up to date on standard error, if that is a terminal,
// until stop wipes it. Work that is over quickly shows none.
func (c *call) progress(ctx context.Context, describe func(context.Context) string) (stop func()) {
	if !isTerminal(c.stderr) {
		return func() {}
	}
	return inBackground(ctx, func(ctx context.Context) { drawProgress(ctx, c.stderr, describe) })
}

// inBackground runs work until stop ends its context and waits for it.
func inBackground(ctx context.Context, work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}

// warn puts a warning on standard error, over any line of progress. It does not repeat itself.
func (c *call) warn(warning string) {
	if _, said := c.warned.LoadOrStore(warning, true); said {
		return
	}
	if isTerminal(c.stderr) {
		fmt.Fprintf(c.stderr, "\r%*s\r", progressWidth, "")
	}
	fmt.Fprintln(c.stderr, "edgepost: warning: "+visible(warning))
}

// working is progress for work that cannot tell how far it is.
func (c *call) working(ctx context.Context, what string) (stop func()) {
	return c.progress(ctx, func(context.Context) string { return what })
}

// drawProgress overwrites with spaces, which needs no escape sequences.
func drawProgress(ctx context.Context, w io.Writer, describe func(context.Context) string) {
	began, width := time.Now(), 0
	for backoff.Sleep(ctx, progressEvery) {
		line := []rune(fmt.Sprintf("[%v] %s", time.Since(began).Truncate(time.Second), visible(describe(ctx))))
		line = line[:min(len(line), progressWidth)]
		width = max(width, len(line))
		fmt.Fprintf(w, "\r%-*s", width, string(line))
	}
	if width > 0 {
		fmt.Fprintf(w, "\r%s\r", strings.Repeat(" ", width))
	}
}
