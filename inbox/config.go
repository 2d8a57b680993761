package inbox

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"

	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

// Config holds the settings of a whole inbox. Only Name is needed.
type Config struct {
	// Name is the node's. No two nodes that read one broker may share it.
	Name string
	// Logger defaults to [slog.Default].
	Logger *slog.Logger
	// Quota limits the bytes of stored messages and of what routes remember.
	// The default is 1 GB.
	Quota int64

	// Prefixes makes each route read its Subject under every one of these.
	// Handlers see subjects without the prefix.
	Prefixes []string
	// SenderInSubject takes the sender from the first part of the subject
	// after the prefix, and not from a header, which anyone can write. That
	// part stays in the subject.
	SenderInSubject bool
	// Floor is a place in a stream at or before which no route reads. It
	// needs Stream, Created and Seq, and holds only for the stream that was
	// created then. With Time, which is when the message at Seq was stored,
	// it also lets through what a rolled-back stream stores there later.
	Floor transport.Position
}

// checked returns c with its defaults filled in.
func (c Config) checked() (Config, error) {
	if err := subject.CheckName(c.Name); err != nil {
		return c, fmt.Errorf("%w: the node's name %w", store.ErrInvalid, err)
	}
	if c.Quota < 0 {
		return c, fmt.Errorf("%w: the inbox's quota is %d, and must not be negative", store.ErrInvalid, c.Quota)
	}
	for i, p := range c.Prefixes {
		if err := subject.Check(p); err != nil {
			return c, fmt.Errorf("%w: the inbox's prefix %w", store.ErrInvalid, err)
		}
		if slices.Contains(c.Prefixes[:i], p) {
			return c, fmt.Errorf("%w: the inbox's prefix %q is given twice", store.ErrInvalid, p)
		}
	}
	if err := checkFloor(c.Floor); err != nil {
		return c, err
	}
	if c.Prefixes = slices.Clone(c.Prefixes); len(c.Prefixes) == 0 {
		c.Prefixes = []string{""}
	}
	c.Logger = cmp.Or(c.Logger, slog.Default())
	c.Quota = cmp.Or(c.Quota, 1_000_000_000)
	return c, nil
}
