package embedded

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats-server/v2/server"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/internal/streamctl"
	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/transport/jetstream"
)

const catchAllName = streamctl.CatchAll

// catchAll keeps the stream EDGEPOST, and widens it as subjects come up.
type catchAll struct {
	link atomic.Pointer[jetstream.Options] // how to log in, which a reload changes

	mu       sync.Mutex
	maxBytes int64
	sized    bool // maxBytes was asked for, and is no default
	discard  natsjs.DiscardPolicy
}

func newCatchAll(link jetstream.Options, maxBytes int64, opts Options) *catchAll {
	c := &catchAll{maxBytes: maxBytes, sized: opts.StreamSize > 0, discard: natsjs.DiscardNew}
	c.link.Store(&link)
	if opts.DiscardOld {
		c.discard = natsjs.DiscardOld
	}
	return c
}

// provide makes the stream store what filter selects.
func (c *catchAll) provide(ctx context.Context, filter string) (string, error) {
	return catchAllName, c.change(ctx, func(js natsjs.JetStream, cfg *natsjs.StreamConfig, _ bool) (bool, error) {
		var taken []string
		streams := js.ListStreams(ctx)
		for info := range streams.Info() {
			if info.Config.Name != catchAllName {
				taken = append(taken, info.Config.Subjects...)
			}
		}
		if err := streams.Err(); err != nil {
			return false, err
		}
		claimed, err := claim(filter, taken)
		if claimed != "" && !subject.MatchAny(cfg.Subjects, claimed) {
			narrower := func(s string) bool { return subject.Match(claimed, s) }
			cfg.Subjects = append(slices.DeleteFunc(cfg.Subjects, narrower), claimed)
		}
		return err == nil, err
	})
}

// claim returns the widest subject that covers filter and overlaps none that is
// taken: for a.b.c that is a.>, or else a.b.>, or else a.b.c itself.
func claim(filter string, taken []string) (string, error) {
	tokens := strings.Split(filter, ".")
	switch first := tokens[0]; {
	case first == "*" || first == ">":
		// Such a filter reads whatever the stream comes to hold, and claims nothing.
		return "", nil
	case strings.HasPrefix(first, "$") || strings.HasPrefix(first, "_INBOX"):
		return "", fmt.Errorf("subjects that start with %s belong to NATS: choose another", first)
	}
	for n := 1; n < len(tokens) && tokens[n-1] != "*"; n++ {
		wide := strings.Join(tokens[:n], ".") + ".>"
		if !slices.ContainsFunc(taken, func(s string) bool { return server.SubjectsCollide(s, wide) }) {
			return wide, nil
		}
	}
	return filter, nil
}

// applyLimits brings the stream, if there is one, in line with the options. A
// default does not undo a size that the stream was given since.
func (c *catchAll) applyLimits(ctx context.Context) error {
	return c.change(ctx, func(_ natsjs.JetStream, cfg *natsjs.StreamConfig, exists bool) (bool, error) {
		differs := c.sized && cfg.MaxBytes != c.maxBytes || cfg.Discard != c.discard || cfg.Description == ""
		cfg.Discard, cfg.Description = c.discard, cmp.Or(cfg.Description, streamctl.Mark)
		if c.sized {
			cfg.MaxBytes = c.maxBytes
		}
		return exists && differs, nil
	})
}

// An editor alters the stream's config, and says whether to save it.
type editor func(js natsjs.JetStream, cfg *natsjs.StreamConfig, exists bool) (save bool, err error)

func (c *catchAll) change(ctx context.Context, edit editor) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return withJetStream(c.link.Load(), func(js natsjs.JetStream) error { return c.changeOn(ctx, js, edit) })
}

func (c *catchAll) changeOn(ctx context.Context, js natsjs.JetStream, edit editor) error {
	cfg := natsjs.StreamConfig{
		Name: catchAllName, Description: streamctl.Mark, Subjects: []string{catchAllName},
		MaxBytes: c.maxBytes, Discard: c.discard, AllowBatchPublish: true, AllowDirect: true,
	}
	var held int64
	stream, err := js.Stream(ctx, catchAllName)
	if err == nil {
		cfg, held = stream.CachedInfo().Config, int64(stream.CachedInfo().State.Bytes)
	} else if !errors.Is(err, natsjs.ErrStreamNotFound) {
		return err
	}
	if save, err := edit(js, &cfg, stream != nil); !save {
		return err
	}
	if cfg.Discard == natsjs.DiscardNew && cfg.MaxBytes > 0 && cfg.MaxBytes < held {
		// The server would delete messages to get under a lower limit.
		c.link.Load().Logger.Warn("a stream holds more than StreamSize, and keeps that much room until the next start", "stream", catchAllName, "bytes", held)
		cfg.MaxBytes = held
	}
	if _, err := js.CreateOrUpdateStream(ctx, cfg); err != nil {
		return fmt.Errorf("set up stream %s: %w", catchAllName, err)
	}
	return nil
}
