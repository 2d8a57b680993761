package jetstream

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/transport"
)

// isUntried reports whether m may be too large for the far end of a leaf node.
func (g *sending) isUntried(m *outgoing) bool {
	return g.s.behindLeaf(g.stream) && m.payload > g.s.leaf.trusted()
}

// publishUntried stores m, or finds out whether its size is what breaks the
// leaf node's connection.
//
// An outage can break it at any moment too. So m goes again in several rounds,
// each on a new connection and right after loads of as many bytes in small
// pieces. It is rejected only if every load gets through and m never does. The
// number of loads differs, so that a connection which lasts for a certain time
// or a certain number of bytes cannot end at m in each round.
func (g *sending) publishUntried(ctx context.Context, m *outgoing) (pubAck, error) {
	s, stream := g.s, g.stream.Config.Name
	if err := g.checkStreamLimit(ctx, m); err != nil {
		return pubAck{}, err
	}
	rounds := []int{8, 0, 4}
	if s.leaf.hasRefused(m.payload) {
		rounds = []int{2} // only to see that the limit still holds
	}
	for round := 0; ; round++ {
		// The first check follows at once, so that no break can slip in before it.
		ack, err := s.publishAcross(ctx, stream, m, 0)
		if err == nil {
			s.leaf.notePassed(m.payload)
		}
		if !errors.Is(err, errLeafCut) {
			return ack, err
		}
		// The caller needs the stream too, to record a rejection.
		err = s.awaitLeaf(ctx, stream)
		if err == nil && round == len(rounds) {
			s.leaf.noteRefused(m.payload)
			return ack, fmt.Errorf("%w: the message has %d bytes, over the max_payload of the server behind the leaf node: it breaks that connection, while as many bytes in small pieces pass", transport.ErrRejected, m.payload)
		}
		for load := 0; err == nil && load < rounds[round]; load++ {
			err = s.sendLoad(ctx, stream, m.payload)
		}
		if err == nil {
			err = s.stagger(ctx, stream)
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
// other's oversized one in every round, and be rejected with it.
func (s *session) stagger(ctx context.Context, stream string) error {
	const mostTrips = 16
	for range 1 + mathrand.N(mostTrips) {
		if _, err := s.info(ctx, stream); err != nil {
			return err
		}
	}
	return nil
}

// publishAcross waits for as long as m may need to cross the leaf node's connection.
func (s *session) publishAcross(ctx context.Context, stream string, m *outgoing, pause time.Duration) (pubAck, error) {
	return s.publishWith(ctx, new(encoder).encode(m.Message), func(box *mailbox) (letter, error) {
		return s.awaitAcross(ctx, box, stream, m.payload, pause)
	})
}

// noteOutcome keeps what a call of Send, which ended in err, has shown of the
// way through a leaf node.
func (g *sending) noteOutcome(err error) {
	if !g.s.behindLeaf(g.stream) {
		return
	}
	if errors.Is(err, errNoAnswer) || errors.Is(err, errLeafCut) {
		g.s.leaf.noteSilence()
	}
	var light uint64
	if err == nil && int64(g.heaviest) <= g.s.maxPayload.Load()/2 {
		light = g.seq
	}
	g.s.leaf.setLight(g.stream.Config.Name, light)
}

// checkStreamLimit gives the stream's own verdict without the risk of asking for it.
func (g *sending) checkStreamLimit(ctx context.Context, m *outgoing) error {
	if g.stream.takesSize(m.payload) {
		return nil
	}
	now, err := g.s.info(ctx, g.stream.Config.Name)
	if err != nil || now.takesSize(m.payload) {
		return err
	}
	return &apiError{Code: codeMessageTooLarge, Description: fmt.Sprint("the limit is ", now.Config.MaxMsgSize)}
}

// awaitLeaf returns once the stream answers again. A leaf node connects again
// after a second, by default.
func (s *session) awaitLeaf(ctx context.Context, stream string) error {
	deadline := time.Now().Add(max(s.opts.StallTimeout/3, 10*time.Second))
	for tries := 1; ; tries++ {
		_, err := s.info(ctx, stream)
		if err == nil || s.ended(ctx) != nil || time.Now().After(deadline) {
			return err
		}
		backoff.Sleep(ctx, backoff.Delay(tries, 50*time.Millisecond, 250*time.Millisecond))
	}
}

// sendLoad sends size bytes to the stream's server at once, as padding of
// requests that change nothing, and waits for all the answers.
func (s *session) sendLoad(ctx context.Context, stream string, size int) error {
	const piece = leastPayload - 1<<10
	box, err := s.openMailbox(ctx)
	if err != nil {
		return err
	}
	defer box.close()
	pieces := size/piece + 1
	err = s.write(ctx, func() error {
		// A leaf node may compress, so the padding is random.
		padding := make([]byte, base64.RawURLEncoding.DecodedLen(piece))
		for range pieces {
			rand.Read(padding)
			header := nats.Header{"Edgepost-Padding": {base64.RawURLEncoding.EncodeToString(padding)}}
			if err := box.post(&nats.Msg{Subject: s.apiSubject("STREAM.INFO." + stream), Reply: box.nextAddress(), Header: header}); err != nil {
				return err
			}
		}
		return nil
	})
	for ; err == nil && pieces > 0; pieces-- {
		var l letter
		if l, err = box.await(ctx, 0); err == nil && !isAnswered(l) {
			err = cmp.Or(l.failure(), errNoAnswer)
		}
	}
	return err
}
