package logfile

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/internal/backoff"
)

// All of these are spans of running time. The date, and the times of files, decide nothing.
const (
	// The pause between two looks at the folders grows with the time that a look takes,
	// so that thousands of idle files cost one part in idleShare of a processor.
	shortestPause, longestPause = 250 * time.Millisecond, 10 * time.Second
	idleShare, busyShare        = 200, 20
	// retryTime is how long a file that is missing, short or unreadable is left alone.
	retryTime = 2 * time.Second
	// quietTime is how long a file must stay the same for its logger to count as done.
	quietTime = 5 * time.Second
	// longWait is how long an unfinished row waits before the status names it, and how
	// long a file may take to be saved anew.
	longWait = 10 * time.Second
)

// turnSize is how much is read of one series before the others have their turn.
const turnSize = 16 << 20

// A follower is one run of a source.
type follower struct {
	source *Source
	feed   bridge.Feed
	survey *survey
	batch  batch
	// stalls has what the feed was last told of each part.
	stalls map[string]string
}

// Read follows the files until ctx ends.
func (s *Source) Read(ctx context.Context, feed bridge.Feed) error {
	v, err := loadSurvey(ctx, s, feed)
	if err != nil {
		return err
	}
	f := &follower{source: s, feed: feed, survey: v}
	defer f.tell(nil)
	for {
		pause, err := f.round(ctx)
		if err != nil {
			return err
		}
		if !backoff.Sleep(ctx, pause) {
			return ctx.Err()
		}
	}
}

func (s *Source) subjectOf(origin string) string {
	return s.subject.Fill(func(string) string { return token(origin) })
}

// round gives each series a turn, and returns how long to pause before the next round.
func (f *follower) round(ctx context.Context) (time.Duration, error) {
	ok, took, err := f.survey.update(ctx)
	if !ok || err != nil {
		return shortestPause / 10, err
	}
	share, more := time.Duration(idleShare), false
	for tracks := f.survey.tracks; len(tracks) > 0; {
		n := 1
		for n < len(tracks) && tracks[n].series == tracks[0].series {
			n++
		}
		read, unfinished, err := f.turn(ctx, tracks[:n])
		if err != nil {
			return 0, err
		}
		if read > 0 {
			share = busyShare
		}
		tracks, more = tracks[n:], more || unfinished
	}
	f.tell(f.troubles())
	err = f.batch.commit(ctx, f.feed)
	if more {
		return 0, err
	}
	return min(max(took*share, shortestPause), longestPause), err
}

// turn reads the files of one series, oldest first. It returns how many bytes that
// were, and whether more are ready.
func (f *follower) turn(ctx context.Context, series []*track) (read int64, more bool, err error) {
	// newest is the last that has something in it, and wanted the last that has something new.
	newest, wanted := -1, -1
	for i, t := range series {
		if t.readable() && t.file.status.size > 0 {
			newest = i
		}
		if t.readable() && !t.file.drained {
			wanted = i
		}
	}
	var prior *layout
	for i, t := range series {
		if t.pos.Layout == nil && prior != nil {
			t.pos.Prior = prior
		}
		if t.readable() {
			// A later date alone does not show that the logger has left a file, since its clock may have been wrong.
			left := !t.current() || i < newest && series[newest].file.since.After(t.file.since)
			if left && t.file.waiting != "" || !t.current() && i < wanted && t.file.hasGrown() {
				t.file.drained = false
			}
			v := visit{source: f.source, batch: &f.batch, tailSize: f.survey.tailSize(), track: t, superseded: i < newest, left: left}
			n, changed, err := f.drain(ctx, v, turnSize-read)
			read += n
			switch {
			case err != nil, changed:
				return read + 1, false, err
			case t.readable() && !t.file.drained:
				return read, true, nil
			case t.readable() && t.file.waiting != "" && left && i < newest:
				// The last row of a file goes before the first of the next.
				return read, false, nil
			}
		}
		if t.pos.Layout != nil {
			prior = t.pos.Layout
		}
	}
	return read, false, nil
}

// drain repeats a visit until the file has no more rows, has changed, or has given limit bytes.
func (f *follower) drain(ctx context.Context, v visit, limit int64) (read int64, changed bool, err error) {
	for t := v.track; t.readable() && !t.file.drained && read < limit && ctx.Err() == nil && err == nil; {
		before := t.pos.At.Offset
		if changed := v.run(); changed {
			f.survey.distrust()
			return read, true, nil
		}
		read += t.pos.At.Offset - before
		if f.batch.full() {
			err = f.batch.commit(ctx, f.feed)
		}
	}
	return read, false, err
}

func (t *track) readable() bool {
	return t.file != nil && !t.pos.Ignored && t.file.err == nil && t.file.refusal == nil
}

// hasGrown reports whether a file is no longer as it was listed.
func (e *entry) hasGrown() bool {
	info := statOf(e.path)
	return info == nil || info.Size() != e.storedSize()
}

// troubles returns what stands in the way, by path.
func (f *follower) troubles() map[string]error {
	files, found := f.survey.files, map[string]error{}
	for folder, err := range files.failed {
		found[folder] = fmt.Errorf("the folder cannot be read: %w", err)
	}
	matched := false
	for _, e := range files.entries {
		matched = matched || e.matched
	}
	if !matched && len(found) == 0 {
		found[f.survey.lister.pattern] = errors.New("no file matches yet")
	}
	for _, t := range f.survey.tracks {
		switch e := t.file; {
		case e == nil, t.pos.Ignored:
		case e.err != nil:
			found[e.path] = e.err
		case e.refusal != nil:
			found[e.path] = e.refusal
		case e.waiting != "" && time.Since(e.since) >= longWait:
			found[e.path] = errors.New(e.waiting)
		}
	}
	return found
}

// tell passes on how the troubles differ from those before.
func (f *follower) tell(troubles map[string]error) {
	told := make(map[string]string, len(troubles))
	for part, err := range troubles {
		told[part] = err.Error()
		if f.stalls[part] != told[part] {
			f.feed.Stall(part, err)
		}
	}
	for part := range f.stalls {
		if troubles[part] == nil {
			f.feed.Stall(part, nil)
		}
	}
	f.stalls = told
}
