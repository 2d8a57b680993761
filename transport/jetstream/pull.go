package jetstream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/transport"
)

const (
	maxPullMessages = 2048
	maxPullBytes    = 2 << 20
	// linger is how long a batch waits for a message that is known to follow.
	linger = 250 * time.Millisecond
	// maxGather is how long the first message of a batch waits for the rest.
	maxGather = time.Second
)

// pull is the one request for messages that a reader has open.
type pull struct {
	pullRequest
	reply    string
	left     int // messages; zero when no request is open
	bytes    int // that have come
	began    time.Time
	ended    time.Time
	backlog  bool // messages were waiting, so it shows the link's speed
	oversize bool // the next message is larger than the window
	large    bool // the request is for that message
	idle     int  // requests in a row that ran out
}

// ask sends a pull request, and returns the subject on which its statuses come.
func (r *reading) ask(ctx context.Context, box *mailbox, consumer string, request pullRequest) (string, error) {
	data, err := json.Marshal(request)
	if err != nil {
		return "", err
	}
	m := &nats.Msg{Subject: r.s.apiSubject("CONSUMER.MSG.NEXT." + r.stream.Config.Name + "." + consumer), Reply: box.nextAddress(), Data: data}
	return m.Reply, r.s.write(ctx, func() error { return box.post(m) })
}

// keepPulling opens a request unless one is open.
func (r *reading) keepPulling(ctx context.Context) (err error) {
	p := &r.pull
	if p.left > 0 {
		return nil
	}
	p.pullRequest = pullRequest{Batch: r.maxBatch, MaxBytes: min(r.downward.size(), maxPullBytes), Expires: r.s.pullExpiry(p.idle)}
	if largest := r.largestPull(); p.oversize {
		p.Batch, p.MaxBytes = 1, largest
	} else if largest > 0 {
		p.MaxBytes = min(p.MaxBytes, largest)
	}
	p.large = p.oversize
	r.away = r.away || time.Since(p.ended) > time.Second
	if r.wantsHeartbeat() {
		p.Heartbeat = p.Expires / 2 // the longest that the server allows
	}
	p.left, p.bytes, p.began, p.backlog, p.oversize = p.Batch, 0, time.Now(), r.last.pending > 0, false
	p.reply, err = r.ask(ctx, r.box, r.consumer.Name, p.pullRequest)
	return err
}

// pullExpiry is how long a request stays open, and so how late a consumer is
// missed that vanished without a word. It grows while nothing comes, up to
// where all readers together renew one request in two minutes, by default.
func (s *session) pullExpiry(idle int) time.Duration {
	longest := s.opts.StallTimeout * 8 / 3 * time.Duration(s.readers.Load())
	return min(s.opts.StallTimeout<<min(idle, 10), longest)
}

// gather waits for a message, and adds those that follow at once. It returns
// none if a heartbeat brings news first.
func (r *reading) gather(ctx context.Context) (messages []transport.Delivery, err error) {
	for tries, reached := 1, r.reached(); len(messages) == 0; {
		if r.reached() > reached {
			return nil, nil
		}
		if err := r.keepPulling(ctx); err != nil {
			return nil, err
		}
		var size int
		if r.pull.large {
			size = r.pull.MaxBytes
		}
		l, err := r.await(ctx, r.box, max(r.pull.Expires-time.Since(r.pull.began), 0), size)
		if errors.Is(err, errNoAnswer) {
			err = errConsumerGone
		}
		if err == nil && r.last.number == 0 && tooSoon(ctx, l, tries) {
			r.pull.left = 0
			tries++
			continue
		}
		if err == nil {
			messages, err = r.take(l, messages)
		}
		if err != nil {
			return nil, err
		}
	}
	timer := time.NewTimer(linger)
	defer timer.Stop()
	for began := time.Now(); r.pull.left > 0 && time.Since(began) < maxGather; {
		if r.last.pending == 0 && len(r.box.letters) == 0 {
			break
		}
		timer.Reset(linger)
		select {
		case l := <-r.box.letters:
			if messages, err = r.take(l, messages); err != nil {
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

// await returns what comes next for a request. The size is that of a message
// which is due and may take long to come through a leaf node, or zero.
func (r *reading) await(ctx context.Context, box *mailbox, expected time.Duration, size int) (letter, error) {
	if size > 0 {
		return r.s.awaitAcross(ctx, box, r.stream.Config.Name, size, r.s.quiet())
	}
	return box.await(ctx, expected)
}

// tooSoon reports, after a pause, whether to ask a new consumer again. In a
// cluster, word of it can reach our server later than the reply that it exists.
func tooSoon(ctx context.Context, l letter, tries int) bool {
	return l.denied == "" && l.status() == statusNoResponders && tries <= 6 &&
		backoff.Sleep(ctx, backoff.Delay(tries, 20*time.Millisecond, time.Second))
}

// take acts on what came for the open request, and appends it if it is a message.
func (r *reading) take(l letter, messages []transport.Delivery) ([]transport.Delivery, error) {
	if l.denied != "" {
		return nil, deniedError{l.denied}
	}
	if l.deaf != nil {
		return nil, l.deaf
	}
	if l.status() != "" {
		return messages, r.takeStatus(l)
	}
	d, err := parseDelivery(l.Msg)
	if err != nil {
		return nil, err
	}
	if d.number != r.last.number+1 || d.Seq <= r.last.Seq {
		return nil, fmt.Errorf("delivery %d of consumer %s was lost on its way", r.last.number+1, r.consumer.Name)
	}
	r.noteJump(d.Seq, d.pending+1)
	r.last, r.position.Scanned = d, 0
	if r.consumer.Durable != "" {
		r.acks = append(r.acks, l.Reply)
	}
	p := &r.pull
	p.left, p.bytes, p.idle = p.left-1, p.bytes+l.Size(), 0
	if p.left <= 0 || p.bytes == p.MaxBytes {
		r.endPull(l.at)
	}
	p.backlog = p.backlog && d.pending > 0
	return append(messages, d.Delivery), nil
}

func (r *reading) takeStatus(l letter) error {
	p := &r.pull
	description := l.Header.Get("Description")
	spent := strings.Contains(description, "Exceeds MaxBytes")
	switch {
	case l.status() == statusHeartbeat:
		r.takeHeartbeat(l)
		return nil
	case l.status() != statusExpired && !spent && description != "Batch Completed":
		return pullFailure(l)
	case l.Subject != p.reply || p.left == 0:
		return nil // about a request that was known to be over
	case l.status() == statusExpired:
		p.idle++
		p.backlog = false
	case spent && p.large:
		return errOversize
	case spent:
		p.oversize = p.bytes == 0
		r.last.pending = max(r.last.pending, 1)
	}
	r.endPull(l.at)
	return nil
}

func (r *reading) endPull(at time.Time) {
	p := &r.pull
	if p.backlog && p.bytes > 0 {
		r.downward.carried(p.bytes, at.Sub(p.began))
	}
	p.left, p.ended = 0, at
}

var errConsumerGone = errors.New("the consumer is gone: it expired, or its stream was deleted or its server restarted")

func pullFailure(l letter) error {
	description := l.Header.Get("Description")
	if l.status() == statusNoResponders || description == "Consumer Deleted" {
		return errConsumerGone
	}
	return fmt.Errorf("the server ended the read: %s %s", l.status(), description)
}
