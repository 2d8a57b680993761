package conn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
)

// Mailbox takes the replies to one call at a time.
type Mailbox struct {
	Address string // replies come on it, or on the subjects below it
	Replies chan Reply
	Close   context.CancelFunc

	conn       *Conn
	open       context.Context // ends at Close, or with the connection
	serial     int             // of the latest address from NextAddress
	subscribed time.Time       // zero without a subscription of its own; under the router's lock
	used       atomic.Bool     // a reply has come

	mu       sync.Mutex
	subjects map[string]struct{} // those whose denial concerns this call
}

// Post publishes m, and has the mailbox hear if its subject is denied.
func (b *Mailbox) Post(ctx context.Context, m *nats.Msg) error {
	return b.conn.Do(ctx, func() error { return b.Publish(m) })
}

// Publish is Post for use within [Conn.Do]. It may block.
func (b *Mailbox) Publish(m *nats.Msg) error {
	b.mu.Lock()
	b.subjects[m.Subject] = struct{}{}
	b.mu.Unlock()
	return b.conn.publish(m)
}

// Await returns the next reply or denial, which should come within expected.
func (b *Mailbox) Await(ctx context.Context, expected time.Duration) (Reply, error) {
	reply, err := await(ctx, b.conn, b.Replies, expected)
	return reply, cmp.Or(err, reply.Err)
}

// NextAddress returns a reply subject that this mailbox has not had before.
func (b *Mailbox) NextAddress() string {
	b.serial++
	return b.Address + "." + strconv.FormatInt(int64(b.serial), 36)
}

// Reset readies the mailbox for another call, once all its messages are answered.
func (b *Mailbox) Reset() {
	b.mu.Lock()
	defer b.mu.Unlock()
	clear(b.subjects)
}

func (b *Mailbox) put(reply Reply) {
	select {
	case b.Replies <- reply:
	case <-b.open.Done():
	}
}

// deny passes a denial on, once, if this mailbox's call used the subject.
func (b *Mailbox) deny(subject string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if _, ok := b.subjects[subject]; ok {
		delete(b.subjects, subject)
		go b.put(Reply{Denied: subject})
	}
}

// Reply is what comes to a mailbox. Exactly one of Msg, Denied and Err is set.
type Reply struct {
	Msg    *nats.Msg
	At     time.Time // when Msg came
	Denied string    // a subject on which the call may not publish
	Err    error     // why the mailbox will get nothing
}

// SequenceHeader is among those that a direct get adds to a stored message.
const SequenceHeader = "Nats-Sequence"

// The statuses of replies that the server makes up itself.
const (
	StatusHeartbeat    = "100"
	StatusNotFound     = "404"
	StatusExpired      = "408"
	StatusNoResponders = "503"
)

// Status returns the code of a reply that the server made up itself, or "".
//
// nats.go files that code under the header Status, which a user's message may
// have too. But a consumer gives such a message a reply subject, and a direct
// get gives it a sequence.
func (r Reply) Status() string {
	if r.Msg == nil || len(r.Msg.Data) > 0 || r.Msg.Reply != "" || len(r.Msg.Header[SequenceHeader]) > 0 {
		return ""
	}
	return r.Msg.Header.Get("Status")
}

// Failure says why a request reached nobody, or returns nil.
func (r Reply) Failure() error {
	switch {
	case r.Denied != "":
		return DeniedError(r.Denied)
	case r.Status() == StatusNoResponders:
		return nats.ErrNoResponders
	}
	return nil
}

// DeniedError is a subject on which the server refused a publish.
type DeniedError string

func (e DeniedError) Error() string {
	return fmt.Sprintf("permission denied: the server does not let this user publish to %q", string(e))
}

// IsDenied reports whether err wraps a [DeniedError].
func IsDenied(err error) bool { return errors.As(err, new(DeniedError)) }
