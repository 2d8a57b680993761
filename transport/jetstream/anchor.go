package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/transport"
)

// mark tells one stored message from any other at its sequence. The zero
// value means that there is none.
type mark struct {
	seq  uint64
	time time.Time
	id   string
}

var errUnreadable = errors.New("the link may not read the stream's messages")

// anchorPlain reads back the message at seq, or else this node's last one.
func (s *session) anchorPlain(ctx context.Context, stream string, seq uint64) (transport.Anchor, error) {
	// What is known of the stream saves a round trip. Should it have been
	// re-created since, the anchor at worst fails to hold.
	describe := s.known
	if seq == 0 {
		describe = s.info
	}
	info, err := describe(ctx, stream)
	if err != nil {
		return transport.Anchor{}, err
	}
	a := transport.Anchor{Stream: stream, Created: info.Created, Seq: cmp.Or(seq, info.State.LastSeq)}
	if a.Seq == 0 {
		return a, nil
	}
	found, err := s.readBack(ctx, info, a.Seq)
	switch {
	case errors.Is(err, errUnreadable):
		a.Denied = true
	case err != nil:
		return transport.Anchor{}, err
	case found.seq >= max(seq, 1):
		a.Seq, a.Time, a.ID = found.seq, found.time, found.id
	}
	return a, nil
}

// holdsPlain reports whether the stream still has all that led up to a.
func (s *session) holdsPlain(ctx context.Context, a transport.Anchor) (bool, error) {
	info, err := s.info(ctx, a.Stream)
	if code(err) == codeNoStream {
		return false, nil
	}
	if err != nil || info.State.LastSeq < a.Seq {
		return false, err
	}
	same := info.createdAt(a.Created)
	if a.Time.IsZero() || info.State.FirstSeq > a.Seq {
		return same, nil
	}
	found, err := s.readBack(ctx, info, a.Seq)
	switch {
	case errors.Is(err, errUnreadable):
		return same, nil
	case err != nil:
		return false, err
	case found.seq == a.Seq:
		// The message itself outweighs the stream's creation time.
		return found.time.Equal(a.Time) && (a.ID == "" || found.id == a.ID), nil
	case found.seq > a.Seq, info.Config.Retention != byLimits:
		return same, nil
	case found.seq == 0 && (info.Config.PerSubject > 0 || info.Config.Rollup):
		// A newer message on its subject may have replaced it.
		return same, nil
	}
	// Retention may have got to it just now. If not, nothing explains the hole.
	if info, err = s.info(ctx, a.Stream); err != nil {
		return false, err
	}
	return info.createdAt(a.Created) && info.State.FirstSeq > a.Seq, nil
}

// readBack returns the message at seq, in the best way that is allowed. Where
// that is by OwnSubjects, it returns the last of those messages instead.
func (s *session) readBack(ctx context.Context, info *streamInfo, seq uint64) (mark, error) {
	if s.behindLeaf(info) && !s.leaf.isLight(info.Config.Name, seq) {
		return s.readBackAcross(ctx, info, seq)
	}
	return s.getBack(ctx, info, seq)
}

// getBack is readBack by way of a get, which brings the message's data too.
func (s *session) getBack(ctx context.Context, info *streamInfo, seq uint64) (mark, error) {
	if !s.isConfined() {
		if found, err := s.get(ctx, info.Config.Name, getRequest{Seq: seq}); !isDenied(err) {
			return found.mark(), err
		}
	}
	if !info.Config.Direct {
		return mark{}, errUnreadable
	}
	return s.fromAnyReplica(ctx, info, seq, s.readDirect)
}

// isConfined reports whether the link is known to be allowed its own messages
// only. It then asks for no more, since the server logs each refusal as an error.
func (s *session) isConfined() bool { return len(s.opts.OwnSubjects) > 0 && len(s.opts.Consumers) > 0 }

// fromAnyReplica calls read again while a replica that lags may have answered.
func (s *session) fromAnyReplica(ctx context.Context, info *streamInfo, seq uint64, read func(context.Context, *streamInfo, uint64) (mark, error)) (mark, error) {
	for tries := 1; ; tries++ {
		found, err := read(ctx, info, seq)
		if err != nil || found.seq >= seq || info.Config.Replicas <= 1 || tries == 5 {
			return found, err
		}
		if !backoff.Sleep(ctx, backoff.Delay(tries, 100*time.Millisecond, time.Second)) {
			return mark{}, ctx.Err()
		}
	}
}

func (s *session) readDirect(ctx context.Context, info *streamInfo, seq uint64) (mark, error) {
	if !s.isConfined() {
		if found, err := s.getDirect(ctx, "DIRECT.GET."+info.Config.Name, fmt.Appendf(nil, `{"seq":%d}`, seq)); !isDenied(err) {
			return found, err
		}
	}
	return s.getLastOwn(ctx, info)
}

// getRequest picks a message: the one at Seq, the first from there that is on
// NextOn, or the last on LastOn.
type getRequest struct {
	Seq    uint64 `json:"seq,omitempty"`
	NextOn string `json:"next_by_subj,omitempty"`
	LastOn string `json:"last_by_subj,omitempty"`

	headersOnly bool // the data may be left out
}

// storedMessage is one that a stream holds. Seq is zero if there is none.
type storedMessage struct {
	Seq  uint64
	Time time.Time
	Data []byte

	id      string
	omitted string // why Data is missing, if it is
}

func (m *storedMessage) mark() mark { return mark{seq: m.Seq, time: m.Time, id: m.id} }

// get asks the stream's leader for a message.
func (s *session) get(ctx context.Context, stream string, request getRequest) (storedMessage, error) {
	var got struct {
		Message struct {
			Seq        uint64
			Time       time.Time
			Hdrs, Data []byte
		}
	}
	op := "STREAM.MSG.GET." + stream
	err := s.unlessDenied(op, func() error { return s.api(ctx, op, request, &got) })
	if err != nil && code(err) != codeNoMessage {
		return storedMessage{}, fmt.Errorf("read a message of stream %s: %w", stream, err)
	}
	m := got.Message
	headers, _ := nats.DecodeHeadersMsg(m.Hdrs) // a message need have none
	return storedMessage{Seq: m.Seq, Time: m.Time, Data: m.Data, id: headers.Get(wire.ID)}, nil
}

// ownSubjects returns those that the stream stores.
func (s *session) ownSubjects(info *streamInfo) []string {
	return slices.DeleteFunc(slices.Clone(s.opts.OwnSubjects), func(own string) bool { return !overlapsAny(info.Config.Subjects, own) })
}

func (s *session) getLastOwn(ctx context.Context, info *streamInfo) (last mark, err error) {
	err = errUnreadable
	for _, own := range s.ownSubjects(info) {
		var found mark
		if found, err = s.getDirect(ctx, "DIRECT.GET."+info.Config.Name+"."+own, nil); isDenied(err) {
			return mark{}, errUnreadable
		} else if err != nil {
			return mark{}, err
		}
		if found.seq > last.seq {
			last = found
		}
	}
	return last, err
}

func (s *session) getDirect(ctx context.Context, op string, request []byte) (mark, error) {
	var reply *nats.Msg
	err := s.unlessDenied(op, func() (err error) {
		reply, err = s.request(ctx, &nats.Msg{Subject: s.apiSubject(op), Data: request})
		return err
	})
	if err != nil {
		return mark{}, fmt.Errorf("read back with %s: %w", op, err)
	}
	// The server's headers follow any that the message had by those names.
	added := func(name string) string {
		if values := reply.Header[name]; len(values) > 0 {
			return values[len(values)-1]
		}
		return ""
	}
	seq, err := strconv.ParseUint(added(sequenceHeader), 10, 64)
	if err != nil {
		// nats.go drops all headers of a message that has a malformed one.
		if status := added("Status"); status == statusNotFound || status == "" {
			return mark{}, nil
		}
		return mark{}, fmt.Errorf("read back with %s: %s %s", op, added("Status"), added("Description"))
	}
	stored, err := time.Parse(time.RFC3339Nano, added("Nats-Time-Stamp"))
	if err != nil {
		// Early servers wrote it the way that Go prints it.
		if stored, err = time.Parse("2006-01-02 15:04:05.999999999 -0700 MST", added("Nats-Time-Stamp")); err != nil {
			return mark{}, fmt.Errorf("read back with %s: %w", op, err)
		}
	}
	return mark{seq: seq, time: stored, id: reply.Header.Get(wire.ID)}, nil
}

// unlessDenied calls op, unless it was denied before in this session.
func (s *session) unlessDenied(op string, call func() error) error {
	s.mu.Lock()
	denied := s.denied[op]
	s.mu.Unlock()
	if denied {
		return deniedError{s.apiSubject(op)}
	}
	err := call()
	if isDenied(err) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.denied[op] = true
	}
	return err
}
