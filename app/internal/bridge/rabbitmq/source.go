package rabbitmq

import (
	"context"
	"sync/atomic"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/internal/record"
)

// SourceOptions are the settings of a [Source].
type SourceOptions struct {
	Endpoint bridge.Endpoint
	// Name shows in the broker's list of connections.
	Name  string
	Queue string
	// Subject may hold {routing-key} and {key}.
	Subject string
	// StartNew is refused.
	StartNew bool
	// MaxMessage is the outbox's size limit, which headers are fitted to.
	MaxMessage int
}

// Source reads a queue, and acknowledges each message once it is stored. It drops a
// message whose ID is among the latest, which commit with the messages.
//
// A quorum queue drops a message that has come back to it too often, and whatever a
// consumer holds comes back when its connection ends. So the source gives back little:
//
//   - It stores all that it was given before it connects again, however long that takes.
//   - It describes a message that has come back, in a position, before it tries to store
//     it. After a restart it connects only once the outbox would take that one.
//   - It starts with one message at a time, and stays so while those are worn.
type Source struct {
	address     address
	name, queue string
	subject     bridge.Subject
	maxMessage  int
	// hasRead says that an earlier connection may have left stored messages unacknowledged.
	hasRead atomic.Bool
}

// NewSource opens no connection.
func NewSource(o SourceOptions) (*Source, error) {
	a, err := parseAddress("from", o.Endpoint)
	switch {
	case err != nil:
		return nil, err
	case o.Queue == "":
		return nil, bridge.Malformed("from", "RabbitMQ needs queue, which names the queue to read")
	case len(o.Queue) > maxShortString:
		return nil, bridge.Malformed("queue", "it has %d bytes, and RabbitMQ takes %d", len(o.Queue), maxShortString)
	case o.StartNew:
		return nil, bridge.Malformed("start", "a queue's messages cannot be passed over without destroying them: "+
			"leave start out, and purge the queue first if you do not want them")
	}
	subject, err := bridge.ParseSubject(o.Subject, "routing-key")
	if err != nil {
		return nil, err
	}
	return &Source{address: a, name: o.Name, queue: o.Queue, subject: subject, maxMessage: o.MaxMessage}, nil
}

// Read implements [bridge.Source], over one connection.
func (s *Source) Read(ctx context.Context, feed bridge.Feed) error {
	r := &reader{source: s, feed: feed}
	stored, err := r.load(ctx)
	if err != nil {
		return err
	}
	r.formerPrefetch = int(min(record.Read(stored[prefetchPosition]).Uint(), maxPrefetch))
	if next, ok := stored[nextPosition]; ok {
		if err := r.awaitRoomFor(ctx, next); err != nil {
			return err
		}
	}
	r.consumer, err = s.consume(ctx)
	if err != nil {
		return err
	}
	defer r.consumer.close(ctx)
	r.reconnected = s.hasRead.Swap(true)
	for {
		deliveries, err := r.consumer.next(ctx)
		if err == nil {
			err = r.store(ctx, deliveries)
		}
		if err != nil {
			return err
		}
	}
}
