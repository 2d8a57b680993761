package client

import (
	"bytes"
	"context"
	"fmt"
	"math"

	v5 "github.com/eclipse/paho.golang/packets"
	v3 "github.com/eclipse/paho.mqtt.golang/packets"
)

// MaxSubscriptionID is the largest ID that a subscription can have.
const MaxSubscriptionID = 1<<28 - 1

// Subscription is a filter to subscribe to at QoS 1.
type Subscription struct {
	Filter string
	// ID, if not zero, comes back in [Message.Subscription], provided that the
	// broker supports that.
	ID int
}

// Grant is the broker's answer to a subscription: its QoS, or a code of refusal.
type Grant byte

// Refused reports whether the session does not have the subscription.
func (g Grant) Refused() bool { return g >= v5.SubackUnspecifiederror }

// OverQuota reports whether the refusal is for the broker's load, and not for the filter.
func (g Grant) OverQuota() bool { return g == v5.SubackQuotaexceeded }

func (g Grant) String() string {
	return reason(byte(g), (&v5.Suback{Reasons: []byte{byte(g)}}).Reason(0))
}

// Subscribe returns a grant for each subscription, or those that came before an
// error. It sends them all before it waits, as the first answer may lie behind a
// long backlog.
func (c *Conn) Subscribe(ctx context.Context, subscriptions []Subscription) ([]Grant, error) {
	var packets []packet
	var answers []<-chan []byte
	for _, s := range subscriptions {
		id, answer := c.expect()
		packets, answers = append(packets, c.subscribePacket(id, s)), append(answers, answer)
	}
	if err := c.send(packets...); err != nil {
		return nil, err
	}
	var grants []Grant
	for _, answer := range answers {
		codes, err := c.awaitCodes(ctx, answer)
		if err != nil {
			return grants, err
		}
		if len(codes) != 1 {
			return grants, fmt.Errorf("%w: %d answers to one subscription", errMalformed, len(codes))
		}
		grants = append(grants, Grant(codes[0]))
	}
	return grants, nil
}

func (c *Conn) subscribePacket(id uint16, s Subscription) packet {
	if c.session.Version == V311 {
		return (&v3.SubscribePacket{
			FixedHeader: v3.FixedHeader{MessageType: v3.Subscribe, Qos: 1}, MessageID: id, Topics: []string{s.Filter}, Qoss: []byte{1},
		}).Write
	}
	p := &v5.Subscribe{PacketID: id, Subscriptions: []v5.SubOptions{{Topic: s.Filter, QoS: 1}}}
	if s.ID != 0 && c.hasSubscriptionIDs {
		p.Properties = &v5.Properties{SubscriptionIdentifier: &s.ID}
	}
	return packetV5(p)
}

// Unsubscribe reports whether the session is rid of the filter.
func (c *Conn) Unsubscribe(ctx context.Context, filter string) (bool, error) {
	id, answer := c.expect()
	if err := c.send(c.unsubscribePacket(id, filter)); err != nil {
		return false, err
	}
	codes, err := c.awaitCodes(ctx, answer)
	if err != nil {
		return false, err
	}
	return len(codes) == 0 || codes[0] < v5.UnsubackUnspecifiedError, nil
}

// Leave unsubscribes, and waits for no answer.
func (c *Conn) Leave(filters []string) error {
	var packets []packet
	for _, f := range filters {
		packets = append(packets, c.unsubscribePacket(c.NextID(), f))
	}
	return c.send(packets...)
}

func (c *Conn) unsubscribePacket(id uint16, filter string) packet {
	if c.session.Version == V311 {
		return (&v3.UnsubscribePacket{FixedHeader: v3.FixedHeader{MessageType: v3.Unsubscribe, Qos: 1}, MessageID: id, Topics: []string{filter}}).Write
	}
	return packetV5(&v5.Unsubscribe{PacketID: id, Topics: []string{filter}})
}

// NextID returns a packet ID, which comes again after 65,534 others.
func (c *Conn) NextID() uint16 {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastID = c.lastID%math.MaxUint16 + 1
	return c.lastID
}

// expect chooses a request's packet ID.
func (c *Conn) expect() (uint16, <-chan []byte) {
	id, answer := c.NextID(), make(chan []byte, 1)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.requests[id] = answer
	return id, answer
}

func (c *Conn) answer(id uint16, body []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if answer, ok := c.requests[id]; ok {
		answer <- body
		delete(c.requests, id)
	}
}

// awaitCodes returns the codes in an answer, which follow its ID and its properties.
func (c *Conn) awaitCodes(ctx context.Context, answer <-chan []byte) ([]byte, error) {
	body, err := c.await(ctx, answer)
	if err != nil {
		return nil, err
	}
	rest := bytes.NewBuffer(body[2:])
	if c.session.Version == V5 {
		length, err := readLength(rest)
		if err != nil {
			return nil, fmt.Errorf("%w: %w", errMalformed, err)
		}
		rest.Next(length)
	}
	return rest.Bytes(), nil
}

func (c *Conn) await(ctx context.Context, answer <-chan []byte) ([]byte, error) {
	select {
	case body := <-answer:
		return body, nil
	case <-c.open.Done():
		return nil, ErrClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
