package jetstream

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
)

// mailbox takes the replies to one call at a time.
type mailbox struct {
	s          *session
	address    string // replies come on it, or on the subjects below it
	letters    chan letter
	closed     context.Context
	close      context.CancelFunc
	serial     int
	subscribed time.Time   // zero if it shares that of all requests; under the session's mutex
	used       atomic.Bool // something has come

	mu       sync.Mutex
	subjects map[string]struct{} // those whose denial concerns this call
}

// letter is a reply, or else the news that a subject was denied or that the
// mailbox will get nothing.
type letter struct {
	*nats.Msg
	at     time.Time
	denied string
	deaf   error
}

// sequenceHeader is among those that a direct get adds to a stored message.
const sequenceHeader = "Nats-Sequence"

// status returns the code of a reply that the server made up itself.
//
// nats.go files that code under the header Status, which a user's message may
// have too. But a consumer gives such a message a reply subject, and a direct
// get gives it a sequence.
func (l letter) status() string {
	if len(l.Data) > 0 || l.Reply != "" || len(l.Header[sequenceHeader]) > 0 {
		return ""
	}
	return l.Header.Get("Status")
}

// failure says why a request reached nobody, or returns nil.
func (l letter) failure() error {
	switch {
	case l.denied != "":
		return deniedError{l.denied}
	case l.status() == statusNoResponders:
		return nats.ErrNoResponders
	}
	return nil
}

// token returns 48 random bits. Each message of a batch carries one, so it is
// short; it must differ only from the few others that are in use at the time.
func token() string {
	var bits [6]byte
	rand.Read(bits[:])
	return base64.RawURLEncoding.EncodeToString(bits[:])
}

// newMailbox returns one that hears of denials until it is closed or the
// session ends.
func (s *session) newMailbox(address string, room int) *mailbox {
	box := &mailbox{s: s, address: address, letters: make(chan letter, room), subjects: map[string]struct{}{}}
	box.closed, box.close = context.WithCancel(s.ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mailboxes[address] = box
	context.AfterFunc(box.closed, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.mailboxes, address)
	})
	return box
}

// openMailbox returns one with a subscription of its own.
func (s *session) openMailbox(ctx context.Context) (*mailbox, error) {
	box := s.newMailbox(s.inboxPrefix()+"."+token(), 64)
	err := s.write(ctx, func() error {
		s.mu.Lock()
		box.subscribed = time.Now()
		s.mu.Unlock()
		sub, err := s.nc.Subscribe(box.address+".>", box.receive)
		context.AfterFunc(box.closed, func() { _ = sub.Unsubscribe() }) // fails only if there is nothing to undo
		return err
	})
	if err != nil {
		box.close()
		return nil, err
	}
	return box, nil
}

func (b *mailbox) receive(m *nats.Msg) {
	b.s.heard(m)
	b.used.Store(true)
	b.put(letter{Msg: m, at: time.Now()})
}

// heard counts m where there is no socket to count at.
func (s *session) heard(m *nats.Msg) {
	if s.socket == nil {
		s.link.traffic.in.Add(uint64(m.Size()))
	}
}

// await returns the next reply or denial, which should come within expected.
func (b *mailbox) await(ctx context.Context, expected time.Duration) (letter, error) {
	l, err := await(ctx, b.s, b.letters, expected)
	return l, cmp.Or(err, l.deaf)
}

func (b *mailbox) put(l letter) {
	select {
	case b.letters <- l:
	case <-b.closed.Done():
	}
}

// deny passes a denial on, once, if this mailbox's call used the subject.
func (b *mailbox) deny(subject string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if _, ok := b.subjects[subject]; ok {
		delete(b.subjects, subject)
		go b.put(letter{denied: subject})
	}
}

// post publishes m, and may block: call it through [session.write].
func (b *mailbox) post(m *nats.Msg) error {
	b.mu.Lock()
	b.subjects[m.Subject] = struct{}{}
	b.mu.Unlock()
	if b.s.socket != nil {
		return b.s.nc.PublishMsg(m)
	}
	size := m.Size()
	_, err := b.s.link.traffic.send(size, func() (int, error) {
		if err := b.s.nc.PublishMsg(m); err != nil {
			return 0, err
		}
		return size, nil
	})
	return err
}

// forget drops the subjects of messages that have all been answered.
func (b *mailbox) forget() {
	b.mu.Lock()
	defer b.mu.Unlock()
	clear(b.subjects)
}

// nextAddress returns a reply subject that this mailbox has not had before.
func (b *mailbox) nextAddress() string {
	b.serial++
	return b.address + "." + strconv.FormatInt(int64(b.serial), 36)
}

// borrowMailbox spares most runs of packs a subscription of their own.
func (s *session) borrowMailbox(ctx context.Context) (*mailbox, error) {
	s.mu.Lock()
	if last := len(s.spare) - 1; last >= 0 {
		defer s.mu.Unlock()
		box := s.spare[last]
		s.spare = s.spare[:last]
		return box, nil
	}
	s.mu.Unlock()
	return s.openMailbox(ctx)
}

func (s *session) returnMailbox(box *mailbox) {
	box.forget()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.spare = append(s.spare, box)
}

// isRefusedByClient reports whether nats.go would not send a message at all,
// which says nothing against the connection.
func isRefusedByClient(err error) bool {
	return errors.Is(err, nats.ErrMaxPayload) || errors.Is(err, nats.ErrBadSubject) || errors.Is(err, nats.ErrBadHeaderMsg)
}
