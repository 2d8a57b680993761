package client

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	v5 "github.com/eclipse/paho.golang/packets"
	v3 "github.com/eclipse/paho.mqtt.golang/packets"

	"github.com/edgepost/edgepost/internal/backoff"
)

var (
	// ErrTakenOver is the broker's word that another client has the same ID.
	ErrTakenOver = errors.New("another client took the session over")
	// ErrClosed is what a request gives if the connection ends before its answer.
	ErrClosed = errors.New("the connection is closed")
)

// Conn is one connection. One goroutine calls Receive, and any may call the
// rest. What it leaves unacknowledged, the broker sends on the next one.
type Conn struct {
	socket             net.Conn
	in                 *bufio.Reader
	session            Session
	maxPayload         int
	keepAlive          time.Duration
	hasSubscriptionIDs bool

	// open ends when the connection is closed.
	open    context.Context
	end     context.CancelFunc
	writing sync.Mutex

	mu sync.Mutex
	// requests wait for the body of their answer, by packet ID.
	requests map[uint16]chan<- []byte
	lastID   uint16
}

// Session tells how the broker accepted the connection.
func (c *Conn) Session() Session { return c.session }

// Receive returns the next message. Answers to requests come in line with the
// messages, so a request returns only while Receive is being called. The
// connection stays alive however long it is not.
func (c *Conn) Receive() (*Message, error) {
	m, _, err := c.Next()
	if m == nil && err == nil {
		err = fmt.Errorf("%w: it acknowledges a message that was not sent", errMalformed)
	}
	return m, err
}

// Next is Receive for a client that publishes. It returns a message, or else the
// answer to a [Publication], in the order in which the broker sent them.
func (c *Conn) Next() (*Message, Verdict, error) {
	for {
		head, err := readHeader(c.in)
		if err != nil {
			return nil, Verdict{}, err
		}
		if head.kind == v5.PUBLISH {
			m, err := readMessage(c.in, head, c.session.Version, c.maxPayload)
			return m, Verdict{}, err
		}
		body, err := readBody(c.in, head)
		if err != nil {
			return nil, Verdict{}, err
		}
		if head.kind == v5.PUBACK && len(body) >= 2 {
			return nil, verdictIn(body), nil
		}
		if err := c.handle(head.kind, body); err != nil {
			return nil, Verdict{}, err
		}
	}
}

// Farewell is the code with which an MQTT 5 broker has ended a connection.
type Farewell byte

func (f Farewell) Error() string {
	return "the broker left with " + reason(byte(f), (&v5.Disconnect{ReasonCode: byte(f)}).Reason())
}

func (c *Conn) handle(kind byte, body []byte) error {
	switch {
	case kind == v5.PINGRESP:
		c.answer(pingID, nil)
		return nil
	case kind == v5.DISCONNECT && len(body) == 0:
		return io.EOF
	case kind == v5.DISCONNECT && body[0] == v5.DisconnectSessionTakenOver:
		return ErrTakenOver
	case kind == v5.DISCONNECT:
		return Farewell(body[0])
	case kind == v5.PUBREL && len(body) >= 2:
		return c.send((&v3.PubcompPacket{FixedHeader: v3.FixedHeader{MessageType: v3.Pubcomp}, MessageID: binary.BigEndian.Uint16(body)}).Write)
	case (kind == v5.SUBACK || kind == v5.UNSUBACK) && len(body) >= 2:
		c.answer(binary.BigEndian.Uint16(body), body)
		return nil
	}
	return fmt.Errorf("%w: type %d, of %d bytes", errMalformed, kind, len(body))
}

// Ack acknowledges messages that came on this connection, in one write.
func (c *Conn) Ack(messages ...*Message) error {
	// The short form of an acknowledgement is the same in both versions.
	var acks []packet
	for _, m := range messages {
		switch m.QoS {
		case 1:
			acks = append(acks, (&v3.PubackPacket{FixedHeader: v3.FixedHeader{MessageType: v3.Puback}, MessageID: m.ID}).Write)
		case 2:
			acks = append(acks, (&v3.PubrecPacket{FixedHeader: v3.FixedHeader{MessageType: v3.Pubrec}, MessageID: m.ID}).Write)
		}
	}
	return c.send(acks...)
}

// Disconnect asks the broker to end the connection. Once Receive has failed
// after that, the broker has read all that was sent before.
func (c *Conn) Disconnect() error { return c.send(v3.NewControlPacket(v3.Disconnect).Write) }

// Close ends the connection at once, and with it each call that waits.
func (c *Conn) Close() {
	c.end()
	_ = c.socket.Close()
}

// Closed reports whether Close was called, or a write has failed.
func (c *Conn) Closed() bool { return c.open.Err() != nil }

// A packet writes itself.
type packet func(io.Writer) error

func packetV5(p io.WriterTo) packet {
	return func(w io.Writer) error {
		_, err := p.WriteTo(w)
		return err
	}
}

// send closes the connection if the write fails, as half a packet may be out.
func (c *Conn) send(packets ...packet) error {
	var out bytes.Buffer
	for _, write := range packets {
		if err := write(&out); err != nil {
			return err
		}
	}
	c.writing.Lock()
	defer c.writing.Unlock()
	err := c.socket.SetWriteDeadline(time.Now().Add(c.patience()))
	if err == nil {
		_, err = out.WriteTo(c.socket)
	}
	if err != nil {
		c.Close()
		return fmt.Errorf("%w: %w", ErrClosed, err)
	}
	return nil
}

// patience is how long the broker may be silent, or leave a write unread.
func (c *Conn) patience() time.Duration { return c.keepAlive + connectTimeout }

type readFunc func([]byte) (int, error)

func (f readFunc) Read(p []byte) (int, error) { return f(p) }

// read times the broker's silence only while someone listens, so a caller who
// is slow to call Receive does not take the broker for dead.
func (c *Conn) read(p []byte) (int, error) {
	if err := c.socket.SetReadDeadline(time.Now().Add(c.patience())); err != nil {
		return 0, err
	}
	return c.socket.Read(p)
}

// pingID stands for the packet ID that a ping lacks. No packet has it.
const pingID = 0

// Ping returns once the broker has answered a ping. Only one call may wait at a time.
func (c *Conn) Ping(ctx context.Context) error {
	answer := make(chan []byte, 1)
	c.mu.Lock()
	c.requests[pingID] = answer
	c.mu.Unlock()
	if err := c.send(v3.NewControlPacket(v3.Pingreq).Write); err != nil {
		return err
	}
	_, err := c.await(ctx, answer)
	return err
}

func (c *Conn) ping() {
	for backoff.Sleep(c.open, c.keepAlive*3/4) {
		_ = c.send(v3.NewControlPacket(v3.Pingreq).Write) // a failure closes the connection
	}
}
