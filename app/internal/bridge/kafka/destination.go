package kafka

import (
	"cmp"
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/inbox"
)

const (
	defaultTopic = "edgepost"
	// maxTransaction is the most messages in a transaction, and a route's largest batch.
	maxTransaction = 1000
	// usualMaxBytes is a little under a broker's default for max.message.bytes.
	usualMaxBytes = 1_000_000
)

// DestinationOptions are the settings of a route that delivers to Kafka.
type DestinationOptions struct {
	Endpoint bridge.Endpoint
	// Topic may hold {subject}, {sender} and {key}.
	Topic string
	// Scope names whose record of progress this is. It must be the same after a restart.
	Scope string
	Order bridge.Order
	// Timeout is the route's, or zero for its default.
	Timeout time.Duration
}

// Destination writes messages and the record of progress in the same transactions.
type Destination struct {
	address address
	topic   topicPattern
	order   bridge.Order
	// id is the transactional ID, and the scope of the record.
	id      string
	timeout time.Duration

	finder topicFinder
	// writer is nil after any failure. If it is set, progress has all that has committed.
	writer   *writer
	progress *progress
	// maxMessages limits a transaction, and maxBytes what goes to the brokers at once.
	// Refusals lower them.
	maxMessages, maxBytes int
}

// NewDestination checks the options, and connects to nothing yet.
func NewDestination(o DestinationOptions) (*Destination, error) {
	address, err := parseAddress("to", o.Endpoint)
	if err != nil {
		return nil, err
	}
	text := cmp.Or(o.Topic, defaultTopic)
	topic, err := parseTopicPattern(text)
	if err != nil {
		return nil, err
	}
	// With the topic in it, installations that share only a cluster do not fence each other.
	id := "edgepost/" + o.Scope + "/" + text
	return &Destination{
		address: address, topic: topic, order: o.Order, id: id, timeout: o.Timeout,
		finder:   topicFinder{found: map[string]bool{}, missed: map[string]bool{}},
		progress: newProgress(id), maxMessages: maxTransaction, maxBytes: usualMaxBytes,
	}, nil
}

// Connect implements [bridge.Destination]. It fences every earlier writer before it reads
// the record, so that a transaction in doubt has ended, one way or the other.
func (d *Destination) Connect(ctx context.Context) error {
	if d.writer != nil {
		return nil
	}
	w, err := newWriter(d.address, d.id, d.timeout)
	if err != nil {
		return err
	}
	if err := d.prepare(ctx, w); err != nil {
		w.close()
		return err
	}
	d.writer = w
	return nil
}

func (d *Destination) prepare(ctx context.Context, w *writer) error {
	clear(d.finder.found) // The last writer may have failed for a topic that was deleted.
	if d.topic.fixed() {
		missing, err := d.finder.find(ctx, w.client, d.topic.template)
		if err := cmp.Or(err, missing[d.topic.template[0]]); err != nil {
			return err
		}
	}
	home, err := ensureProgressTopic(ctx, w.client)
	if err != nil {
		return err
	}
	if err := w.fence(ctx); err != nil {
		return err
	}
	return d.progress.catchUp(ctx, w.client, home)
}

// Deliver implements [bridge.Destination].
func (d *Destination) Deliver(ctx context.Context, batch []inbox.Message) error {
	run := newDelivery(d, batch)
	outage := run.run(ctx)
	if outage != nil {
		d.disconnect()
		d.maxBytes = usualMaxBytes // The topic's limit may be another by the time it is back.
	}
	return run.report(outage)
}

// commit writes messages and their rows of the record in one transaction.
func (d *Destination) commit(ctx context.Context, messages, rows []kgo.Record) error {
	if len(messages) == 0 {
		return nil
	}
	err := d.writer.transact(ctx, d.maxBytes, messages, rows)
	if err == nil {
		d.progress.committed(rows)
	}
	if err != nil || !d.writer.keptItsTurn(ctx) {
		d.disconnect()
	}
	return err
}

func (d *Destination) disconnect() {
	if d.writer != nil {
		d.writer.close()
		d.writer = nil
	}
}

// Close implements [bridge.Destination].
func (d *Destination) Close() error {
	d.disconnect()
	return nil
}
