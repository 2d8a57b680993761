package jetstream

// This file and those named leaf_* deal with streams that lie behind a leaf
// node. Each end of a leaf node's connection closes it when a message is over
// that end's max_payload. No client is told, and none can ask for the far limit.
// So on such a path the link fetches no payload that it has no need of or that
// is over the near limit, and sends a message of an untried size by itself.

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	// usualPayload is taken to pass any leaf node until there is reason to doubt it.
	usualPayload = 64 << 10
	// leastPayload is never doubted.
	leastPayload = 8 << 10
	// waryTime is how long unanswered sends count as such a reason.
	waryTime = 10 * time.Minute
)

var errLeafCut = errors.New("the leaf node's connection broke")

// leafPath is what a session has learnt of the way through a leaf node.
type leafPath struct {
	cluster string // that of the session's own server

	mu       sync.Mutex
	passed   int               // the largest payload that was acknowledged
	refused  int               // the smallest that was found too large, or zero
	silences [2]time.Time      // the latest sends that went unanswered
	light    map[string]uint64 // by stream: a sequence whose message is known to be small
	failed   map[streamSeq]int // how often a get went unanswered
}

type streamSeq struct {
	stream string
	seq    uint64
}

// findLeaf returns nil if the JetStream of the domain runs on nc's own server.
func findLeaf(nc *nats.Conn, domain string) *leafPath {
	if runs, _ := nc.ConnectedServerJetStream(); runs && (domain == "" || domain == nc.ConnectedDomain()) {
		return nil
	}
	return &leafPath{cluster: nc.ConnectedClusterName(), light: map[string]uint64{}, failed: map[streamSeq]int{}}
}

// behindLeaf reports whether the way to the stream leads through a leaf node.
func (s *session) behindLeaf(stream *streamInfo) bool {
	return s.leaf != nil && (s.leaf.cluster == "" || s.leaf.cluster != stream.Cluster.Name)
}

// trusted returns the largest payload that may go among other messages.
func (p *leafPath) trusted() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	// One silence is any outage. Two may be a limit under the usual one.
	if time.Since(p.silences[0]) < waryTime || p.refused > 0 && p.refused <= usualPayload {
		return max(p.passed, leastPayload)
	}
	return max(p.passed, usualPayload)
}

func (p *leafPath) notePassed(payload int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.passed = max(p.passed, payload); p.refused <= payload {
		p.refused = 0
	}
}

func (p *leafPath) noteRefused(payload int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.refused == 0 || payload < p.refused {
		p.refused = payload
	}
}

func (p *leafPath) hasRefused(payload int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.refused > 0 && payload >= p.refused
}

// noteSilence forgets what has passed, since the far limit may have been lowered.
func (p *leafPath) noteSilence() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.passed, p.silences = 0, [2]time.Time{p.silences[1], time.Now()}
}

func (p *leafPath) setLight(stream string, seq uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.light[stream] = seq
}

func (p *leafPath) isLight(stream string, seq uint64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.light[stream] == seq
}

func (p *leafPath) noteFailedGet(at streamSeq) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.failed[at]++
}

func (p *leafPath) failedGets(at streamSeq) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.failed[at]
}

// awaitAcross waits for the answer to something of size bytes that has to cross
// the leaf node's connection. Pings stop at the near server, so it watches that
// connection with requests to the stream, which queue behind the transfer. It
// returns errLeafCut if one of them finds no way or is lost. The first goes
// after pause.
func (s *session) awaitAcross(ctx context.Context, box *mailbox, stream string, size int, pause time.Duration) (letter, error) {
	checks, err := s.openMailbox(ctx)
	if err != nil {
		return letter{}, err
	}
	defer checks.close()
	first := checks.nextAddress()
	reply, firstAnswered := first, false
	next := time.After(pause)
	deadline := time.After(s.opts.StallTimeout * time.Duration(1+size/stallBytes))
	for {
		select {
		case l := <-box.letters:
			return l, l.deaf
		case <-next:
			check := &nats.Msg{Subject: s.apiSubject("STREAM.INFO." + stream), Reply: reply}
			if err := s.write(ctx, func() error { return checks.post(check) }); err != nil {
				return letter{}, err
			}
			reply, pause = checks.nextAddress(), min(2*pause+25*time.Millisecond, s.quiet())
			next = time.After(pause)
		case l := <-checks.letters:
			if !isAnswered(l) {
				if len(box.letters) > 0 {
					continue
				}
				return letter{}, cmp.Or(l.deaf, errLeafCut)
			}
			if next != nil {
				// The transfer is over, so its own answer is due.
				next, deadline = nil, time.After(2*s.quiet())
			}
			firstAnswered = firstAnswered || l.Subject == first
		case <-deadline:
			if next == nil && !firstAnswered {
				return letter{}, errLeafCut
			}
			return letter{}, errNoAnswer
		case <-s.ctx.Done():
			return letter{}, s.ended(ctx)
		case <-ctx.Done():
			return letter{}, ctx.Err()
		}
	}
}

// isAnswered reports whether l is JetStream's answer to a request, and no error.
func isAnswered(l letter) bool {
	var outcome struct{ Error *apiError }
	return l.Msg != nil && json.Unmarshal(l.Data, &outcome) == nil && outcome.Error == nil
}
