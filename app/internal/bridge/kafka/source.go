package kafka

import (
	"cmp"
	"context"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/outbox"
)

const (
	defaultPoll = 5 * time.Second
	// A compressed batch may unpack to this many times the outbox's limit on a message.
	unpackFactor = 32
)

// SourceOptions say what a source reads. Endpoint, Topic and Subject are required.
type SourceOptions struct {
	Endpoint bridge.Endpoint
	Topic    string
	// Group, if set, is told of the stored offsets. Its own are never read.
	Group string
	// Subject may hold {key} and {topic}.
	Subject string
	// StartNew skips what the topic holds when the source first reaches the cluster.
	StartNew bool
	// Poll is how long a broker holds a fetch that finds nothing, and all other pauses
	// follow from it. Its default is 5 seconds.
	Poll time.Duration
	// MaxMessage is the outbox's limit, which a record's headers are fitted to. Zero is its default.
	MaxMessage int
}

// Source reads all partitions of one topic.
//
// It sends its own fetches, since franz-go's consumer hides what a source must know:
// why nothing comes, which topic of that name it came from, and how far the offsets
// have moved past aborted records. That consumer also unpacks a whole answer at once.
type Source struct {
	opts    SourceOptions
	address address
	subject bridge.Subject
}

// NewSource checks opts. It opens no file and no connection.
func NewSource(opts SourceOptions) (*Source, error) {
	at, err := parseAddress("from", opts.Endpoint)
	switch {
	case err != nil:
		return nil, err
	case opts.Topic == "":
		return nil, bridge.Malformed("from", "Kafka needs the key topic, which says what to read")
	case strings.ContainsAny(opts.Topic, ",*|^"):
		return nil, bridge.Malformed("topic", "%.300q is a list or a pattern, and a source reads one topic: give each a source of its own", opts.Topic)
	case !isTopicName(opts.Topic):
		return nil, bridge.Malformed("topic", "%.300q is not the name of a topic: that has up to 249 letters, digits, dots, - and _", opts.Topic)
	}
	subject, err := bridge.ParseSubject(opts.Subject, "topic")
	if err != nil {
		return nil, err
	}
	opts.Poll = cmp.Or(opts.Poll, defaultPoll)
	return &Source{opts: opts, address: at, subject: subject}, nil
}

// Read implements [bridge.Source]. It sits out whatever is wrong with the cluster, and
// names that as a stall. One batch is committed while the next is fetched.
func (s *Source) Read(ctx context.Context, feed bridge.Feed) error {
	stored, err := loadOffsets(ctx, feed, s.opts.Topic)
	if err != nil {
		return err
	}
	c, err := s.address.newClient(
		kgo.MaxDecompressBatchBytes(s.unpackLimit()),
		// The reader tries again by itself, and counts the failures.
		kgo.RequestRetries(len(s.address.brokers)),
		kgo.RetryBackoffFn(func(int) time.Duration { return s.shortestPause() }),
	)
	if err != nil {
		return err
	}
	defer c.kgo.Close()

	var tasks sync.WaitGroup
	defer tasks.Wait()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	batches := make(chan *intakeBatch)
	group := newGroupReport(s, c, feed)
	tasks.Go(func() { group.run(ctx) })
	tasks.Go(func() { stop(commitBatches(ctx, feed, batches, group)) })
	newReader(s, c, feed, stored, batches).run(ctx)
	return context.Cause(ctx)
}

func commitBatches(ctx context.Context, feed bridge.Feed, batches <-chan *intakeBatch, group *groupReport) error {
	for {
		select {
		case b := <-batches:
			if err := feed.Commit(ctx, bridge.Batch{Records: b.records, Positions: b.positions, Place: b.place}); err != nil {
				return err
			}
			group.offsetsMoved()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// message takes a null key for an empty one.
func (s *Source) message(r *kgo.Record) outbox.Message {
	in := bridge.Incoming{Key: string(r.Key), Data: r.Value}
	// A record without a time has -1.
	if r.Timestamp.UnixMilli() > 0 {
		in.Time = r.Timestamp
	}
	in.Headers = make([]bridge.Header, 0, len(r.Headers))
	if r.Value == nil {
		in.Headers = append(in.Headers, tombstone)
	}
	for _, h := range r.Headers {
		in.Headers = append(in.Headers, bridge.Header{Name: h.Key, Value: string(h.Value)})
	}
	m := in.Message(s.opts.MaxMessage)
	m.Subject = s.subject.Fill(in.Key, s.opts.Topic)
	return m
}

func (s *Source) firstCursor() cursor {
	if s.opts.StartNew {
		return newest
	}
	return oldest
}

// unpackLimit is from 32 MiB to 1 GiB. Producers make batches of up to 1 MB by default.
func (s *Source) unpackLimit() int { return unpackFactor * min(max(s.opts.MaxMessage, 1<<20), 32<<20) }

// The pause after a failure doubles from the shortest to the longest.
func (s *Source) shortestPause() time.Duration { return s.opts.Poll / 50 }
func (s *Source) longestPause() time.Duration  { return 2 * s.opts.Poll }

// lookInterval is how soon a new partition is noticed.
func (s *Source) lookInterval() time.Duration { return 3 * s.opts.Poll }

// longTransaction is when an open transaction counts as a stall. That is twice the
// time that producers give theirs by default.
func (s *Source) longTransaction() time.Duration { return 24 * s.opts.Poll }

// reportInterval is the least time between two reports to the group.
func (s *Source) reportInterval() time.Duration { return s.opts.Poll / 5 }
