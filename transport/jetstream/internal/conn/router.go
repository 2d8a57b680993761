package conn

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
)

// AckSubjects stands for all the subjects of acknowledgements in [Router.WatchDenial].
const AckSubjects = "$JS.ACK.>"

var (
	violation        = regexp.MustCompile(`(?i)(publish|subscription) to ("(?:[^"\\]|\\.)*")`)
	errSubscriptions = errors.New("the server allows this connection no more subscriptions: raise max_subscriptions to 8 more than the number of readers")
)

// Router owns a connection's subscriptions and mailboxes. All requests share
// one subscription, since an account may allow few.
type Router struct {
	conn          *Conn
	replyPrefix   string // of the replies to requests
	subscribeOnce func() error
	requests      atomic.Uint64 // how many were made
	answered      atomic.Bool   // some request has had a reply

	mu        sync.Mutex
	mailboxes map[string]*Mailbox // by address
	watched   map[string]string   // by subject: what its denial would prevent
	denied    map[string]bool     // the watched subjects that were denied since their last use
}

// NewRouter returns the router of c, which need not be connected yet.
func NewRouter(c *Conn) *Router {
	r := &Router{conn: c, mailboxes: map[string]*Mailbox{}, watched: map[string]string{}, denied: map[string]bool{}}
	r.replyPrefix = c.Shared.InboxPrefix + "." + Token() + "."
	r.subscribeOnce = sync.OnceValue(func() error { return c.subscribe(c.Ctx, r.replyPrefix+">", "", r.route) })
	return r
}

// Token returns 48 random bits. Each message of a batch carries one, so it is
// short; it must differ only from the few others that are in use at the time.
func Token() string {
	var bits [6]byte
	rand.Read(bits[:])
	return base64.RawURLEncoding.EncodeToString(bits[:])
}

// Request publishes m and returns the first reply, which is a message.
func (r *Router) Request(ctx context.Context, m *nats.Msg) (Reply, error) {
	box, err := r.Ask(ctx, m)
	if err != nil {
		return Reply{}, err
	}
	defer box.Close()
	reply, err := box.Await(ctx, 0)
	return reply, cmp.Or(err, reply.Failure())
}

// Ask publishes m, and returns a mailbox for its replies, which the caller must close.
func (r *Router) Ask(ctx context.Context, m *nats.Msg) (*Mailbox, error) {
	m.Reply = r.replyPrefix + strconv.FormatUint(r.requests.Add(1), 36)
	return r.newMailbox(ctx, m.Reply, 16, func(box *Mailbox) error {
		if err := r.subscribeOnce(); err != nil {
			return err
		}
		return box.Publish(m)
	})
}

// Open returns a mailbox with a subscription of its own, which the caller must close.
func (r *Router) Open(ctx context.Context) (*Mailbox, error) {
	return r.newMailbox(ctx, r.conn.Shared.InboxPrefix+"."+Token(), 64, func(box *Mailbox) error {
		r.mu.Lock()
		box.subscribed = time.Now()
		r.mu.Unlock()
		return r.conn.subscribe(box.open, box.Address+".>", "", func(m *nats.Msg) {
			r.conn.countReceived(m)
			box.used.Store(true)
			box.put(Reply{Msg: m, At: time.Now()})
		})
	})
}

// newMailbox registers a mailbox until it is closed, and runs start within [Conn.Do].
func (r *Router) newMailbox(ctx context.Context, address string, room int, start func(*Mailbox) error) (*Mailbox, error) {
	box := &Mailbox{conn: r.conn, Address: address, Replies: make(chan Reply, room), subjects: map[string]struct{}{}}
	box.open, box.Close = context.WithCancel(r.conn.Ctx)
	r.mu.Lock()
	r.mailboxes[address] = box
	r.mu.Unlock()
	context.AfterFunc(box.open, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.mailboxes, address)
	})
	if err := r.conn.Do(ctx, func() error { return start(box) }); err != nil {
		box.Close()
		return nil, err
	}
	return box, nil
}

// route brings the reply to a request to its mailbox.
func (r *Router) route(m *nats.Msg) {
	r.conn.countReceived(m)
	r.answered.Store(true)
	r.mu.Lock()
	defer r.mu.Unlock()
	if box := r.mailboxes[m.Subject]; box != nil {
		select {
		case box.Replies <- Reply{Msg: m, At: time.Now()}:
		default: // a flood of replies to one request must not hold up the others
		}
	}
}

// Listen subscribes to the filters until ctx or the connection ends, in the
// queue group if one is named. A denial is logged as for [Router.WatchDenial].
func (r *Router) Listen(ctx context.Context, filters []string, queue, use string, fn nats.MsgHandler) error {
	listening, stop := context.WithCancel(r.conn.Ctx)
	unhook := context.AfterFunc(ctx, stop)
	context.AfterFunc(listening, func() { unhook() })
	err := r.conn.Do(ctx, func() error {
		for _, filter := range filters {
			r.WatchDenial(filter, use)
			if err := r.conn.subscribe(listening, filter, queue, fn); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		stop()
	}
	return err
}

// WatchDenial has the log tell if the subject is denied, and which use that
// prevents. It is for what gets no answer, and so fails no call.
func (r *Router) WatchDenial(subject, use string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.watched[subject] = use
	delete(r.denied, subject)
}

// Denial returns a [DeniedError] if the subject was denied since the last [Router.WatchDenial] for it.
func (r *Router) Denial(subject string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.denied[subject] {
		return DeniedError(subject)
	}
	return nil
}

// HandleError takes the errors that the server sends outside any reply. Their
// text is all that ties them to a call.
func (r *Router) HandleError(err error) {
	if errors.Is(err, nats.ErrMaxSubscriptionsExceeded) {
		r.failNewSubscribers()
	}
	parts := violation.FindStringSubmatch(err.Error())
	if parts == nil || !errors.Is(err, nats.ErrPermissionViolation) {
		return
	}
	subject, err := strconv.Unquote(parts[2])
	if err != nil {
		return
	}
	publish := strings.EqualFold(parts[1], "publish")
	if publish && strings.HasPrefix(subject, strings.TrimSuffix(AckSubjects, ">")) {
		subject = AckSubjects
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if use := r.watched[subject]; use != "" {
		r.denied[subject] = true
		r.conn.Shared.WarnOnce(subject, "permission denied: the server does not let this user "+use, "subject", subject)
	}
	if publish {
		for _, box := range r.mailboxes {
			box.deny(subject)
		}
	} else if subject == r.replyPrefix+">" || r.mailboxes[strings.TrimSuffix(subject, ".>")] != nil {
		r.conn.End(fmt.Errorf("permission denied: the server does not let this user subscribe to %s.>: grant that, or set the inbox prefix", r.conn.Shared.InboxPrefix))
	}
}

// failNewSubscribers fails the calls whose subscription may be the one that was
// over the limit, which the server does not name.
func (r *Router) failNewSubscribers() {
	r.conn.Shared.WarnOnce(errSubscriptions.Error(), "a subscription was refused", "error", errSubscriptions)
	if r.requests.Load() > 0 && !r.answered.Load() {
		r.conn.End(errSubscriptions)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, box := range r.mailboxes {
		if !box.used.Load() && time.Since(box.subscribed) < r.conn.ProbeDelay() {
			go box.put(Reply{Err: errSubscriptions})
		}
	}
}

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
//
// If transfers got in the way, the reply is given its full time again once they
// are over. Later ones do not count, or a backlog of them would hide a lost reply.
func (b *Mailbox) Await(ctx context.Context, expected time.Duration) (Reply, error) {
	transfers := &b.conn.Transfers
	ended := transfers.ended.Load()
	reply, err := await(ctx, b.conn, b.Replies, expected)
	for ahead := transfers.begun.Load(); errors.Is(err, ErrNoAnswer) && ended < ahead; {
		ended = transfers.ended.Load()
		reply, err = await(ctx, b.conn, b.Replies, expected)
	}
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
