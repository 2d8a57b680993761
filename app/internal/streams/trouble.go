package streams

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/edgepost/edgepost/internal/streamctl"
)

const (
	// patience is how long a nearly full stream may free nothing before that is a trouble.
	patience = 2 * time.Second
	// orResize ends most advice.
	orResize = `"edgepost stream resize" and "edgepost stream purge" make room`
)

// trouble is what is wrong with a stream.
type trouble struct {
	stuckSince time.Time // zero unless it is nearly full
	full       string    // why it stays so
	size       string    // why it lacks the size that was asked for
}

func (t *trouble) text() string { return cmp.Or(t.full, t.size) }

// report works out the stream's trouble, and logs it as it begins and ends.
func (j *job) report(ctx context.Context, busy bool, freeErr, sizeErr error) {
	t, log := &j.state.trouble, j.keeper.opts.Logger.With("stream", j.info.Name)
	if sizeErr == nil {
		t.size = ""
	} else {
		if t.size == "" {
			log.Warn("a stream does not have the size that is set", "error", sizeErr)
		}
		t.size = "does not have the size that is set: " + sizeErr.Error()
	}
	switch {
	case !j.lacksRoom():
		if t.full != "" {
			log.Info("a stream has room again")
		}
		t.stuckSince, t.full = time.Time{}, ""
	case t.full == "" && (busy || t.stuckSince.IsZero()):
		t.stuckSince = time.Now()
	case time.Since(t.stuckSince) >= patience:
		cause := j.cause(ctx, freeErr)
		if t.full == "" {
			log.Warn("a stream is nearly full, and senders wait once it is full", "bytes", j.info.Bytes, "room", j.capacity(), "cause", cause)
		}
		format := "is %.0f%% full, and %s"
		if j.capacity() != j.info.Limit {
			format = "has %.0f%% of the room that its disk leaves it, and %s"
		}
		t.full = fmt.Sprintf(format, float64(j.info.Bytes)/float64(j.capacity())*100, cause)
	}
}

// cause says why the stream's oldest message stays, and what to do.
func (j *job) cause(ctx context.Context, err error) string {
	switch {
	case !j.info.Managed:
		return fmt.Sprintf("edgepost does not manage it: raise its limit or purge it with your own tools, or give it the description %q to have it freed", streamctl.Mark)
	case j.isForNodes():
		return "it is never freed, since its readers are on other machines: " + orResize
	}
	if err == nil && j.readers.stored == nil {
		err = j.findReaders(ctx)
	}
	var oldest streamctl.Message
	if err == nil {
		oldest, err = j.ctl.Next(ctx, j.info.Name, "", j.info.First)
	}
	if err != nil {
		return "it cannot be freed: " + err.Error()
	}
	switch taken, r := j.readers.judge(oldest); {
	case taken:
		return "it fills faster than it is freed"
	case !j.readers.anyTakes():
		return "nothing reads it: add a route or a durable consumer; " + orResize
	case r == nil && j.readers.spares(oldest.Subject):
		return "it holds messages for nodes, which are never freed: " + orResize
	case r == nil:
		return fmt.Sprintf("nothing reads its messages on %.200q: add a route or a durable consumer for them; %s", oldest.Subject, orResize)
	case r.kind == durable:
		return fmt.Sprintf("the durable consumer %s has yet to take its oldest messages: run that consumer, or delete it", r.name)
	case r.kind == ephemeral:
		return fmt.Sprintf("a reader in another process, with the consumer %s, has yet to take its oldest messages: let it catch up, or stop it", r.name)
	case r.kind == absentRoute:
		return fmt.Sprintf("it keeps messages for route %s, which is not in use: %s", r.name, j.releaseAdvice(r.name))
	case r.sender != "":
		return fmt.Sprintf("route %s holds back the messages of %s: see the route's status", r.name, r.sender)
	default:
		return fmt.Sprintf("route %s has yet to take its oldest messages: see the route's status", r.name)
	}
}
