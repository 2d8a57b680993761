package inbox

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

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
	// Floor is a position in a stream at or before which no route reads. It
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
	c.Prefixes = slices.Clone(c.Prefixes)
	if len(c.Prefixes) == 0 {
		c.Prefixes = []string{""}
	}
	c.Logger = cmp.Or(c.Logger, slog.Default())
	c.Quota = cmp.Or(c.Quota, 1_000_000_000)
	return c, nil
}

func checkFloor(floor transport.Position) error {
	if floor.Seq > 0 && (floor.Stream == "" || floor.Created.IsZero()) {
		return fmt.Errorf("%w: the floor at sequence %d needs its stream's name and creation time", store.ErrInvalid, floor.Seq)
	}
	return nil
}

// Route says which messages a handler gets, and how repeats and failures are
// treated. Only Name and Subject are needed.
type Route struct {
	// Name ties the route to its position and its memory in the store. Under
	// a new name it starts afresh.
	Name string
	// Subject is a filter, which may hold the wildcards * and >.
	Subject string
	// Local takes this node's own messages, in the transaction that enqueues
	// them, and none from the link.
	Local bool
	// Direct makes it a local route that takes only what [Inbox.Put] gives it,
	// whatever the subject. Its guard is that a key's latest message wins.
	Direct bool
	// StartNew makes a new route pass over what the stream holds when the
	// route first reaches it.
	StartNew bool

	// EventID reads a message's event ID; see [Header] and [JSONField]. If it
	// is nil or returns "", the headers decide. An error makes the message a
	// dead letter.
	EventID func(Message) (string, error)
	// KeyVersion reads a message's key and version, in place of the headers;
	// see [JSONKeyVersion]. From a function of your own, version 0 means none.
	// An error makes the message a dead letter.
	KeyVersion func(Message) (key string, version uint64, err error)
	// Versions turns on the guard by key and version.
	Versions Versions
	// Global makes equal event IDs and keys the same whoever sent them. By
	// default each sender has its own.
	Global bool
	// Ordered makes every message wait for those before it, as if all had
	// one key. It cannot be combined with [Strict].
	Ordered bool

	// MaxAttempts is the number of failures that make a dead letter. The
	// default is 20.
	MaxAttempts int
	// Backoff is the wait after the first failure. It doubles up to
	// MaxBackoff, less jitter. The defaults are 1 second and 10 minutes.
	Backoff, MaxBackoff time.Duration
	// Timeout ends a handler's context, and is the default length of a
	// claimed lease. The default is 30 seconds.
	Timeout time.Duration
	// Concurrency is how many messages may be out at once: 1 by default for
	// [Inbox.HandleOutside], and 1,000 for [Inbox.HandOver].
	Concurrency int
	// DeadLetterSubject is where the node publishes the route's dead letters.
	// They are kept in the inbox either way.
	DeadLetterSubject string

	// MaxBacklog stops fetching while so many messages are yet to be tried or
	// retried. Those that wait behind another do not count. The default is
	// 10,000.
	MaxBacklog int
	// Retention is how long, in running time, event IDs are remembered. The
	// default is 30 days. The IDs that edgepost makes do not age.
	Retention time.Duration
	// KeyRetention is the same for business keys, and for last versions under
	// [NewestWins]. By default they are kept for good.
	KeyRetention time.Duration
}

// Versions is a way to guard by key and version. It leaves alone a message
// that lacks either.
type Versions int

const (
	// IgnoreVersions applies every version.
	IgnoreVersions Versions = iota
	// NewestWins skips a version that is not above the last one applied.
	NewestWins
	// Strict does too, and makes a version wait until all before it, from 1
	// on, were applied. A version 0 is applied if it comes first.
	Strict
)

// checked returns r with its defaults filled in.
func (r Route) checked(m mode) (Route, error) {
	if err := subject.CheckName(r.Name); err != nil {
		return r, fmt.Errorf("%w: the route's name %w", store.ErrInvalid, err)
	}
	if err := r.check(); err != nil {
		return r, fmt.Errorf("%w: route %s: %w", store.ErrInvalid, r.Name, err)
	}
	r.Local = r.Local || r.Direct
	r.MaxAttempts = cmp.Or(r.MaxAttempts, 20)
	r.Backoff = cmp.Or(r.Backoff, time.Second)
	r.MaxBackoff = cmp.Or(r.MaxBackoff, max(r.Backoff, 10*time.Minute))
	r.Timeout = cmp.Or(r.Timeout, 30*time.Second)
	r.MaxBacklog = cmp.Or(r.MaxBacklog, 10_000)
	r.Retention = cmp.Or(r.Retention, 30*24*time.Hour)
	if m == handedOver {
		r.Concurrency = cmp.Or(r.Concurrency, 1000)
	}
	r.Concurrency = cmp.Or(r.Concurrency, 1)
	return r, nil
}

func (r Route) check() error {
	if err := subject.CheckFilter(r.Subject); err != nil {
		return fmt.Errorf("its Subject %w", err)
	}
	if r.DeadLetterSubject != "" {
		if err := subject.Check(r.DeadLetterSubject); err != nil {
			return fmt.Errorf("its DeadLetterSubject %w", err)
		}
	}
	switch {
	case r.Versions < IgnoreVersions || r.Versions > Strict:
		return fmt.Errorf("its Versions is %d: use IgnoreVersions, NewestWins or Strict", r.Versions)
	case r.Ordered && r.Versions == Strict:
		return errors.New("it is both Ordered and Strict, so an early version would hold back the one that it waits for: choose one")
	case r.Direct && (r.Ordered || r.Versions != IgnoreVersions || r.EventID != nil):
		return errors.New("it is Direct, so the latest message of each key wins: leave out Ordered, Versions and EventID")
	}
	return errors.Join(
		notNegative("MaxAttempts", r.MaxAttempts), notNegative("Backoff", r.Backoff),
		notNegative("MaxBackoff", r.MaxBackoff), notNegative("Timeout", r.Timeout),
		notNegative("Concurrency", r.Concurrency), notNegative("MaxBacklog", r.MaxBacklog),
		notNegative("Retention", r.Retention), notNegative("KeyRetention", r.KeyRetention),
	)
}

func notNegative[N int | time.Duration](field string, n N) error {
	if n < 0 {
		return fmt.Errorf("its %s is %v, and must not be negative", field, n)
	}
	return nil
}
