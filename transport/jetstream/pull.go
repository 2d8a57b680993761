package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream/internal/conn"
)

const (
	maxPullMessages = 2048
	maxPullBytes    = 2 << 20
	// linger is how long a batch waits for a message that is known to follow.
	linger = 250 * time.Millisecond
	// maxGather is how long the first message of a batch waits for the rest.
	maxGather = time.Second
	// heartbeatEvery is how many idle requests share one heartbeat, which costs
	// about half as much as a request.
	heartbeatEvery = 4
	// deliveryOverhead is more than a request's limit counts beyond a message's
	// payload: the subject and the reply subject.
	deliveryOverhead = 2 << 10
)

// errOversize means that the next message may be too large for a leaf node.
var errOversize = errors.New("the next message is over the server's max_payload")

// puller gets a reader's messages from its consumer, with one request open at a time.
type puller struct {
	conn      *conn.Conn
	consumers *consumers
	cursor    *cursor
	readers   *atomic.Int32 // how many the session has
	window    flowControl

	consumer  consumerConfig
	created   time.Time // the consumer's
	maxBatch  int       // of one request
	delivered uint64    // how many messages have come from the consumer
	box       *conn.Mailbox
	pull      pull
	acks      []string // the reply subjects of the batch in hand, if it is acknowledged
}

// pull is the one request for messages that a reader has open.
type pull struct {
	request  pullRequest
	reply    string // the subject on which its statuses come
	left     int    // messages; zero when no request is open
	bytes    int    // that have come
	began    time.Time
	ended    time.Time
	backlog  bool // messages were waiting, so it shows the link's speed
	oversize bool // the next message is larger than the window
	large    bool // the request is for that message
	idle     int  // requests in a row that ran out
}

// start creates the consumer to pull from.
func (p *puller) start(ctx context.Context, cfg consumerConfig) error {
	box, err := p.consumers.api.Router.Open(ctx)
	if err != nil {
		return err
	}
	p.box, p.consumer, p.pull = box, cfg, pull{}
	info, err := p.consumers.replace(ctx, cfg)
	if err != nil {
		return err
	}
	p.created, p.delivered, p.cursor.pending = info.Created, 0, info.Pending
	p.maxBatch = min(cmp.Or(info.Config.MaxBatch, maxPullMessages), maxPullMessages)
	p.cursor.clock.set(info.Created)
	return nil
}

// stop undoes start, as far as that got.
func (p *puller) stop() {
	if p.box != nil {
		p.box.Close()
		p.consumers.discard(p.consumer)
	}
}

// calibrate takes the time of a request for the stream's info, whose answer of
// about a kilobyte is the first measure of the link. Counted as four in a row,
// it lets a fast link start with a full batch.
func (p *puller) calibrate(took time.Duration) {
	p.window.timed(took)
	p.window.carried(4<<10, 4*took)
	p.pull.ended = time.Now()
}

// next returns the messages of the next batch.
func (p *puller) next(ctx context.Context, allowOmitted bool) ([]transport.Delivery, error) {
	opening := p.delivered == 0
	messages, err := p.gather(ctx)
	if errors.Is(err, errOversize) {
		return p.passOversize(ctx, allowOmitted)
	}
	if err == nil && opening && len(messages) > 0 && p.consumers.granted != "" {
		err = p.consumers.checkOwner(ctx, p.consumer, p.created)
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
	return []transport.Delivery{d.msg}, nil
}

// keepPulling opens a request unless one is open.
func (p *puller) keepPulling(ctx context.Context) (err error) {
	open := &p.pull
	if open.left > 0 {
		return nil
	}
	expiry := pullExpiry(p.conn.Shared.StallTimeout, int(p.readers.Load()), open.idle)
	open.request = pullRequest{Batch: p.maxBatch, MaxBytes: min(p.window.size(), maxPullBytes), Expires: expiry}
	largest := p.largestPull()
	if open.oversize {
		open.request.Batch, open.request.MaxBytes = 1, largest
	} else if largest > 0 {
		open.request.MaxBytes = min(open.request.MaxBytes, largest)
	}
	open.large = open.oversize
	p.cursor.away = p.cursor.away || time.Since(open.ended) > time.Second
	if p.cursor.byLimits && (p.cursor.away || open.idle%heartbeatEvery == 0) {
		open.request.Heartbeat = expiry / 2 // the longest that the server allows
	}
	open.left, open.bytes, open.began, open.backlog, open.oversize = open.request.Batch, 0, time.Now(), p.cursor.pending > 0, false
	open.reply, err = p.consumers.ask(ctx, p.box, p.consumer.Name, open.request)
	return err
}

// largestPull returns the most bytes that a request may ask for without the
// risk of a message that breaks a leaf node's connection, or 0 for any number.
func (p *puller) largestPull() int {
	if !p.consumers.leaf.leadsTo(p.consumers.stream) {
		return 0
	}
	if p.consumer.Durable != "" {
		// A durable consumer cannot look at a message first, so all that fits must come this way.
		return p.conn.MaxPayload() + deliveryOverhead
	}
	return p.conn.MaxPayload()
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
	timer := time.NewTimer(linger)
	defer timer.Stop()
	for began := time.Now(); p.pull.left > 0 && time.Since(began) < maxGather; {
		if p.cursor.pending == 0 && len(p.box.Replies) == 0 {
			break
		}
		timer.Reset(linger)
		select {
		case reply := <-p.box.Replies:
			if messages, err = p.take(reply, messages); err != nil {
				return nil, err
			}
		case <-timer.C:
			return messages, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return messages, nil
}

// take acts on what came for the open request, and appends it if it is a message.
func (p *puller) take(reply conn.Reply, messages []transport.Delivery) ([]transport.Delivery, error) {
	if reply.Msg == nil {
		return nil, cmp.Or(reply.Err, reply.Failure())
	}
	if reply.Status() != "" {
		return messages, p.takeStatus(reply)
	}
	d, err := parseDelivery(reply.Msg)
	if err != nil {
		return nil, err
	}
	if d.number != p.delivered+1 || d.msg.Seq <= p.cursor.seq {
		return nil, fmt.Errorf("delivery %d of consumer %s was lost on its way", p.delivered+1, p.consumer.Name)
	}
	p.delivered++
	p.cursor.advance(&d.msg, d.pending)
	if p.consumer.Durable != "" {
		p.acks = append(p.acks, reply.Msg.Reply)
	}
	open := &p.pull
	open.left, open.bytes, open.idle = open.left-1, open.bytes+reply.Msg.Size(), 0
	if open.left <= 0 || open.bytes == open.request.MaxBytes {
		p.endPull(reply.At)
	}
	open.backlog = open.backlog && d.pending > 0
	return append(messages, d.msg), nil
}

func (p *puller) takeStatus(reply conn.Reply) error {
	open := &p.pull
	description := reply.Msg.Header.Get("Description")
	spent := strings.Contains(description, "Exceeds MaxBytes")
	switch {
	case reply.Status() == conn.StatusHeartbeat:
		p.takeHeartbeat(reply)
		return nil
	case reply.Status() != conn.StatusExpired && !spent && description != "Batch Completed":
		return pullFailure(reply)
	case reply.Msg.Subject != open.reply || open.left == 0:
		return nil // about a request that was known to be over
	case reply.Status() == conn.StatusExpired:
		open.idle++
		open.backlog = false
	case spent && open.large:
		return errOversize
	case spent:
		open.oversize = open.bytes == 0
		p.cursor.pending = max(p.cursor.pending, 1)
	}
	p.endPull(reply.At)
	return nil
}

func (p *puller) endPull(at time.Time) {
	open := &p.pull
	if open.backlog && open.bytes > 0 {
		p.window.carried(open.bytes, at.Sub(open.began))
	}
	open.left, open.ended = 0, at
}

// takeHeartbeat learns how far the consumer has searched the stream. A node
// needs no permission for that, unlike for the consumer's info.
func (p *puller) takeHeartbeat(reply conn.Reply) {
	seq, err := strconv.ParseUint(reply.Msg.Header.Get("Nats-Last-Stream"), 10, 64)
	if err != nil || reply.Msg.Header.Get("Nats-Last-Consumer") != strconv.FormatUint(p.delivered, 10) {
		return // The consumer has delivered something that did not get here.
	}
	p.cursor.skipTo(seq+1, 0)
	p.cursor.noteScanned(seq)
	p.cursor.pending = 0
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
