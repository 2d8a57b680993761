package share

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/edgepost/edgepost/internal/pack"
	"github.com/edgepost/edgepost/internal/streamctl"
	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/internal/wake"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/transport"
)

// patience is how long a node that is short of room waits before it is refused.
const patience = time.Second

// Options set the shares up.
type Options struct {
	// Stream stores the messages whose subjects start with Prefix and a node's name.
	Stream, Prefix string
	// Fixed is each node's share. If it is 0, a share follows from what is free.
	Fixed int64
	// Gated is false beside someone else's server, where only packs can be held back.
	Gated bool
	// File keeps the tally between runs.
	File   string
	Logger *slog.Logger
}

// Message is what counts of a message, or of a pack.
type Message struct {
	Node string
	// Size is a message's [streamctl.SizeOf], or the sum of [pack.Size] in a pack.
	Size         int64
	Urgent, Pack bool
	// StartsRun is true for a pack that is the first of its run.
	StartsRun bool
}

// Refusal says why a node has to wait.
type Refusal struct {
	Reason string
	// Full is true if the stream has no space for the message, whoever sends it.
	Full bool
	// Notice is the subject on which the node is told that it has room again.
	Notice string
}

// shortage is a node's lack of room.
type shortage struct {
	since, last time.Time     // of the first and the latest message that did not fit
	wanted      Message       // the latest at the gate
	cut         int64         // the size of the message at which unpacking stopped, or 0
	over        chan struct{} // closed at its end
	refused     bool          // the node was told, and awaits a notice
	logged      bool
}

func (sh *shortage) held() bool { return time.Since(sh.since) >= patience }

// Shares divides a stream. Its methods are safe for concurrent use.
type Shares struct {
	opts     Options
	wake     chan struct{} // starts a survey
	surveyed chan struct{} // closed once the first one was tried
	surveyor surveyor

	mu       sync.Mutex
	tally    tally
	short    map[string]*shortage
	refusals uint64
	// overfull has the nodes that hold more than their share, without a gate.
	overfull map[string]bool
}

// New returns shares that admit nothing until Run has begun.
func New(opts Options) *Shares {
	s := &Shares{
		opts: opts, wake: make(chan struct{}, 1), surveyed: make(chan struct{}),
		tally: tally{accounts: map[string]*account{}}, short: map[string]*shortage{},
	}
	s.surveyor.weigh = make(chan struct{}, 1)
	s.load()
	return s
}

// Sender returns the node that a subject belongs to, if any, and whether the
// subject is that of a receipt.
func (s *Shares) Sender(subj string) (node string, receipt bool) {
	rest, under := strings.CutPrefix(subj, s.opts.Prefix)
	rest, dotted := strings.CutPrefix(rest, ".")
	node, rest, _ = strings.Cut(rest, ".")
	if !under || !dotted || subject.CheckName(node) != nil {
		return nobody, false
	}
	return node, rest == wire.ReceiptSubject
}

// rule needs the lock.
func (s *Shares) rule() rule { return rule{s.opts.Fixed, s.tally.stream.Limit, s.tally.used} }

// Try reports whether m may be stored. If so, the caller passes it on and calls
// Count. If not, it passes on all that came before, and calls Await.
func (s *Shares) Try(m Message) bool {
	select {
	case <-s.surveyed:
	default:
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	a := s.tally.of(m.Node)
	r, holds := s.rule().with(a.packed), a.holds()
	if s.short[m.Node] != nil && !m.Urgent {
		holds.Bytes += r.margin()
	}
	return a.fits(r, holds, m)
}

// fits also uses up the room for urgent messages.
func (a *account) fits(r rule, holds span, m Message) bool {
	switch {
	case r.admits(holds, m):
		a.urgent = 0
	case m.Urgent && a.urgent < r.urgentRoom() && r.hasSpace(m.Size):
		a.urgent += m.Size
	default:
		return false
	}
	return true
}

// Await gives a node that is not held yet a moment to get room for m. It returns
// nil if m may be stored after all.
func (s *Shares) Await(ctx context.Context, m Message) *Refusal {
	select {
	case <-s.surveyed:
	case <-ctx.Done():
	}
	for !s.Try(m) {
		s.mu.Lock()
		sh := s.shortOf(m.Node)
		sh.wanted = m
		if sh.held() || ctx.Err() != nil {
			defer s.mu.Unlock()
			sh.refused = true
			s.refusals++
			return s.refusal(m)
		}
		s.mu.Unlock()
		select {
		case <-sh.over:
		case <-time.After(time.Until(sh.since.Add(patience))):
		case <-ctx.Done():
		}
	}
	return nil
}

// shortOf notes that a message of the node did not fit. It needs the lock.
func (s *Shares) shortOf(node string) *shortage {
	sh := s.short[node]
	if sh == nil {
		sh = &shortage{since: time.Now(), over: make(chan struct{})}
		s.short[node] = sh
		wake.Up(s.wake)
	}
	sh.last = time.Now()
	return sh
}

// refusal needs the lock.
func (s *Shares) refusal(m Message) *Refusal {
	r := s.rule()
	if !m.Pack && !r.hasSpace(m.Size) {
		return &Refusal{fmt.Sprintf("stream %s has only %s free", s.opts.Stream, size(r.free())), true, noticeOf(m.Node)}
	}
	return &Refusal{Notice: noticeOf(m.Node), Reason: fmt.Sprintf(
		"node %s has used up its share of stream %s, where it holds %s: it goes on once the hub's readers take its messages, or the hub gets a larger %s",
		m.Node, s.opts.Stream, size(s.tally.of(m.Node).holds().Bytes), s.setting(m.Node))}
}

// setting names the one that limits a node at present. It needs the lock.
func (s *Shares) setting(node string) string {
	if fixed := s.opts.Fixed; fixed > 0 && (s.rule().share() == fixed || s.tally.of(node).holds().Bytes >= fixed) {
		return "--node-share"
	}
	return "--stream-size"
}

func size(bytes int64) string { return humanize.Bytes(uint64(max(bytes, 0))) }

// Count adds a message that has gone to the server whole.
func (s *Shares) Count(m Message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	a := s.tally.of(m.Node)
	if m.Pack {
		a.packed, a.packedAt = a.packed+m.Size, time.Now()
		return
	}
	s.count(a, m.Size)
}

// count needs the lock.
func (s *Shares) count(a *account, size int64) {
	if s.tally.recent.count() == 0 {
		wake.Up(s.wake) // Surveys were rare while nothing came.
	}
	s.tally.add(a, size)
}

// Admit implements jetstream.Admitter.
func (s *Shares) Admit(node string, messages []transport.Message) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	a := s.tally.of(node)
	a.packedAt = time.Now()
	for i, packed := range messages {
		payload := len("NATS/1.0\r\n\r\n") + len(packed.Data)
		for name, value := range packed.Headers {
			payload += len(name) + len(": \r\n") + len(value)
		}
		_, receipt := s.Sender(packed.Subject)
		m := Message{Node: node, Size: streamctl.SizeOf(len(packed.Subject), payload), Urgent: receipt || packed.Headers[wire.Urgent] != ""}
		if !a.fits(s.rule(), a.stored.total, m) {
			s.shortOf(node).cut = m.Size
			return i
		}
		s.count(a, m.Size)
		a.packed = max(a.packed-int64(pack.Size(packed)), 0)
	}
	return len(messages)
}

// Waits implements jetstream.Admitter.
func (s *Shares) Waits(node string) bool {
	select {
	case <-s.surveyed:
	default:
		return true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	sh := s.short[node]
	return sh != nil && sh.cut > 0
}
