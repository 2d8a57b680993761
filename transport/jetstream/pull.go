package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream/internal/conn"
)

const (
	// maxPullMessages lets a reader keep up with a flood of small messages, on a
	// server that is slow to answer each request because of it.
	maxPullMessages = 8192
	// linger is how long a batch waits for a message that is known to follow.
	linger = 250 * time.Millisecond
	// maxGather is how long the first message of a batch waits for the rest.
	maxGather = time.Second
	// maxInherited limits what a reader takes over from earlier ones, since the
	// new connection may go a slower way.
	maxInherited = 64 << 10
	// maxReread is the size above which a message costs more to fetch again than
	// a consumer does that brings its headers alone.
	maxReread = 2 << 10
)

// puller gets a reader's messages from its consumer, with one request open at a time.
type puller struct {
	conn      *conn.Conn
	consumers *consumers
	cursor    *cursor
	readers   *atomic.Int32 // how many the session has
	window    flowControl
	lately    *flowControl // the link's, which outlasts a session

	consumer  consumerConfig
	owner     ownership
	roundTrip time.Duration // the shortest that was seen
	maxBatch  int           // of one request
	delivered uint64        // how many messages have come from the consumer
	box       *conn.Mailbox
	pull      pull
	acks      []string // the reply subjects of the batch in hand, if it is acknowledged
	failed    error    // ends the read, once the messages that came before it are handed over
}

// start creates the consumer to pull from.
func (p *puller) start(ctx context.Context, cfg consumerConfig) error {
	if err := p.consumers.vacate(ctx, cfg); err != nil {
		return err
	}
	box, err := p.consumers.api.Router.Open(ctx)
	if err != nil {
		return err
	}
	p.box, p.consumer, p.pull = box, cfg, pull{}
	began := time.Now()
	info, err := p.consumers.create(ctx, cfg)
	if err != nil {
		return err
	}
	p.calibrate(time.Since(began))
	p.owner = ownership{consumers: p.consumers, consumer: cfg, created: info.Created}
	p.delivered, p.cursor.pending = 0, info.Pending
	p.maxBatch = min(cmp.Or(info.Config.MaxBatch, maxPullMessages), maxPullMessages)
	p.cursor.clock.set(info.Created)
	return nil
}

// stop undoes start, as far as that got.
func (p *puller) stop() {
	if p.box != nil {
		p.owner.awaitAndDrop()
		p.box.Close()
		p.consumers.discard(p.consumer)
		p.box = nil
	}
}

// calibrate takes the time of a request whose answer of about a kilobyte is the
// first measure of the link. Counted as four in a row, it lets a fast link start
// with a full batch. A link that broke just now starts with what it carried then.
func (p *puller) calibrate(took time.Duration) {
	p.roundTrip = took
	p.window.timed(took)
	p.window.received(4<<10, 4*took)
	if proven := p.lately.size(); proven > firstWindow {
		p.window.received(min(proven, maxInherited), p.window.horizon())
	}
	p.pull.ended = time.Now()
}

// reread starts with the message that the reader had last, and keeps it back.
// That one consumer then both shows that the stream was not rolled back, and
// brings what follows. reread returns the message that came first, if any.
// known is false if none came though there is one, as when it is large.
func (p *puller) reread(ctx context.Context, seq uint64) (first transport.Delivery, known bool, err error) {
	if err := p.start(ctx, p.consumers.ephemeral(seq-1)); err != nil || p.cursor.pending == 0 {
		return first, true, err
	}
	p.cursor.pending--
	limit := p.window.size()
	if p.cursor.pending == 0 {
		limit = maxReread
	}
	if err := p.request(ctx, limit); err != nil {
		return first, false, err
	}
	reply, err := p.box.Await(ctx, 0)
	if errors.Is(err, conn.ErrNoAnswer) {
		return first, false, nil
	} else if err != nil || reply.Msg == nil || reply.Status() != "" {
		return first, false, err
	}
	d, err := p.count(reply)
	p.cursor.pending = d.pending
	return d.msg, true, err
}

// next returns the messages of the next batch.
func (p *puller) next(ctx context.Context, allowOmitted bool) ([]transport.Delivery, error) {
	messages, err := p.gather(ctx)
	if errors.Is(err, errOversize) {
		return p.passOversize(ctx, allowOmitted)
	}
	if err == nil && len(messages) > 0 {
		err = p.owner.check(ctx)
	}
	return messages, err
}

// passOversize returns the message that no request could take, and goes on
// behind it with a new consumer.
func (p *puller) passOversize(ctx context.Context, allowOmitted bool) ([]transport.Delivery, error) {
	if p.consumer.Durable != "" {
		// To acknowledge it unread could remove the only copy.
		return nil, fmt.Errorf("%w of %d bytes, and cannot come through the leaf node: raise that limit, or delete the message", errOversize, p.conn.MaxPayload())
	}
	p.stop()
	after := max(p.cursor.seq, p.cursor.position.Seq)
	d, err := p.consumers.fetchLarge(ctx, p.consumers.ephemeral(after))
	if err != nil {
		return nil, err
	}
	if cause := d.msg.Headers[transport.OmittedHeader]; cause != "" && !allowOmitted {
		return nil, errors.New(cause + ": raise that limit, or delete the message")
	}
	if err := p.start(ctx, p.consumers.ephemeral(max(after, d.msg.Seq))); err != nil || d.msg.Seq == 0 {
		return nil, err
	}
	p.cursor.advance(&d.msg, p.cursor.pending)
	p.cursor.away = true
	return []transport.Delivery{d.msg}, nil
}

// gather waits for a message, and adds those that follow at once. It returns
// none if a heartbeat moves the cursor first.
func (p *puller) gather(ctx context.Context) (messages []transport.Delivery, err error) {
	for tries, reached := 1, p.cursor.reached(); len(messages) == 0; {
		if p.cursor.reached() > reached {
			return nil, nil
		}
		if err := p.keepPulling(ctx); err != nil {
			return nil, err
		}
		var size int
		if p.pull.large {
			size = p.pull.request.MaxBytes
		}
		reply, err := p.consumers.await(ctx, p.box, max(p.pull.request.Expires-time.Since(p.pull.began), 0), size)
		if errors.Is(err, conn.ErrNoAnswer) {
			return nil, errConsumerGone
		} else if err != nil {
			return nil, err
		}
		if p.delivered == 0 && tooSoon(ctx, reply, tries) {
			p.pull.left = 0
			tries++
			continue
		}
		if messages, err = p.take(reply, messages); err != nil {
			return nil, err
		}
	}
	return p.gatherRest(ctx, messages)
}

// gatherRest keeps what has come if the read fails meanwhile, so that a link
// which keeps breaking carries no message twice.
func (p *puller) gatherRest(ctx context.Context, messages []transport.Delivery) ([]transport.Delivery, error) {
	timer := time.NewTimer(linger)
	defer timer.Stop()
	for began := time.Now(); p.pull.left > 0 && time.Since(began) < maxGather; {
		if p.cursor.pending == 0 && len(p.box.Replies) == 0 {
			break
		}
		timer.Reset(linger)
		select {
		case reply := <-p.box.Replies:
			if messages, p.failed = p.take(reply, messages); p.failed != nil {
				return messages, nil
			}
		case <-timer.C:
			return messages, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return messages, nil
}

// acknowledge lets the stream remove the batch that was accepted. It does so
// also if ctx has just ended, though without waiting.
func (p *puller) acknowledge(ctx context.Context) error {
	acks := p.acks
	p.acks = nil
	if len(acks) == 0 {
		return nil
	}
	done := make(chan error, 1)
	go func() {
		done <- p.conn.Do(p.conn.Ctx, func() error {
			for _, ack := range acks {
				if err := p.conn.NATS.PublishMsg(&nats.Msg{Subject: ack}); err != nil {
					return err
				}
			}
			return nil
		})
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
