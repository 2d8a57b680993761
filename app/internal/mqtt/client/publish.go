package client

import (
	"encoding/binary"

	v5 "github.com/eclipse/paho.golang/packets"
	v3 "github.com/eclipse/paho.mqtt.golang/packets"
)

// Publication is a message to publish at QoS 1.
type Publication struct {
	// ID comes from [Conn.NextID].
	ID      uint16
	Topic   string
	Payload []byte
	Retain  bool

	// MQTT 3.1.1 carries none of these.
	ContentType, ResponseTopic string
	Correlation                []byte
	Properties                 []Property
}

// Verdict is the broker's answer to the publication with its ID. In MQTT 3.1.1 it
// is never a refusal.
type Verdict struct {
	ID   uint16
	Code byte
}

// Refused reports whether the broker has not taken the message.
func (v Verdict) Refused() bool { return v.Code >= v5.PubackUnspecifiedError }

// String takes the code's name from those of a DISCONNECT, which are the same and more.
func (v Verdict) String() string {
	return reason(v.Code, (&v5.Disconnect{ReasonCode: v.Code}).Reason())
}

func verdictIn(body []byte) Verdict {
	v := Verdict{ID: binary.BigEndian.Uint16(body)}
	if len(body) > 2 {
		v.Code = body[2]
	}
	return v
}

// Publish sends messages in one write. Their verdicts come from [Conn.Next].
func (c *Conn) Publish(all []*Publication) error {
	packets := make([]packet, len(all))
	for i, p := range all {
		packets[i] = c.publishPacket(p)
	}
	return c.send(packets...)
}

// Size returns the length of p's packet. It fails if MQTT has no packet so long.
func (c *Conn) Size(p *Publication) (int, error) {
	var n counter
	err := c.publishPacket(p)(&n)
	return int(n), err
}

type counter int

func (n *counter) Write(p []byte) (int, error) {
	*n += counter(len(p))
	return len(p), nil
}

func (c *Conn) publishPacket(p *Publication) packet {
	if c.session.Version == V311 {
		header := v3.FixedHeader{MessageType: v3.Publish, Qos: 1, Retain: p.Retain}
		return (&v3.PublishPacket{FixedHeader: header, MessageID: p.ID, TopicName: p.Topic, Payload: p.Payload}).Write
	}
	properties := &v5.Properties{ContentType: p.ContentType, ResponseTopic: p.ResponseTopic, CorrelationData: p.Correlation}
	for _, u := range p.Properties {
		properties.User = append(properties.User, v5.User{Key: u.Name, Value: u.Value})
	}
	return packetV5(&v5.Publish{PacketID: p.ID, QoS: 1, Retain: p.Retain, Topic: p.Topic, Payload: p.Payload, Properties: properties})
}
