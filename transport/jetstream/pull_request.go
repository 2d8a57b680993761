package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream/internal/conn"
)

const (
	maxPullBytes = 2 << 20
	// heartbeatEvery is how many idle requests share one heartbeat, which costs
	// about half as much as a request.
	heartbeatEvery = 4
	// deliveryOverhead is more than a request's limit counts beyond a message's
	// payload: the subject and the reply subject.
	deliveryOverhead = 2 << 10
)

// errOversize means that the next message may be too large for a leaf node.
var errOversize = errors.New("the next message is over the server's max_payload")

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

// keepPulling opens a request unless one is open.
func (p *puller) keepPulling(ctx context.Context) error {
	if p.failed == nil && p.pull.left == 0 {
		p.failed = p.request(ctx, p.window.size())
	}
	return p.failed
}

// request asks for up to limit bytes, or for the one message that is larger.
func (p *puller) request(ctx context.Context, limit int) (err error) {
	open := &p.pull
	expiry := pullExpiry(p.conn.Shared.StallTimeout, int(p.readers.Load()), open.idle)
	open.request = pullRequest{Batch: p.maxBatch, MaxBytes: min(limit, maxPullBytes), Expires: expiry}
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
	p.owner.awaitAndDrop()
	if open.reply, err = p.consumers.ask(ctx, p.box, p.consumer.Name, open.request); err == nil && open.backlog {
		p.owner.askAhead(ctx)
	}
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

// take acts on what came for the open request, and appends it if it is a message.
func (p *puller) take(reply conn.Reply, messages []transport.Delivery) ([]transport.Delivery, error) {
	if reply.Msg == nil {
		return messages, cmp.Or(reply.Err, reply.Failure())
	}
	if reply.Status() != "" {
		return messages, p.takeStatus(reply)
	}
	d, err := p.count(reply)
	if err != nil {
		return messages, err
	}
	p.cursor.advance(&d.msg, d.pending)
	if p.consumer.Durable != "" {
		p.acks = append(p.acks, reply.Msg.Reply)
	}
	return append(messages, d.msg), nil
}

// count sets a message against the open request, and fails unless it is the next.
func (p *puller) count(reply conn.Reply) (delivery, error) {
	d, err := parseDelivery(reply.Msg)
	if err != nil {
		return d, err
	}
	if d.number != p.delivered+1 || d.msg.Seq <= p.cursor.seq {
		return d, fmt.Errorf("delivery %d of consumer %s was lost on its way", p.delivered+1, p.consumer.Name)
	}
	p.delivered++
	open := &p.pull
	if took := reply.At.Sub(open.began); took < p.roundTrip {
		// The first measure may have queued behind all that a new connection asks.
		p.roundTrip = took
		p.window.timed(took)
	}
	open.left, open.bytes, open.idle = open.left-1, open.bytes+reply.Msg.Size(), 0
	if open.left <= 0 || open.bytes == open.request.MaxBytes {
		p.endPull(reply.At)
	}
	open.backlog = open.backlog && d.pending > 0
	return d, nil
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
		p.window.received(open.bytes, at.Sub(open.began))
		p.lately.timed(p.roundTrip)
		p.lately.received(open.bytes, at.Sub(open.began))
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
