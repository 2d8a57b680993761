package jetstream

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/transport"
)

// consumerConfig has only fields that every server since 2.9 knows.
type consumerConfig struct {
	Name          string        `json:"name"`
	Durable       string        `json:"durable_name,omitempty"`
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

// abandoned is how long the server keeps a consumer that nobody pulls from.
const abandoned = 2 * time.Minute

// passing describes a consumer that takes nothing from others, starts after
// seq, and does not outlive a restart of the server.
func (r *reading) passing(seq uint64) consumerConfig {
	cfg := consumerConfig{
		Name: r.granted, Filter: r.query.Filter, Deliver: "by_start_sequence", StartSeq: seq + 1,
		Ack: "none", Inactive: abandoned, InMemory: true,
	}
	if limit := r.stream.Config.ConsumerLimits.Inactive; limit > 0 {
		cfg.Inactive = min(abandoned, limit)
	}
	if r.stream.Config.Retention == byLimits {
		cfg.Replicas = 1 // other streams insist on their own number
	}
	if cfg.Name == "" {
		// Each delivery carries the name, so it is short.
		cfg.Name = token()
	}
	return cfg
}

// durable describes a consumer for which the stream keeps messages. Nothing is
// ever delivered twice by it, which would reorder: each Read makes it anew.
func (r *reading) durable(name string) consumerConfig {
	const never = 10 * 365 * 24 * time.Hour
	return consumerConfig{Name: name, Durable: name, Filter: r.query.Filter, Deliver: "all", Ack: "explicit", AckWait: never, MaxAckPending: -1}
}

// warnOfExpiry names a limit that no reader can keep to: a stream with interest
// retention keeps nothing for a consumer that has expired.
func (r *reading) warnOfExpiry() {
	if limit := r.stream.Config.ConsumerLimits.Inactive; limit > 0 {
		r.s.link.warnOnce("expiry in "+r.stream.Config.Name, "a reader that is away for longer than the stream's inactive_threshold misses messages: lift that limit, or use limits retention",
			"stream", r.stream.Config.Name, "inactive_threshold", limit)
	}
}

// replace creates a consumer in place of any that has its name.
func (r *reading) replace(ctx context.Context, cfg consumerConfig) (consumerInfo, error) {
	if cfg.Durable != "" || r.granted != "" {
		if err := r.remove(ctx, cfg.Name); err != nil {
			return consumerInfo{}, err
		}
	}
	return r.create(ctx, cfg)
}

// create also succeeds if just such a consumer exists.
func (r *reading) create(ctx context.Context, cfg consumerConfig) (info consumerInfo, err error) {
	stream := r.stream.Config.Name
	request := struct {
		Stream string         `json:"stream_name"`
		Config consumerConfig `json:"config"`
	}{stream, cfg}
	op := "CONSUMER.CREATE." + stream + "." + cfg.Name
	if cfg.Filter != "" {
		op += "." + cfg.Filter
	}
	err = r.s.api(ctx, op, request, &info)
	switch c := code(err); {
	case c == codeNoTier && cfg.Replicas < r.stream.Config.Replicas:
		cfg.Replicas = r.stream.Config.Replicas // the account has a tier for that many
		return r.create(ctx, cfg)
	case c == codeMaxConsumers:
		return info, fmt.Errorf("create a consumer: %w: raise max_consumers on the stream or the account, or delete consumers", err)
	case err != nil:
		return info, fmt.Errorf("create a consumer: %w", err)
	}
	return info, nil
}

func (r *reading) remove(ctx context.Context, name string) error {
	err := r.s.api(ctx, "CONSUMER.DELETE."+r.stream.Config.Name+"."+name, nil, nil)
	if err != nil && code(err) != codeNoConsumer {
		return fmt.Errorf("delete consumer %s: %w", name, err)
	}
	return nil
}

// discard deletes a passing consumer in the background. One with a granted
// name is left to expire, since a late delete could hit its successor.
func (r *reading) discard(cfg consumerConfig) {
	if cfg.Durable == "" && r.granted == "" {
		op := "CONSUMER.DELETE." + r.stream.Config.Name + "." + cfg.Name
		go func() { _ = r.s.api(r.s.ctx, op, nil, nil) }() // else it expires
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

// delivery is a message with what its reply subject says of it.
type delivery struct {
	transport.Delivery
	number  uint64 // among the consumer's deliveries
	pending uint64 // how many more the consumer had then
	payload int    // bytes of headers and data
}

// parseDelivery reads a reply subject that ends in
// <times delivered>.<stream seq>.<consumer seq>.<timestamp>.<pending>.
func parseDelivery(m *nats.Msg) (delivery, error) {
	const short, long = 9, 11 // without and with a domain and an account
	parts := strings.Split(m.Reply, ".")
	if len(parts) != short && len(parts) < long {
		return delivery{}, fmt.Errorf("a message on %q did not come from a consumer", m.Subject)
	}
	var numbers [4]uint64
	for i, part := range parts[min(len(parts), long)-len(numbers):][:len(numbers)] {
		var err error
		if numbers[i], err = strconv.ParseUint(part, 10, 64); err != nil {
			return delivery{}, fmt.Errorf("a message on %q did not come from a consumer: %w", m.Subject, err)
		}
	}
	d := delivery{number: numbers[1], pending: numbers[3], payload: m.Size() - len(m.Subject) - len(m.Reply)}
	d.Seq, d.Time = numbers[0], time.Unix(0, int64(numbers[2])).UTC()
	d.Message = messageOf(m)
	delete(d.Headers, transport.OmittedHeader) // only the link may say that
	return d, nil
}

// messageOf keeps the first value of each header.
func messageOf(m *nats.Msg) transport.Message {
	out := transport.Message{Subject: m.Subject, Data: m.Data}
	if len(m.Header) > 0 {
		out.Headers = make(map[string]string, len(m.Header))
		for name, values := range m.Header {
			out.Headers[name] = values[0]
		}
	}
	return out
}
