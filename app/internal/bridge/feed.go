package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/edgepost/edgepost/app/internal/intake"
	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/store"
)

// One transaction takes no more than this, since the application's writes wait for it.
const (
	stepRecords = 2000
	stepBytes   = 1 << 20
)

// errUnchanged rolls back a transaction that has nothing to write.
var errUnchanged = errors.New("nothing has changed")

// feed is the [Feed] of an [Intake].
type feed[Tx any] struct {
	db     store.DB[Tx]
	keys   sourceKeys
	report *report
	// commits counts the transactions that stored records.
	commits atomic.Uint64

	turn   chan struct{} // held by Commit, and guards sorter
	sorter sorter[Tx]
}

// progress is how far a batch has got.
//
// A commit that fails may have happened all the same. So each transaction learns
// where to go on from the stored counts, and never from the answer to the one before.
type progress struct {
	batch Batch
	// begun says that before holds the counts from before the batch.
	begun  bool
	before counts
	// after holds the counts that the latest transaction wrote.
	after counts
	// reported is how many of the batch's dead letters the report knows of.
	reported uint64
	// inDoubt says that a commit was tried and has not succeeded. What it wrote may
	// be visible and not on disk, until another commit succeeds.
	inDoubt bool
}

func (f *feed[Tx]) Positions(ctx context.Context) (all Positions, err error) {
	err = f.db.View(ctx, intx.Keys(f.db, func(keys store.Keys) (err error) {
		all, err = f.keys.positions(keys)
		return err
	}))
	return all, err
}

func (f *feed[Tx]) Stall(part string, cause error) { f.report.stall(stallKey{part: part}, cause) }

func (f *feed[Tx]) Commit(ctx context.Context, b Batch) error {
	if len(b.Records) == 0 && b.Positions == nil {
		return nil
	}
	select {
	case f.turn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() { <-f.turn }()
	defer f.report.stall(ofCommit, nil)

	p := &progress{batch: b}
	for limit, failures := stepRecords, 0; ; {
		err := f.step(ctx, p, limit)
		switch {
		case err == nil && b.Trial:
			return nil
		case err == nil:
			f.committed(p)
			if p.after.records()-p.before.records() == uint64(len(b.Records)) {
				return nil
			}
			limit, failures = min(2*limit, stepRecords), 0
			continue
		case ctx.Err() != nil:
			return ctx.Err()
		case wire.Unsendable(err), errors.Is(err, store.ErrClosed), errors.Is(err, store.ErrConflict):
			return err
		case p.inDoubt:
			limit = max(limit/8, 1) // A disk that is nearly full may take less.
		}
		failures++
		if failures >= intake.WorthLogging {
			f.report.stall(ofCommit, err)
		}
		if !backoff.Sleep(ctx, intake.RetryDelay(failures)) {
			return ctx.Err()
		}
	}
}

// committed tells the report of a transaction that succeeded.
func (f *feed[Tx]) committed(p *progress) {
	f.report.stall(ofCommit, nil)
	if len(p.batch.Records) == 0 {
		return
	}
	f.commits.Add(1)
	f.report.stall(ofRead, nil)
	dead := p.after.dead - p.before.dead
	f.report.dead(dead-p.reported, p.after.lastDead)
	p.reported = dead
	if p.batch.Stored != nil {
		p.batch.Stored(int(p.after.records() - p.before.records()))
	}
}

// step commits up to limit more records of the batch: at least one if any is left, or it fails.
func (f *feed[Tx]) step(ctx context.Context, p *progress, limit int) error {
	for {
		_, err := intake.Commit(ctx, f.db, limit, func(tx Tx, limit int) (int, error) {
			f.sorter.begin()
			n, err := f.fill(ctx, tx, p, limit)
			p.inDoubt = p.inDoubt || err == nil
			return n, err
		})
		if err == nil || errors.Is(err, errUnchanged) {
			p.inDoubt = false
			f.sorter.committed()
			return nil
		}
		bad, found := errors.AsType[*needsLeave](err)
		if !found {
			return err
		}
		if err := f.sorter.askLeave(ctx, bad); err != nil {
			return err
		}
	}
}

// fill adds the next records to tx, with their positions and counts, and returns
// how many it got through.
func (f *feed[Tx]) fill(ctx context.Context, tx Tx, p *progress, limit int) (int, error) {
	data, err := f.db.Data(tx)
	if err != nil {
		return 0, err
	}
	c, err := f.keys.counts(data.Keys())
	if err != nil {
		return 0, err
	}
	if !p.begun {
		p.begun, p.before = true, c
		f.report.countsRead(c)
	}
	stored := c.records() - p.before.records()
	if stored > uint64(len(p.batch.Records)) || c.damaged && p.after.records() > 0 && !p.before.damaged {
		return 0, fmt.Errorf("%w: the source's stored counts changed in the middle of a batch", store.ErrConflict)
	}
	if p.batch.Trial {
		_, err := f.addRecords(ctx, tx, p.batch, 0, 1, &c)
		return 0, cmp.Or(err, errUnchanged)
	}
	n, err := f.addRecords(ctx, tx, p.batch, int(stored), limit, &c)
	if err != nil {
		return n, err
	}
	p.after = c
	changed := false
	if p.batch.Positions != nil {
		changed, err = f.keys.putPositions(data.Keys(), p.batch.Positions(int(stored)+n))
	}
	switch {
	case err != nil:
		return 0, err
	case n == 0 && !changed && !p.inDoubt:
		return 0, errUnchanged
	}
	return n, f.keys.putCounts(data.Keys(), c)
}

// addRecords adds up to limit records of b to tx, from the first on, and counts them in c.
func (f *feed[Tx]) addRecords(ctx context.Context, tx Tx, b Batch, first, limit int, c *counts) (n int, _ error) {
	for size := 0; n < limit && size < stepBytes && first+n < len(b.Records); n++ {
		if b.Repeat != nil && b.Repeat(first+n) {
			c.repeats++
			continue
		}
		dead, err := f.sorter.add(ctx, tx, b, first+n)
		if _, stop := errors.AsType[*needsLeave](err); stop && n > 0 {
			break
		}
		b.Records[first+n].Dead = dead != ""
		switch {
		case err != nil:
			return n, err
		case dead != "":
			c.dead, c.lastDead = c.dead+1, dead
		default:
			c.taken++
		}
		size += len(b.Records[first+n].Message.Data)
	}
	return n, nil
}
