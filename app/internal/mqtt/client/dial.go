// Package client is one connection to an MQTT broker, in MQTT 5 or 3.1.1. It
// owns the choice of version, the keep-alive and the framing. It knows nothing
// of outboxes, and does not reconnect.
//
// Paho's codecs write the packets and read their properties. Its clients are
// not used, because each speaks one version and reads a packet whole, which
// lets any publisher make a subscriber allocate 256 MB.
package client

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net"
	"strings"
	"time"

	v5 "github.com/eclipse/paho.golang/packets"
	v3 "github.com/eclipse/paho.mqtt.golang/packets"
)

const (
	connectTimeout = 10 * time.Second
	keepAlive      = 30 * time.Second

	// Window is how many messages an MQTT 5 broker may send unacknowledged.
	// Mosquitto drops what fits neither the window nor its queue, such as the
	// retained messages of a large subscription, so the window is wide. It is
	// half of all packet IDs, so that two messages do not come to share one.
	Window = math.MaxInt16
)

// Config says where to connect, and as whom.
type Config struct {
	Address string
	// TLS is nil for plain TCP.
	TLS *tls.Config
	// ClientID names a session, which outlasts the connection unless it is Clean.
	ClientID           string
	Clean              bool
	Username, Password string
	// MaxPayload is the most that is kept of a message's payload.
	MaxPayload int
}

// Version is a version of the protocol, by its number in CONNECT.
type Version byte

// The versions that a connection can speak.
const (
	V311 Version = 4
	V5   Version = 5
)

func (v Version) String() string {
	if v == V5 {
		return "5"
	}
	return "3.1.1"
}

// Session is what the broker said as it accepted a connection.
type Session struct {
	Version Version
	// Resumed says that the broker had kept the session.
	Resumed bool
	// Fleeting says that the broker will end the session with the connection.
	Fleeting bool

	// MaxPacket and MaxInFlight limit what a client publishes. Zero means that the
	// broker has named no limit, as in MQTT 3.1.1.
	MaxPacket, MaxInFlight int
	// NoQoS1 and NoRetain say what the broker does not take.
	NoQoS1, NoRetain bool
}

var (
	errVersion  = errors.New("the broker does not speak this version of MQTT")
	errNoAnswer = errors.New("the broker did not answer")
)

// Dial connects in MQTT 5, or in 3.1.1 if the broker speaks only that.
func Dial(ctx context.Context, cfg Config) (*Conn, error) {
	conn, err := dial(ctx, cfg, V5)
	if errors.Is(err, errVersion) {
		return dial(ctx, cfg, V311)
	}
	if !errors.Is(err, errNoAnswer) {
		return conn, err
	}
	// Some brokers hang up on a version that they do not know, but so does one
	// that is still starting. Only one that is known to run is taken at its word.
	probe, err := dial(ctx, cfg, V311)
	if err != nil {
		return nil, err
	}
	probe.Close()
	if conn, err = dial(ctx, cfg, V5); err != nil {
		conn, err = dial(ctx, cfg, V311)
	}
	if err != nil {
		return nil, err
	}
	conn.session.Resumed = conn.session.Resumed && probe.session.Resumed
	return conn, nil
}

func dial(ctx context.Context, cfg Config, version Version) (*Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	open := new(net.Dialer).DialContext
	if cfg.TLS != nil {
		open = (&tls.Dialer{Config: cfg.TLS}).DialContext
	}
	socket, err := open(ctx, "tcp", cfg.Address)
	if err != nil {
		return nil, err
	}
	return connect(ctx, socket, cfg, version)
}

// connect closes the socket if it fails.
func connect(ctx context.Context, socket net.Conn, cfg Config, version Version) (*Conn, error) {
	c := &Conn{
		socket: socket, session: Session{Version: version}, maxPayload: cfg.MaxPayload, keepAlive: keepAlive,
		requests: map[uint16]chan<- []byte{},
	}
	c.open, c.end = context.WithCancel(context.Background())
	c.in = bufio.NewReaderSize(readFunc(c.read), 32<<10)

	spare := context.AfterFunc(ctx, func() { _ = socket.Close() })
	err := c.handshake(cfg)
	if !spare() {
		err = fmt.Errorf("%w: %w", errNoAnswer, ctx.Err())
	}
	if err != nil {
		_ = socket.Close()
		return nil, fmt.Errorf("connect as %s: %w", cfg.ClientID, err)
	}
	go c.ping()
	return c, nil
}

func (c *Conn) handshake(cfg Config) error {
	if err := c.send(connectPacket(cfg, c.session.Version)); err != nil {
		return fmt.Errorf("%w: %w", errNoAnswer, err)
	}
	head, err := readHeader(c.in)
	if err != nil {
		return fmt.Errorf("%w: %w", errNoAnswer, err)
	}
	if head.kind != v5.CONNACK || head.length < 2 {
		return fmt.Errorf("%w in MQTT: check its port, and whether it needs mqtts://", errNoAnswer)
	}
	body, err := readBody(c.in, head)
	if err != nil {
		return fmt.Errorf("%w: %w", errNoAnswer, err)
	}
	c.session.Resumed = body[0]&1 != 0
	switch code := body[1]; {
	case c.session.Version == V5:
		return c.acceptV5(body)
	case code != v3.Accepted:
		return fmt.Errorf("the broker answered with code %d: %s", code, v3.ConnackReturnCodes[code])
	}
	return nil
}

// acceptV5 reads the answer to a CONNECT in MQTT 5.
func (c *Conn) acceptV5(body []byte) error {
	ack := v5.Connack{ReasonCode: body[1], Properties: &v5.Properties{}}
	switch code := ack.ReasonCode; {
	case len(body) == 2 && code < v5.ConnackUnspecifiedError, // the answer is in MQTT 3
		code == v3.ErrRefusedBadProtocolVersion,
		code >= v5.ConnackMalformedPacket && code <= v5.ConnackUnsupportedProtocolVersion:
		return errVersion
	case code != v5.ConnackSuccess:
		return fmt.Errorf("the broker answered with %s", reason(code, ack.Reason()))
	}
	if err := ack.Unpack(bytes.NewBuffer(body)); err != nil {
		return fmt.Errorf("read the broker's answer: %w", err)
	}
	if seconds := ack.Properties.ServerKeepAlive; seconds != nil && *seconds > 0 {
		c.keepAlive = min(keepAlive, time.Duration(*seconds)*time.Second)
	}
	if seconds := ack.Properties.SessionExpiryInterval; seconds != nil {
		c.session.Fleeting = *seconds == 0
	}
	if size := ack.Properties.MaximumPacketSize; size != nil {
		c.session.MaxPacket = int(min(*size, MaxPacket))
	}
	if n := ack.Properties.ReceiveMaximum; n != nil {
		c.session.MaxInFlight = int(*n)
	}
	c.session.NoQoS1 = ack.Properties.MaximumQOS != nil && *ack.Properties.MaximumQOS == 0
	c.session.NoRetain = ack.Properties.RetainAvailable != nil && *ack.Properties.RetainAvailable == 0
	c.hasSubscriptionIDs = ack.Properties.SubIDAvailable == nil || *ack.Properties.SubIDAvailable == 1
	return nil
}

// reason shortens Paho's text for a code, which goes on to quote the standard.
func reason(code byte, text string) string {
	name, _, _ := strings.Cut(text, " - ")
	return fmt.Sprintf("code %d: %s", code, name)
}

// connectPacket sets no Maximum Packet Size, since the broker would drop what
// is larger without a word.
func connectPacket(cfg Config, version Version) packet {
	seconds := uint16(keepAlive.Seconds())
	if version == V5 {
		expiry := uint32(math.MaxUint32)
		if cfg.Clean {
			expiry = 0
		}
		return packetV5(&v5.Connect{
			ProtocolName: "MQTT", ProtocolVersion: byte(V5), ClientID: cfg.ClientID, KeepAlive: seconds, CleanStart: cfg.Clean,
			UsernameFlag: cfg.Username != "", Username: cfg.Username,
			PasswordFlag: cfg.Password != "", Password: []byte(cfg.Password),
			Properties: &v5.Properties{SessionExpiryInterval: &expiry, ReceiveMaximum: new(uint16(Window))},
		})
	}
	return (&v3.ConnectPacket{
		FixedHeader:  v3.FixedHeader{MessageType: v3.Connect},
		ProtocolName: "MQTT", ProtocolVersion: byte(V311), ClientIdentifier: cfg.ClientID, Keepalive: seconds, CleanSession: cfg.Clean,
		UsernameFlag: cfg.Username != "", Username: cfg.Username,
		PasswordFlag: cfg.Password != "", Password: []byte(cfg.Password),
	}).Write
}
