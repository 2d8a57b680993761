package kafka

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/outbox"
)

const defaultPoll = 5 * time.Second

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
	case !isTopicName(opts.Topic):
		return nil, bridge.Malformed("topic", "%q is not the name of one topic: that has up to 249 letters, digits, dots, - and _", opts.Topic)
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
		kgo.MaxDecompressBatchBytes(maxUnpacked),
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

// message takes a null key or value for an empty one.
func (s *Source) message(r *kgo.Record) outbox.Message {
	in := bridge.Incoming{Key: string(r.Key), Data: r.Value}
	// A record without a time has -1.
	if r.Timestamp.UnixMilli() > 0 {
		in.Time = r.Timestamp
	}
	if len(r.Headers) > 0 {
		in.Headers = make([]bridge.Header, len(r.Headers))
		for i, h := range r.Headers {
			in.Headers[i] = bridge.Header{Name: h.Key, Value: string(h.Value)}
		}
	}
	m := in.Message(s.opts.MaxMessage)
	m.Subject = s.subject.Fill(in.Key, s.opts.Topic)
	return m
}

// The pause after a failure doubles from the shortest to the longest.
func (s *Source) shortestPause() time.Duration { return s.opts.Poll / 50 }
func (s *Source) longestPause() time.Duration  { return 2 * s.opts.Poll }

// lookInterval is how soon a new partition is noticed.
func (s *Source) lookInterval() time.Duration { return 3 * s.opts.Poll }

// reportInterval is the least time between two reports to the group.
func (s *Source) reportInterval() time.Duration { return s.opts.Poll / 5 }
