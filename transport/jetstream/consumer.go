package jetstream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/streamctl"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream/internal/conn"
	"github.com/edgepost/edgepost/transport/jetstream/internal/jsapi"
)

// consumerConfig has only fields that every server since 2.9 knows.
type consumerConfig struct {
	Name          string        `json:"name"`
	Durable       string        `json:"durable_name,omitempty"`
	Description   string        `json:"description,omitempty"`
	Filter        string        `json:"filter_subject,omitempty"`
	Deliver       string        `json:"deliver_policy"`
	StartSeq      uint64        `json:"opt_start_seq,omitempty"`
	StartTime     time.Time     `json:"opt_start_time,omitzero"`
	Ack           string        `json:"ack_policy"`
	AckWait       time.Duration `json:"ack_wait,omitempty"`
	MaxAckPending int           `json:"max_ack_pending,omitempty"`
	HeadersOnly   bool          `json:"headers_only,omitempty"`
	Inactive      time.Duration `json:"inactive_threshold,omitempty"`
	Replicas      int           `json:"num_replicas,omitempty"`
	InMemory      bool          `json:"mem_storage,omitempty"`
}

type consumerInfo struct {
	Config struct {
		MaxBatch int `json:"max_batch"` // the server's max_request_batch
	}
	Created   time.Time
	Pending   uint64 `json:"num_pending"`
	Delivered struct {
		StreamSeq uint64 `json:"stream_seq"`
	}
}

// sizeHeader stands in for the data that a consumer of headers leaves out.
const sizeHeader = "Nats-Msg-Size"

// consumerExpiry is how long the server keeps a consumer that nobody pulls from.
const consumerExpiry = 2 * time.Minute

// discardWait is enough to send a request, though a slow link may not bring the answer.
const discardWait = 250 * time.Millisecond

// consumers creates, asks and deletes the consumers for one filter on one stream.
type consumers struct {
	api     *jsapi.Client
	leaf    *leafPath
	stream  *jsapi.StreamInfo
	filter  string
	granted string // the name that they must have, if any
	vacant  bool   // the consumer of that name has just been deleted
	// headersOnly leaves the data out of all that its ephemeral consumers bring.
	headersOnly bool
	description string // of its ephemeral consumers
	// discarded is closed once the latest discard has ended.
	discarded chan struct{}
}

// ephemeral describes a consumer that takes nothing from others, starts after
// seq, and does not outlive a restart of the server.
func (c *consumers) ephemeral(seq uint64) consumerConfig {
	cfg := consumerConfig{
		Name: c.granted, Filter: c.filter, Deliver: "by_start_sequence", StartSeq: seq + 1,
		Ack: "none", Inactive: consumerExpiry, InMemory: true, HeadersOnly: c.headersOnly, Description: c.description,
	}
	if limit := c.stream.Config.ConsumerLimits.Inactive; limit > 0 {
		cfg.Inactive = min(consumerExpiry, limit)
	}
	if c.stream.Config.Retention == jsapi.ByLimits {
		cfg.Replicas = 1 // other streams insist on their own number
	}
	if cfg.Name == "" {
		// Each delivery carries the name, so it is short.
		cfg.Name = conn.Token()
	}
	return cfg
}

// durable describes a consumer for which the stream keeps messages. It never
// delivers a message twice, which would reorder. Each Read makes it anew instead.
func (c *consumers) durable(name string) consumerConfig {
	const never = 10 * 365 * 24 * time.Hour
	return consumerConfig{Name: name, Durable: name, Filter: c.filter, Deliver: "all", Ack: "explicit", AckWait: never, MaxAckPending: -1}
}

// replace creates a consumer in place of any that has its name.
func (c *consumers) replace(ctx context.Context, cfg consumerConfig) (consumerInfo, error) {
	if err := c.vacate(ctx, cfg); err != nil {
		return consumerInfo{}, err
	}
	return c.create(ctx, cfg)
}

// vacate deletes any consumer that has the name which cfg is about to take.
func (c *consumers) vacate(ctx context.Context, cfg consumerConfig) error {
	vacant := c.vacant || cfg.Durable == "" && c.granted == ""
	c.vacant = false
	if vacant {
		return nil
	}
	return c.remove(ctx, cfg.Name)
}

// create also succeeds if just such a consumer exists.
func (c *consumers) create(ctx context.Context, cfg consumerConfig) (info consumerInfo, err error) {
	stream := c.stream.Config.Name
	request := struct {
		Stream string         `json:"stream_name"`
		Config consumerConfig `json:"config"`
	}{stream, cfg}
	op := "CONSUMER.CREATE." + stream + "." + cfg.Name
	if cfg.Filter != "" {
		op += "." + cfg.Filter
	}
	err = c.api.Call(ctx, op, request, &info)
	switch code := jsapi.Code(err); {
	case code == jsapi.CodeNoTier && cfg.Replicas < c.stream.Config.Replicas:
		cfg.Replicas = c.stream.Config.Replicas // the account has a tier for that many
		return c.create(ctx, cfg)
	case code == jsapi.CodeMaxConsumers:
		return info, fmt.Errorf("create a consumer: %w: raise max_consumers on the stream or the account, or delete consumers", err)
	case err != nil:
		return info, fmt.Errorf("create a consumer: %w", err)
	}
	return info, nil
}

func (c *consumers) remove(ctx context.Context, name string) error {
	return removeConsumer(ctx, c.api, c.stream.Config.Name, name)
}

func removeConsumer(ctx context.Context, api *jsapi.Client, stream, name string) error {
	err := api.Call(ctx, "CONSUMER.DELETE."+stream+"."+name, nil, nil)
	if err != nil && jsapi.Code(err) != jsapi.CodeNoConsumer {
		return fmt.Errorf("delete consumer %s: %w", name, err)
	}
	return nil
}

// discard deletes an ephemeral consumer in the background. One with a granted
// name is left to expire, since a late delete could hit its successor.
func (c *consumers) discard(cfg consumerConfig) {
	if cfg.Durable != "" || c.granted != "" {
		return
	}
	done := make(chan struct{})
	c.discarded = done
	go func() {
		defer close(done)
		_ = c.remove(c.api.Conn.Ctx, cfg.Name) // else it expires
	}()
}

// awaitDiscard gives the last discard a moment, before the link may be closed. A
// managed stream would wait for a consumer that is left, until that expires.
func (c *consumers) awaitDiscard() {
	if c.discarded == nil || c.stream.Config.Description != streamctl.Mark {
		return
	}
	select {
	case <-c.discarded:
	case <-time.After(discardWait):
	}
}

// pullRequest asks a consumer for messages.
type pullRequest struct {
	Batch     int           `json:"batch"`
	MaxBytes  int           `json:"max_bytes,omitempty"`
	Expires   time.Duration `json:"expires,omitempty"`
	Heartbeat time.Duration `json:"idle_heartbeat,omitempty"`
	NoWait    bool          `json:"no_wait,omitempty"`
}

// pullExpiry is how long a request stays open, and so how late a consumer is
// missed that vanished without a word. It grows while nothing comes, up to
// where all readers together renew one request in two minutes, by default.
func pullExpiry(stallTimeout time.Duration, readers, idle int) time.Duration {
	longest := stallTimeout * 8 / 3 * time.Duration(readers)
	return min(stallTimeout<<min(idle, 10), longest)
}

// ask sends a pull request, and returns the subject on which its statuses come.
func (c *consumers) ask(ctx context.Context, box *conn.Mailbox, consumer string, request pullRequest) (string, error) {
	data, _ := json.Marshal(request) // numbers and a flag cannot fail
	m := &nats.Msg{Subject: c.api.Subject("CONSUMER.MSG.NEXT." + c.stream.Config.Name + "." + consumer), Reply: box.NextAddress(), Data: data}
	return m.Reply, box.Post(ctx, m)
}

// await returns what comes next for a request. The size is that of a message
// which is due and may take long to come through a leaf node, or zero.
func (c *consumers) await(ctx context.Context, box *conn.Mailbox, expected time.Duration, size int) (conn.Reply, error) {
	if size > 0 {
		return c.leaf.await(ctx, box, c.stream.Config.Name, size, c.api.Conn.ProbeDelay())
	}
	return box.Await(ctx, expected)
}

// tooSoon reports, after a pause, whether to ask a new consumer again. In a
// cluster, its subscription can reach our server later than the reply that it exists.
func tooSoon(ctx context.Context, reply conn.Reply, tries int) bool {
	return reply.Status() == conn.StatusNoResponders && tries <= 6 &&
		backoff.Sleep(ctx, backoff.Delay(tries, 20*time.Millisecond, time.Second))
}

var errConsumerGone = errors.New("the consumer is gone: it expired, or its stream was deleted or its server restarted")

func pullFailure(reply conn.Reply) error {
	description := reply.Msg.Header.Get("Description")
	if reply.Status() == conn.StatusNoResponders || description == "Consumer Deleted" {
		return errConsumerGone
	}
	return fmt.Errorf("the server ended the read: %s %s", reply.Status(), description)
}

// fetch returns the first message of a consumer like cfg, or none. The size is
// that of a message which may take long to come through a leaf node, or zero.
func (c *consumers) fetch(ctx context.Context, cfg consumerConfig, size int) (delivery, error) {
	defer c.discard(cfg)
	info, err := c.replace(ctx, cfg)
	if err != nil || info.Pending == 0 {
		return delivery{}, err
	}
	box, err := c.api.Router.Open(ctx)
	if err != nil {
		return delivery{}, err
	}
	defer box.Close()
	var reply conn.Reply
	for tries := 0; tries == 0 || err == nil && tooSoon(ctx, reply, tries); tries++ {
		if _, err = c.ask(ctx, box, cfg.Name, pullRequest{Batch: 1, NoWait: true}); err == nil {
			reply, err = c.await(ctx, box, 0, size)
		}
	}
	switch {
	case err != nil:
		return delivery{}, err
	case reply.Denied != "":
		return delivery{}, reply.Failure()
	case reply.Status() == conn.StatusNotFound:
		return delivery{}, nil
	case reply.Status() != "":
		return delivery{}, pullFailure(reply)
	}
	return parseDelivery(reply.Msg)
}

// fetchLarge returns the first message of a consumer like cfg. If that is too
// large to come through the leaf node, it comes without its data, and says why.
func (c *consumers) fetchLarge(ctx context.Context, cfg consumerConfig) (delivery, error) {
	headers := cfg
	headers.HeadersOnly = true
	d, err := c.fetch(ctx, headers, 0)
	if err != nil || d.msg.Seq == 0 || cfg.HeadersOnly {
		return d, err
	}
	text := d.msg.Headers[sizeHeader]
	size, err := strconv.Atoi(text)
	if err != nil {
		return delivery{}, fmt.Errorf("read the size of message %d: %w", d.msg.Seq, err)
	}
	delete(d.msg.Headers, sizeHeader)
	if len(d.msg.Headers) > 0 {
		size += d.payload - len(sizeHeader+": \r\n"+text)
	}
	if limit := c.api.Conn.MaxPayload(); size > limit {
		d.msg.Headers[transport.OmittedHeader] = fmt.Sprintf("message %d of stream %s has %d bytes, and cannot come through a leaf node whose max_payload is %d", d.msg.Seq, c.stream.Config.Name, size, limit)
		return d, nil
	}
	return c.fetch(ctx, c.ephemeral(d.msg.Seq-1), size)
}
