package client

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	v5 "github.com/eclipse/paho.golang/packets"
)

const (
	// MaxPacket is the protocol's own limit on a packet.
	MaxPacket = 1<<28 - 1
	// maxControl limits a packet that is not a message.
	maxControl = 256 << 10
	// maxProperties is the size in bytes up to which a message's properties are read.
	maxProperties = 256 << 10
)

var errMalformed = errors.New("the broker sent a malformed packet")

// Message is what a broker delivers.
type Message struct {
	Topic string
	// Payload is the first [Config.MaxPayload] of Size bytes.
	Payload []byte
	Size    int
	// RestSum is the SHA-256 of the bytes that Payload lacks, if it lacks any.
	RestSum []byte

	// ID is the packet's, and zero at QoS 0.
	ID  uint16
	QoS byte
	// Retained marks a copy that was sent because of a new subscription, and
	// Duplicate a message that the broker has tried to send before.
	Retained, Duplicate bool

	ContentType string
	Properties  []Property
	Correlation []byte
	// PropertiesUnread says that they were malformed, or over 256 KiB.
	PropertiesUnread bool
	// Subscription is the ID of the one subscription that the broker sent the
	// message for. It is zero if the broker named none, or several.
	Subscription int
}

// Property is a user property. Names may repeat.
type Property struct{ Name, Value string }

// A header starts each packet. Its length is that of the rest.
type header struct {
	kind, flags byte
	length      int
}

func readHeader(in *bufio.Reader) (header, error) {
	first, err := in.ReadByte()
	if err != nil {
		return header{}, err
	}
	length, err := readLength(in)
	return header{kind: first >> 4, flags: first & 0xF, length: length}, err
}

// readLength reads MQTT's variable byte integer, which is a short uvarint.
func readLength(in io.ByteReader) (int, error) {
	n, err := binary.ReadUvarint(in)
	if err != nil {
		return 0, err
	}
	if n > MaxPacket {
		return 0, fmt.Errorf("%w: a length of %d", errMalformed, n)
	}
	return int(n), nil
}

func readBody(in io.Reader, head header) ([]byte, error) {
	if head.length > maxControl {
		return nil, fmt.Errorf("%w: type %d, of %d bytes", errMalformed, head.kind, head.length)
	}
	body := make([]byte, head.length)
	_, err := io.ReadFull(in, body)
	return body, err
}

// fields reads within one packet. After an error it reads nothing more.
type fields struct {
	in   *bufio.Reader
	left int
	err  error
}

// claim reports whether n more bytes are to be read.
func (f *fields) claim(n int) bool {
	if f.err == nil && n > f.left {
		f.err = fmt.Errorf("%w: a field runs past its end", errMalformed)
	}
	f.left -= n
	return f.err == nil
}

func (f *fields) bytes(n int) []byte {
	if !f.claim(n) {
		return nil
	}
	b := make([]byte, n)
	_, f.err = io.ReadFull(f.in, b)
	return b
}

func (f *fields) copyTo(w io.Writer, n int) {
	if f.claim(n) {
		_, f.err = io.CopyN(w, f.in, int64(n))
	}
}

func (f *fields) ReadByte() (b byte, err error) {
	if f.claim(1) {
		b, f.err = f.in.ReadByte()
	}
	return b, f.err
}

func (f *fields) uint16() uint16 {
	b := f.bytes(2)
	if f.err == nil {
		return binary.BigEndian.Uint16(b)
	}
	return 0
}

// readMessage reads the rest of a PUBLISH, in memory that does not grow with it.
func readMessage(in *bufio.Reader, head header, version Version, maxPayload int) (*Message, error) {
	m := &Message{Retained: head.flags&1 != 0, QoS: head.flags >> 1 & 3, Duplicate: head.flags&8 != 0}
	if m.QoS > 2 {
		return nil, fmt.Errorf("%w: QoS %d", errMalformed, m.QoS)
	}
	f := &fields{in: in, left: head.length}
	m.Topic = string(f.bytes(int(f.uint16())))
	if m.QoS > 0 {
		m.ID = f.uint16()
	}
	if version == V5 {
		length, err := readLength(f)
		switch {
		case err != nil:
			return nil, err
		case length > maxProperties:
			f.copyTo(io.Discard, length)
			m.PropertiesUnread = true
		case length > 0:
			m.setProperties(f.bytes(length))
		}
	}
	m.Size = f.left
	m.Payload = f.bytes(min(m.Size, maxPayload))
	if f.left > 0 {
		rest := sha256.New()
		f.copyTo(rest, f.left)
		m.RestSum = rest.Sum(nil)
	}
	if f.err != nil {
		return nil, f.err
	}
	return m, nil
}

// setProperties does not fail, since the broker would send the message again
// for ever.
func (m *Message) setProperties(encoded []byte) {
	var p v5.Properties
	framed := append(binary.AppendUvarint(nil, uint64(len(encoded))), encoded...)
	if err := p.Unpack(bytes.NewBuffer(framed), v5.PUBLISH); err != nil {
		m.PropertiesUnread = true
		return
	}
	m.ContentType, m.Correlation = p.ContentType, p.CorrelationData
	for _, u := range p.User {
		m.Properties = append(m.Properties, Property{Name: u.Key, Value: u.Value})
	}
	if p.SubscriptionIdentifier == nil {
		return
	}
	// Paho keeps the last of several IDs. Then what it kept packs shorter.
	if kept, err := p.Pack(v5.PUBLISH); err == nil && len(kept) == len(encoded) {
		m.Subscription = *p.SubscriptionIdentifier
	}
}
