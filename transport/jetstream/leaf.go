package jetstream

import (
	"cmp"
	"context"
	cryptorand "crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream/internal/conn"
	"github.com/edgepost/edgepost/transport/jetstream/internal/jsapi"
)

var errLeafCut = errors.New("the leaf node's connection broke")

// leafPath is the way to streams that lie behind a leaf node.
//
// Each end of a leaf node's connection closes it when a message is over that
// end's max_payload. No client is told, and none can ask for the far limit. So
// on such a path the link fetches no payload that it has no need of or that is
// over the near limit, and sends a message of an untried size by itself.
type leafPath struct {
	conn    *conn.Conn
	api     *jsapi.Client
	streams *jsapi.Streams

	exists  bool   // the domain's JetStream does not run on the session's own server
	server  string // the name of that server
	cluster string // which that server is in
	limit   farLimit
	small   lockedMap[string, uint64] // by stream: a sequence whose message is safe to get
}

// detect is called once, when the connection is up. It may block.
func (p *leafPath) detect() {
	nc, domain := p.conn.NATS, p.api.Domain
	runs, _ := nc.ConnectedServerJetStream()
	p.exists, p.cluster = !runs || domain != "" && domain != nc.ConnectedDomain(), nc.ConnectedClusterName()
	p.server = nc.ConnectedServerName()
}

// isAlone reports whether the session's own server runs JetStream by itself. In
// a cluster a stream can move.
func (p *leafPath) isAlone() bool { return !p.exists && p.cluster == "" }

// isAdjacent reports whether the session's own server alone stores the stream.
// A server before 2.10 does not say so.
func (p *leafPath) isAdjacent(stream *jsapi.StreamInfo) bool {
	return p.isAlone() && stream.Cluster.Name == "" && stream.Cluster.Leader == p.server && p.server != ""
}

// leadsTo reports whether the stream lies behind a leaf node.
func (p *leafPath) leadsTo(stream *jsapi.StreamInfo) bool {
	return p.exists && (p.cluster == "" || p.cluster != stream.Cluster.Name)
}

// isUntried reports whether m may be too large for the far end of a leaf node.
func (p *leafPath) isUntried(stream *jsapi.StreamInfo, m *outgoing) bool {
	return p.leadsTo(stream) && m.payload > p.limit.trusted()
}

// noteSend learns from a call of Send, given its result and its largest payload.
func (p *leafPath) noteSend(stream *jsapi.StreamInfo, seq uint64, largest int, err error) {
	if !p.leadsTo(stream) {
		return
	}
	if errors.Is(err, conn.ErrNoAnswer) || errors.Is(err, errLeafCut) {
		p.limit.noteSilence()
	}
	if err != nil || largest > p.conn.MaxPayload()/2 {
		seq = 0
	}
	p.small.set(stream.Config.Name, seq)
}

// await waits for the answer to something of size bytes that has to cross
// the leaf node's connection. Pings stop at the near server, so it watches that
// connection with requests to the stream, which queue behind the transfer. It
// returns errLeafCut if one of them finds no way or is lost. The first goes
// after pause.
func (p *leafPath) await(ctx context.Context, box *conn.Mailbox, stream string, size int, pause time.Duration) (conn.Reply, error) {
	checks, err := p.api.Router.Open(ctx)
	if err != nil {
		return conn.Reply{}, err
	}
	defer checks.Close()
	p.conn.Transfers.Begin()
	defer p.conn.Transfers.End()
	first := checks.NextAddress()
	address, firstAnswered := first, false
	next := time.After(pause)
	deadline := time.After(p.conn.Shared.StallTimeout * time.Duration(1+size/conn.StallBytes))
	for {
		select {
		case reply := <-box.Replies:
			return reply, reply.Err
		case <-next:
			check := &nats.Msg{Subject: p.api.Subject("STREAM.INFO." + stream), Reply: address}
			if err := checks.Post(ctx, check); err != nil {
				return conn.Reply{}, err
			}
			address, pause = checks.NextAddress(), min(2*pause+25*time.Millisecond, p.conn.ProbeDelay())
			next = time.After(pause)
		case reply := <-checks.Replies:
			if !isAnswered(reply) {
				if len(box.Replies) > 0 {
					continue
				}
				return conn.Reply{}, cmp.Or(reply.Err, errLeafCut)
			}
			if next != nil {
				// The transfer is over, so its own answer is due.
				next, deadline = nil, time.After(2*p.conn.ProbeDelay())
			}
			firstAnswered = firstAnswered || reply.Msg.Subject == first
		case <-deadline:
			if next == nil && !firstAnswered {
				return conn.Reply{}, errLeafCut
			}
			return conn.Reply{}, conn.ErrNoAnswer
		case <-p.conn.Ctx.Done():
			return conn.Reply{}, p.conn.Err(ctx)
		case <-ctx.Done():
			return conn.Reply{}, ctx.Err()
		}
	}
}

// isAnswered reports whether reply is JetStream's answer to a request, and no error.
func isAnswered(reply conn.Reply) bool {
	var outcome struct{ Error *jsapi.Error }
	return reply.Msg != nil && json.Unmarshal(reply.Msg.Data, &outcome) == nil && outcome.Error == nil
}

// publish waits for as long as m may need to cross the leaf node's connection.
func (p *leafPath) publish(ctx context.Context, stream string, m *outgoing, pause time.Duration) (jsapi.PubAck, error) {
	return p.api.Publish(ctx, new(encoder).encode(m.msg), func(box *conn.Mailbox) (conn.Reply, error) {
		return p.await(ctx, box, stream, m.payload, pause)
	})
}

// publishUntried stores m, or finds out whether its size is what breaks the
// leaf node's connection.
//
// An outage can break it at any moment too. So m goes again in several trials,
// each on a new connection and right after loads of as many bytes in small
// pieces. It is rejected only if every load gets through and m never does. The
// number of loads differs, so that a connection which lasts for a certain time
// or a certain number of bytes cannot end at m in each trial.
func (p *leafPath) publishUntried(ctx context.Context, info *jsapi.StreamInfo, m *outgoing) (jsapi.PubAck, error) {
	stream := info.Config.Name
	if err := p.checkStreamLimit(ctx, info, m); err != nil {
		return jsapi.PubAck{}, err
	}
	loads := []int{8, 0, 4} // before each further trial
	if p.limit.hasRefused(m.payload) {
		loads = []int{2} // only to see that the limit still holds
	}
	for trial := 0; ; trial++ {
		// The first check follows at once, so that no break can slip in before it.
		ack, err := p.publish(ctx, stream, m, 0)
		if err == nil {
			p.limit.notePassed(m.payload)
		}
		if !errors.Is(err, errLeafCut) {
			return ack, err
		}
		// Even a rejection waits for this, since the caller needs the stream to record it.
		err = p.awaitReconnect(ctx, stream)
		if err == nil && trial == len(loads) {
			p.limit.noteRefused(m.payload)
			return ack, fmt.Errorf("%w: the message has %d bytes, over the max_payload of the server behind the leaf node: it breaks that connection, while as many bytes in small pieces pass", transport.ErrRejected, m.payload)
		}
		for load := 0; err == nil && load < loads[trial]; load++ {
			err = p.sendLoad(ctx, stream, m.payload)
		}
		if err == nil {
			err = p.stagger(ctx, stream)
		}
		if err != nil {
			return ack, fmt.Errorf("%w under a message of %d bytes, by an outage or by the far server's max_payload: %w", errLeafCut, m.payload, err)
		}
	}
}

// stagger makes a random number of round trips, and fails if one does.
//
// Two links behind one leaf node start their trials at the same break, and its
// one connection keeps them in step. A message that fits would then follow the
// other's oversized one in every trial, and be rejected with it.
func (p *leafPath) stagger(ctx context.Context, stream string) error {
	const mostTrips = 16
	for range 1 + rand.N(mostTrips) {
		if _, err := p.streams.Fetch(ctx, stream); err != nil {
			return err
		}
	}
	return nil
}

// checkStreamLimit gives the stream's own verdict without the risk of asking for it.
func (p *leafPath) checkStreamLimit(ctx context.Context, stream *jsapi.StreamInfo, m *outgoing) error {
	if stream.TakesSize(m.payload) {
		return nil
	}
	now, err := p.streams.Fetch(ctx, stream.Config.Name)
	if err != nil || now.TakesSize(m.payload) {
		return err
	}
	return &jsapi.Error{Code: jsapi.CodeMessageTooLarge, Description: fmt.Sprint("the limit is ", now.Config.MaxMsgSize)}
}

// awaitReconnect returns once the stream answers again. A leaf node connects again
// after a second, by default.
func (p *leafPath) awaitReconnect(ctx context.Context, stream string) error {
	deadline := time.Now().Add(max(p.conn.Shared.StallTimeout/3, 10*time.Second))
	for tries := 1; ; tries++ {
		_, err := p.streams.Fetch(ctx, stream)
		if err == nil || p.conn.Err(ctx) != nil || time.Now().After(deadline) {
			return err
		}
		backoff.Sleep(ctx, backoff.Delay(tries, 50*time.Millisecond, 250*time.Millisecond))
	}
}

// sendLoad sends size bytes to the stream's server at once, as padding of
// requests that change nothing, and waits for all the answers.
func (p *leafPath) sendLoad(ctx context.Context, stream string, size int) error {
	const piece = leastPayload - 1<<10
	box, err := p.api.Router.Open(ctx)
	if err != nil {
		return err
	}
	defer box.Close()
	pieces := size/piece + 1
	err = p.conn.Do(ctx, func() error {
		// A leaf node may compress, so the padding is random.
		padding := make([]byte, base64.RawURLEncoding.DecodedLen(piece))
		for range pieces {
			cryptorand.Read(padding)
			header := nats.Header{"Edgepost-Padding": {base64.RawURLEncoding.EncodeToString(padding)}}
			if err := box.Publish(&nats.Msg{Subject: p.api.Subject("STREAM.INFO." + stream), Reply: box.NextAddress(), Header: header}); err != nil {
				return err
			}
		}
		return nil
	})
	for ; err == nil && pieces > 0; pieces-- {
		var reply conn.Reply
		if reply, err = box.Await(ctx, 0); err == nil && !isAnswered(reply) {
			err = cmp.Or(reply.Failure(), conn.ErrNoAnswer)
		}
	}
	return err
}

const (
	// usualPayload is taken to pass any leaf node until there is reason to doubt it.
	usualPayload = 64 << 10
	// leastPayload is never doubted.
	leastPayload = 8 << 10
	// doubtTime is how long unanswered sends count as such a reason.
	doubtTime = 10 * time.Minute
)

// farLimit narrows down the max_payload of the server behind a leaf node.
type farLimit struct {
	mu       sync.Mutex
	passed   int          // the largest payload that was acknowledged
	refused  int          // the smallest that was found too large, or zero
	silences [2]time.Time // the latest sends that went unanswered
}

// trusted returns the largest payload that may go among other messages.
func (f *farLimit) trusted() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	// One silence is any outage. Two may be a limit under the usual one.
	if time.Since(f.silences[0]) < doubtTime || f.refused > 0 && f.refused <= usualPayload {
		return max(f.passed, leastPayload)
	}
	return max(f.passed, usualPayload)
}

func (f *farLimit) notePassed(payload int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.passed = max(f.passed, payload)
	if f.refused <= payload {
		f.refused = 0
	}
}

func (f *farLimit) noteRefused(payload int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.refused == 0 || payload < f.refused {
		f.refused = payload
	}
}

func (f *farLimit) hasRefused(payload int) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.refused > 0 && payload >= f.refused
}

// noteSilence forgets what has passed, since the far limit may have been lowered.
func (f *farLimit) noteSilence() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.passed, f.silences = 0, [2]time.Time{f.silences[1], time.Now()}
}
