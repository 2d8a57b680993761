// Package jsapi speaks JetStream's API over one connection, and caches what the
// broker says of its streams. It must not know anchors, packs or readers.
//
// The client of nats.go is not used for this: it would sit out a timeout where
// a request is denied, and give up on one that a slow link holds up.
package jsapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/transport/jetstream/internal/conn"
)

// The server's error codes that the link acts on.
const (
	CodeAccountFull      = 10002
	CodeBadRequest       = 10003
	CodeNoConsumer       = 10014
	CodeUnknownField     = 10025
	CodeMaxConsumers     = 10026
	CodeMaxStreams       = 10027
	CodeNoMemory         = 10028
	CodeNoMessage        = 10037
	CodeNoStorage        = 10047
	CodeBadStream        = 10052
	CodeMessageTooLarge  = 10054
	CodeStreamExists     = 10058
	CodeNoStream         = 10059
	CodeWrongLast        = 10071
	CodeStoreFailed      = 10077
	CodeHeadersTooLarge  = 10097
	CodeSizeRequired     = 10113
	CodeNoTier           = 10120
	CodeStreamTooLarge   = 10122
	CodeWrongLastPending = 10164
	CodeTooManyBatches   = 10211
)

// Error is a refusal by JetStream.
type Error struct {
	Code        int    `json:"err_code"`
	Description string `json:"description"`
	// Notice is where an edgepost hub will announce that the cause is gone.
	Notice string `json:"edgepost_notice"`
}

func (e *Error) Error() string { return fmt.Sprintf("%s (NATS error %d)", e.Description, e.Code) }

// Code returns the server's code for err, or 0.
func Code(err error) int {
	if refusal, ok := errors.AsType[*Error](err); ok {
		return refusal.Code
	}
	return 0
}

// Client calls the JetStream of one domain.
type Client struct {
	Conn   *conn.Conn
	Router *conn.Router
	Domain string
	denied sync.Map // the operations that UnlessDenied saw refused
}

// Subject returns the subject of an operation, such as "STREAM.INFO.UP".
func (c *Client) Subject(op string) string {
	if c.Domain == "" {
		return "$JS.API." + op
	}
	return "$JS." + c.Domain + ".API." + op
}

// Call makes a request. The request and the response are JSON, or nil.
func (c *Client) Call(ctx context.Context, op string, request, response any) (err error) {
	var data []byte
	if request != nil {
		if data, err = json.Marshal(request); err != nil {
			return err
		}
	}
	reply, err := c.Router.Request(ctx, &nats.Msg{Subject: c.Subject(op), Data: data})
	if errors.Is(err, nats.ErrNoResponders) {
		return fmt.Errorf("nothing answers on %s: check that JetStream is on for this account, and the domain", c.Subject(op))
	}
	if err != nil {
		return err
	}
	var outcome struct{ Error *Error }
	if err := json.Unmarshal(reply.Msg.Data, &outcome); err != nil {
		return fmt.Errorf("the answer on %s is not JetStream's: %w", c.Subject(op), err)
	}
	if outcome.Error != nil {
		return outcome.Error
	}
	if response == nil {
		return nil
	}
	return json.Unmarshal(reply.Msg.Data, response)
}

// UnlessDenied runs call, unless op was denied before on this connection.
func (c *Client) UnlessDenied(op string, call func() error) error {
	if _, denied := c.denied.Load(op); denied {
		return conn.DeniedError(c.Subject(op))
	}
	err := call()
	if conn.IsDenied(err) {
		c.denied.Store(op, struct{}{})
	}
	return err
}

// Publish stores m in a stream, and returns the stream's answer. It passes over
// the replies of other subscribers to the subject, which may come first. If
// await is not nil, it is how to wait for each reply.
func (c *Client) Publish(ctx context.Context, m *nats.Msg, await func(*conn.Mailbox) (conn.Reply, error)) (PubAck, error) {
	if await == nil {
		await = func(box *conn.Mailbox) (conn.Reply, error) { return box.Await(ctx, 0) }
	}
	box, err := c.Router.Ask(ctx, m)
	if err != nil {
		return PubAck{}, err
	}
	defer box.Close()
	for others := false; ; others = true {
		reply, err := await(box)
		switch {
		case others && errors.Is(err, conn.ErrNoAnswer):
			return PubAck{}, fmt.Errorf("only something other than the stream answers: %w", err)
		case err != nil:
			return PubAck{}, err
		case reply.Failure() != nil:
			return PubAck{}, reply.Failure()
		}
		if ack, ok := ParseAck(reply.Msg.Data); ok {
			return ack, nil
		}
	}
}

// PubAck is any of the server's replies to a publish.
type PubAck struct {
	Type   string // "ack", "gap" or "err" within a batch, and empty at its end
	Stream string
	Seq    uint64 // in the stream if Type is empty, and otherwise in the batch
	Count  int    // how many of a batch's messages were taken
	Error  *Error
}

// ParseAck reports false for the reply of some subscriber that is no stream,
// whose own errors may look much like JetStream's.
func ParseAck(data []byte) (ack PubAck, ok bool) {
	err := json.Unmarshal(data, &ack)
	inBatch := ack.Type == "ack" || ack.Type == "gap" || ack.Type == "err"
	return ack, err == nil && (inBatch || ack.Type == "" && ack.Stream != "")
}

// Failure says why the message is not in that stream, or returns nil.
func (a *PubAck) Failure(stream string) error {
	switch {
	case a.Error != nil:
		return a.Error
	case a.Type == "" && a.Stream != stream:
		return fmt.Errorf("stream %q answered in its place", a.Stream)
	}
	return nil
}

// GetRequest picks a message: the one at Seq, the first from there that is on
// NextOn, or the last on LastOn.
type GetRequest struct {
	Seq         uint64 `json:"seq,omitempty"`
	NextOn      string `json:"next_by_subj,omitempty"`
	LastOn      string `json:"last_by_subj,omitempty"`
	HeadersOnly bool   `json:"-"` // the data may be left out
}

// Message is one that a stream holds. Seq is zero if there is none.
type Message struct {
	Seq     uint64
	Subject string
	Time    time.Time
	Data    []byte
	ID      string
	Omitted string // why Data is missing, if it is
}

// Get asks the stream's leader for a message.
func (c *Client) Get(ctx context.Context, stream string, request GetRequest) (Message, error) {
	var got struct {
		Message struct {
			Seq        uint64
			Subject    string
			Time       time.Time
			Hdrs, Data []byte
		}
	}
	op := "STREAM.MSG.GET." + stream
	err := c.UnlessDenied(op, func() error { return c.Call(ctx, op, request, &got) })
	if err != nil && Code(err) != CodeNoMessage {
		return Message{}, fmt.Errorf("read a message of stream %s: %w", stream, err)
	}
	m := got.Message
	headers, _ := nats.DecodeHeadersMsg(m.Hdrs) // a message need have none
	return Message{Seq: m.Seq, Subject: m.Subject, Time: m.Time, Data: m.Data, ID: headers.Get(wire.ID)}, nil
}

// GetDirect asks any replica for a message's sequence, time and ID.
func (c *Client) GetDirect(ctx context.Context, op string, request []byte) (Message, error) {
	var reply conn.Reply
	err := c.UnlessDenied(op, func() (err error) {
		reply, err = c.Router.Request(ctx, &nats.Msg{Subject: c.Subject(op), Data: request})
		return err
	})
	if err != nil {
		return Message{}, fmt.Errorf("read back with %s: %w", op, err)
	}
	// The server's headers follow any that the message had by those names.
	added := func(name string) string {
		if values := reply.Msg.Header[name]; len(values) > 0 {
			return values[len(values)-1]
		}
		return ""
	}
	seq, err := strconv.ParseUint(added(conn.SequenceHeader), 10, 64)
	if err != nil {
		// nats.go drops all headers of a message that has a malformed one.
		if status := added("Status"); status == conn.StatusNotFound || status == "" {
			return Message{}, nil
		}
		return Message{}, fmt.Errorf("read back with %s: %s %s", op, added("Status"), added("Description"))
	}
	stored, err := time.Parse(time.RFC3339Nano, added("Nats-Time-Stamp"))
	if err != nil {
		// Early servers wrote the time the way that Go prints it.
		if stored, err = time.Parse("2006-01-02 15:04:05.999999999 -0700 MST", added("Nats-Time-Stamp")); err != nil {
			return Message{}, fmt.Errorf("read back with %s: %w", op, err)
		}
	}
	return Message{Seq: seq, Time: stored, ID: reply.Msg.Header.Get(wire.ID)}, nil
}
