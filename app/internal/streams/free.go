package streams

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/edgepost/edgepost/internal/streamctl"
	"github.com/edgepost/edgepost/internal/subject"
)

// free frees the oldest taken messages until the stream holds about so many
// bytes, or until it has done one sweep's work. It reports whether it got anywhere.
func (j *job) free(ctx context.Context, goal int64) (busy bool, err error) {
	if err := j.findReaders(ctx); err != nil || !j.readers.anyTakes() {
		return false, err
	}
	for j.info.Bytes > goal {
		cut, err := j.cut(ctx, j.info.First+j.excess(goal, j.info.Messages+j.info.Holes))
		if err != nil {
			return busy, err
		}
		if !cut {
			break
		}
		busy = true
	}
	// Holes cost more than a cut, so none is made while cuts keep up.
	if j.info.Bytes <= goal || busy && j.info.Bytes < goal/2*3 {
		return busy, nil
	}
	swept, err := j.sweepOn(ctx, j.sweepOf(""), j.excess(goal, j.info.Messages))
	return busy || swept, err
}

// excess returns the share of total by which the stream is over goal, rounded up.
func (j *job) excess(goal int64, total uint64) uint64 {
	return uint64(float64(total)*float64(j.info.Bytes-goal)/float64(j.info.Bytes)) + 1
}

// cutAll cuts as far as all is taken.
func (j *job) cutAll(ctx context.Context) error {
	if err := j.findReaders(ctx); err != nil {
		return err
	}
	_, err := j.cut(ctx, math.MaxUint64)
	return err
}

// cut removes the taken messages at the stream's front that lie before a
// sequence, and reports whether there were any.
func (j *job) cut(ctx context.Context, before uint64) (bool, error) {
	if !j.readers.anyTakes() {
		return false, nil
	}
	front, err := j.frontAfterCut(ctx, min(before, j.readers.slowest()))
	if err != nil || front <= j.info.First {
		return false, err
	}
	j.keeper.cuts.record(ctx, j.info, front, &j.readers)
	n, err := j.ctl.Purge(ctx, j.info.Name, "", front)
	if err != nil {
		return false, err
	}
	return n > 0, j.refresh(ctx)
}

// frontAfterCut returns the first message that must stay, given that no reader
// has anything left to take before a sequence.
func (j *job) frontAfterCut(ctx context.Context, before uint64) (_ uint64, err error) {
	if before <= j.info.First {
		return j.info.First, nil
	}
	if !j.readers.selectAll(j.info.Subjects) {
		if before, err = j.firstUnselected(ctx, before); err != nil {
			return 0, err
		}
	}
	if j.info.Holes == 0 {
		return before, nil
	}
	next, err := j.ctl.Next(ctx, j.info.Name, "", before)
	return cmp.Or(next.Seq, j.info.Last+1), err
}

// firstUnselected returns the first message before a sequence that no reader selects, or else that sequence.
func (j *job) firstUnselected(ctx context.Context, before uint64) (uint64, error) {
	// A stream may stay stuck at its first message for weeks, and a scan costs more than a get.
	first, err := j.ctl.Next(ctx, j.info.Name, "", j.info.First)
	if taken, _ := j.readers.judge(first); err != nil || !taken {
		return j.info.First, err
	}
	err = j.ctl.Scan(ctx, j.info.Name, "", j.info.First, func(m streamctl.Message) bool {
		if taken, _ := j.readers.judge(m); !taken {
			before = min(before, m.Seq)
		}
		return m.Seq < before
	})
	return before, err
}

// FreeNode frees the taken messages of a node, however much room there is.
func (k *Keeper) FreeNode(ctx context.Context, node string) error {
	filter, err := k.filterOf(k.opts.Fleet.From, node)
	if err != nil {
		return err
	}
	return k.inTurn(ctx, func(ctl streamctl.Control) error {
		infos, err := ctl.List(ctx)
		for _, info := range infos {
			if j := k.newJob(ctl, info); err == nil && j.frees() && subject.Overlaps(info.Subjects, filter) {
				err = j.freeOn(ctx, filter)
			}
		}
		return err
	})
}

func (j *job) freeOn(ctx context.Context, filter string) error {
	removed := j.info.Last - j.info.Messages
	if err := j.cutAll(ctx); err != nil {
		return err
	}
	s := j.sweepOf(filter)
	s.goBack(&j.readers)
	for moved := j.readers.anyTakes(); moved; {
		var err error
		if moved, err = j.sweepOn(ctx, s, math.MaxUint64); err != nil {
			return err
		}
	}
	j.state.pressedAt = time.Time{}
	if j.info.Last-j.info.Messages == removed {
		j.state.pressedAt = time.Now()
	}
	return nil
}
