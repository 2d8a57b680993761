package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"sync/atomic"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/client"
	"github.com/edgepost/edgepost/app/internal/rowfile"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
)

const (
	// smallRow is a size that a node is taken to allow without being asked.
	smallRow = 4 << 10
	// A request ends at whichever of these it reaches first.
	batchLines = 2000
	batchBytes = 1 << 20

	noneCommitted = "Nothing was committed."
)

// publishFile commits a copy of template for each row, in order, and stops at
// the first that it cannot. A regular file is checked whole before that.
func publishFile(ctx context.Context, c *call, node *client.Client, template outbox.Message, path string, reading rowfile.Options) error {
	in, name := c.stdin, "standard input"
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		in, name = file, path
	}
	p := &linePublisher{node: node, template: template}
	stop := c.working(ctx, "Checking "+name)
	source, err := rowfile.Open(ctx, in, reading)
	if err == nil {
		err = p.checkSize(ctx, source.Longest())
	}
	stop()
	if err != nil {
		return fmt.Errorf("%s: %w\n%s", name, err, noneCommitted)
	}
	if !isTerminal(in) { // a line of progress would run into what is being typed
		stop = c.progress(ctx, func(context.Context) string { return "Committed " + count(p.committed.Load(), "message") + " so far" })
	}
	warned := false
	err = p.commitAll(ctx, source.Rows(), func(row rowfile.Row) {
		if !warned && reading.HasStrays(row) {
			warned = true
			c.warn(fmt.Sprintf("%s: line %d is the first with bytes that are not UTF-8; they are published as they are, unless --encoding names what to convert them from", name, row.Number))
		}
	})
	stop()
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if source.Grown() {
		c.warn(name + " grew while it was read, and what was added is not published")
	}
	return c.say("Committed %s.", count(p.committed.Load(), "message"))
}

// A batch is the lines for one request.
type batch struct {
	lines []rowfile.Row
	bytes int
	// err is set if reading failed after the lines, at the line with the number errLine.
	err     error
	errLine int
}

// gather reads rows in the background, and shows each to seen. The channel always
// offers what has been read so far, so a file goes in large requests and a slow
// pipe's line goes at once.
func gather(ctx context.Context, rows rowfile.Rows, seen func(rowfile.Row)) <-chan batch {
	batches := make(chan batch, 1)
	go func() {
		defer close(batches)
		full := false
		for row, err := range rows {
			if err == nil {
				seen(row) // It may block, so it comes before the batch is taken back.
			}
			var b batch
			if !full {
				select {
				case b = <-batches: // Nobody has taken it yet, so it can grow.
				default:
				}
			}
			if err != nil {
				b.err, b.errLine = err, row.Number
			} else {
				b.lines, b.bytes = append(b.lines, row), b.bytes+len(row.Text)
			}
			full = len(b.lines) >= batchLines || b.bytes >= batchBytes
			select {
			case batches <- b:
			case <-ctx.Done():
				return
			}
		}
	}()
	return batches
}

// A linePublisher commits a copy of its template for each line, and counts them.
type linePublisher struct {
	node      *client.Client
	template  outbox.Message
	committed atomic.Int64
}

// checkSize asks the node whether it would take row, in a transaction that
// cannot commit, since its last message has no subject. Any other trouble is
// left for the commits to meet.
func (p *linePublisher) checkSize(ctx context.Context, row rowfile.Row) error {
	if len(row.Text) <= smallRow {
		return nil
	}
	m := p.template
	m.Data = row.Text
	_, err := p.node.Tx(ctx, api.Tx{Publish: []api.Message{api.MessageOf(m), {}}})
	if errors.Is(err, store.ErrTooLarge) {
		return fmt.Errorf("line %d: %w", row.Number, api.WithoutOperation(err))
	}
	return nil
}

func (p *linePublisher) commitAll(ctx context.Context, rows rowfile.Rows, seen func(rowfile.Row)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	batches := gather(ctx, rows, seen)
	for {
		var b batch
		open := false
		select {
		case b, open = <-batches:
		case <-ctx.Done(): // The reader may be blocked on a pipe.
		}
		switch {
		case ctx.Err() != nil:
			return fmt.Errorf("interrupted, with %s committed", count(p.committed.Load(), "message"))
		case !open:
			return nil
		}
		// A request that is under way is seen through, so that the count is true.
		if err := p.commit(context.WithoutCancel(ctx), b.lines); err != nil {
			return err
		}
		if b.err != nil {
			return p.stoppedAt(b.errLine, b.err)
		}
	}
}

// commit commits as many lines as it can, from the first on. A request commits
// all or nothing, so one that is refused is tried again in two parts.
func (p *linePublisher) commit(ctx context.Context, lines []rowfile.Row) error {
	if len(lines) == 0 {
		return nil
	}
	tx := api.Tx{Publish: make([]api.Message, len(lines))}
	for i, line := range lines {
		p.template.Data = line.Text
		tx.Publish[i] = api.MessageOf(p.template)
	}
	_, err := p.node.Tx(ctx, tx)
	first, last := lines[0].Number, lines[len(lines)-1].Number
	problem, refused := errors.AsType[*api.Problem](err)
	split := 0
	switch {
	case err == nil:
		p.committed.Add(int64(len(lines)))
		return nil
	case errors.Is(err, client.ErrNoNode):
	case !refused || problem.Status == http.StatusInternalServerError:
		return fmt.Errorf("lines %d to %d may or may not be committed: %w\n%s", first, last, err, p.before("them"))
	case problem.Operation != nil && problem.Operation.Index < len(lines):
		split = problem.Operation.Index
	case problem.Status == http.StatusRequestEntityTooLarge || problem.Status == http.StatusInsufficientStorage:
		split = len(lines) / 2
	}
	if split <= 0 {
		return p.stoppedAt(first, api.WithoutOperation(err))
	}
	if err := p.commit(ctx, lines[:split]); err != nil {
		return err
	}
	return p.commit(ctx, lines[split:])
}

func (p *linePublisher) stoppedAt(line int, cause error) error {
	return fmt.Errorf("line %d: %w\n%s", line, cause, p.before("it"))
}

func (p *linePublisher) before(what string) string {
	return fmt.Sprintf("Committed %s before %s, and none after.", count(p.committed.Load(), "message"), what)
}
