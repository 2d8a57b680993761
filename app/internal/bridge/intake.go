package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/store"
)

const (
	// A Read has got over the failure of the one before once it has outlasted that by steady.
	steady = 5 * time.Second
	// A Read that lasts longer than slowestFailure was at work, and not waiting for a timeout.
	slowestFailure = time.Minute
)

// IntakeOptions are the settings that all sources share.
type IntakeOptions struct {
	// Name is what the source's positions and counts are stored under.
	Name string
	// Lane takes all its messages. If it is empty, each subject picks its lane.
	Lane   string
	Logger *slog.Logger
}

// SourceStatus describes a source. Its counts last across restarts.
type SourceStatus struct {
	// Taken counts the records that became messages, and Dead those that became dead letters.
	Taken uint64 `json:"taken"`
	Dead  uint64 `json:"dead"`
	// Repeats counts the records that were dropped, since the source had taken them before.
	Repeats uint64 `json:"repeats,omitempty"`
	// LastDead is the place and the cause of the latest record that became a dead letter.
	LastDead string `json:"last_dead,omitempty"`
	// Stalled says why the source, or a part of it, does not move.
	Stalled string `json:"stalled,omitempty"`
}

// Intake joins a source to a node's outbox. Run it beside the node.
type Intake[Tx any] struct {
	source Source
	feed   *feed[Tx]
}

// NewIntake reads and writes nothing yet. db must be the database of node.
func NewIntake[Tx any](db store.DB[Tx], node *app.Node[Tx], source Source, opts IntakeOptions) *Intake[Tx] {
	log := cmp.Or(opts.Logger, slog.Default()).With("source", opts.Name)
	return &Intake[Tx]{source: source, feed: &feed[Tx]{
		db: db, keys: keysOf(opts.Name), report: newReport(log), turn: make(chan struct{}, 1),
		sorter: sorter[Tx]{db: db, node: node, source: opts.Name, lane: opts.Lane},
	}}
}

// Run reads the source until ctx ends, and then returns nil. It starts the source
// again for as long as that fails, and ends early only if the database is closed.
func (in *Intake[Tx]) Run(ctx context.Context) error {
	report := in.feed.report
	defer report.stop()
	var lasted time.Duration
	for failures := 1; ; failures++ {
		start, before := time.Now(), in.feed.commits.Load()
		recovered := time.AfterFunc(lasted+steady, func() { report.stall(ofRead, nil) })
		err := in.read(ctx)
		recovered.Stop()
		lasted = time.Since(start)
		switch {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, store.ErrClosed):
			return fmt.Errorf("source %s: %w", in.feed.sorter.source, err)
		case lasted > slowestFailure, in.feed.commits.Load() > before:
			failures, lasted = 1, 0
		}
		report.readFailed(cmp.Or(err, errors.New("the source has stopped, and gave no reason")))
		if !backoff.Sleep(ctx, backoff.Delay(failures, 100*time.Millisecond, 10*time.Second)) {
			return nil
		}
	}
}

// read calls Read once, and ends what that has left running.
func (in *Intake[Tx]) read(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	return protect("the source", func() error { return in.source.Read(ctx, in.feed) })
}

// Status writes nothing. With an error, it still has Stalled.
func (in *Intake[Tx]) Status(ctx context.Context) (SourceStatus, error) {
	f := in.feed
	var c counts
	err := f.db.View(ctx, intx.Keys(f.db, func(keys store.Keys) (err error) {
		c, err = f.keys.counts(keys)
		return err
	}))
	return SourceStatus{Taken: c.taken, Dead: c.dead, Repeats: c.repeats, LastDead: c.lastDead, Stalled: f.report.stalled()}, err
}
