// Package pack owns the format of packs, and of the progress that a hub
// records for them. docs/reference/packing.md describes both. It knows no broker.
package pack

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

const (
	magic = "EPK"
	// Version is the newest format that this release reads and writes.
	Version = 1

	// MaxMessages limits the messages of a pack.
	MaxMessages = 8192
	// MaxSize limits the sum of their [Size].
	MaxSize = 4 << 20
	// MaxBytes limits a pack as it is sent, to the default max_payload of a server.
	MaxBytes = 1 << 20
	// window is how far back the frame may refer.
	window = 256 << 10
)

// Point is a pack's position in a run. A run is a series of packs, numbered from
// 1, that are unpacked in order and up to the first that is missing.
type Point struct{ Run, N uint64 }

// Head is the part of a pack that is not compressed.
type Head struct {
	Point
	// The first pack of a run says what it must not overtake: the pack After,
	// or if that is zero, the message at Base in the messages' own stream.
	After Point
	Base  transport.Anchor

	Count, Size int
}

// ID returns the ID of a pack, which is also its checksum.
func ID(pack []byte) string {
	sum := sha256.Sum256(pack)
	return base64.RawURLEncoding.EncodeToString(sum[:15])
}

func (h *Head) encode() []byte {
	w := append(record.Writer(magic), Version)
	w.Uint(h.Run)
	w.Uint(h.N)
	if h.N == 1 {
		w.Uint(h.After.Run)
		w.Uint(h.After.N)
		writeAnchor(&w, h.Base)
	}
	w.Uint(uint64(h.Count))
	w.Uint(uint64(h.Size))
	return w
}

// Pack is a pack whose head was read.
type Pack struct {
	Head
	frame []byte
}

// Open checks data against the ID that it came with, and reads its head.
func Open(id string, data []byte) (Pack, error) {
	rest, ok := bytes.CutPrefix(data, []byte(magic))
	switch {
	case !ok || len(rest) == 0 || rest[0] == 0:
		return Pack{}, damaged("it does not start like a pack")
	case rest[0] > Version:
		return Pack{}, fmt.Errorf("%w: the pack has version %d, and this hub reads up to %d: upgrade the hub", store.ErrNewerFormat, rest[0], Version)
	case id != ID(data):
		return Pack{}, damaged("its contents do not match its ID")
	}
	var p Pack
	r := record.Read(rest[1:])
	count, size := p.read(r)
	p.frame = r.Bytes()
	switch {
	case r.Err() != nil || r.More() || p.N == 0 || count == 0:
		return Pack{}, damaged("its head is malformed")
	case count > MaxMessages || size > MaxSize:
		return Pack{}, fmt.Errorf("%w: the pack holds %d messages of %d bytes, and the limits are %d and %d", store.ErrTooLarge, count, size, MaxMessages, MaxSize)
	}
	p.Count, p.Size = int(count), int(size)
	return p, nil
}

// read reads the head but for its count and size, which are yet to be checked.
func (h *Head) read(r *record.Reader) (count, size uint64) {
	h.Point = Point{Run: r.Uint(), N: r.Uint()}
	if h.N == 1 {
		h.After, h.Base = Point{Run: r.Uint(), N: r.Uint()}, readAnchor(r)
	}
	return r.Uint(), r.Uint()
}

// MaxHead is more than any pack takes for its head.
const MaxHead = 128

// Claimed returns what the start of a pack says of it, unchecked but within the limits.
func Claimed(start []byte) (h Head) {
	count, size := h.read(record.Read(start[min(len(magic)+1, len(start)):]))
	h.Count, h.Size = int(min(count, MaxMessages)), int(min(size, MaxSize))
	return h
}

func damaged(why string) error { return fmt.Errorf("%w pack: %s", store.ErrCorrupt, why) }

// textCost is the most that a text or a payload takes beyond its own bytes,
// so that no pack's columns are larger than its size.
const textCost = 8

// Size is what m counts toward [MaxSize].
func Size(m transport.Message) int {
	text := len(m.Subject) + len(m.Data)
	for name, value := range m.Headers {
		text += len(name) + len(value)
	}
	return SizeOf(text, len(m.Headers))
}

// SizeOf is the [Size] of a message that has so many headers, and so many bytes
// of subject, data, and the names and values of those headers.
func SizeOf(text, headers int) int { return text + (1+headers)*4*textCost }

// Check says why m cannot be in a pack of the node whose subjects start with
// prefix. A hub publishes with its own rights, so a pack must not do what its
// node could not.
func Check(m transport.Message, prefix string) error {
	if rest, ok := strings.CutPrefix(m.Subject, prefix); !ok || !strings.HasPrefix(rest, ".") {
		return fmt.Errorf("it speaks for another node: subject %.80q is not under %s", m.Subject, prefix)
	}
	if err := subject.Check(m.Subject); err != nil {
		return errors.New("a subject in it is malformed or too long")
	}
	const brokers = "nats-"
	for name, value := range m.Headers {
		switch {
		case name == wire.ID:
		case name == "" || strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' || r == ':' }):
			return fmt.Errorf("the header name %.80q is malformed", name)
		case len(name) >= len(brokers) && strings.EqualFold(name[:len(brokers)], brokers):
			return fmt.Errorf("the header %.80q would instruct the broker", name)
		}
		if strings.ContainsAny(value, "\r\n") {
			return fmt.Errorf("the header %.80q holds a line break", name)
		}
	}
	return nil
}

// writeAnchor leaves out the stream, which the reader knows, and the ID: the
// time alone tells a message from any other at its sequence.
func writeAnchor(w *record.Writer, a transport.Anchor) {
	w.Uint(a.Seq)
	for _, t := range []time.Time{a.Created, a.Time} {
		if t.IsZero() {
			w.Int(0)
		} else {
			w.Int(t.UnixNano())
		}
	}
}

func readAnchor(r *record.Reader) transport.Anchor {
	a := transport.Anchor{Seq: r.Uint()}
	for _, t := range []*time.Time{&a.Created, &a.Time} {
		if nanos := r.Int(); nanos != 0 {
			*t = time.Unix(0, nanos).UTC()
		}
	}
	return a
}

var decoder = sync.OnceValues(func() (*zstd.Decoder, error) {
	return zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderMaxMemory(2*MaxSize))
})

var errOutgrown = fmt.Errorf("%w: the pack unpacks to more than its head says", store.ErrTooLarge)

// Messages unpacks p for the node whose subjects start with prefix. It returns
// all or nothing, in memory that is proportional to p.Size.
func (p *Pack) Messages(prefix string) ([]transport.Message, error) {
	d, err := decoder()
	if err != nil {
		return nil, err
	}
	body, err := d.DecodeAll(p.frame, make([]byte, 0, p.Size+Overhead))
	if errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		return nil, errOutgrown
	} else if err != nil {
		return nil, damaged(err.Error())
	}
	messages, err := p.decode(body)
	if err != nil {
		return nil, err
	}
	for i, m := range messages {
		if err := Check(m, prefix); err != nil {
			return nil, fmt.Errorf("%w pack: message %d: %w", store.ErrInvalid, i+1, err)
		}
	}
	return messages, nil
}

func (p *Pack) decode(body []byte) ([]transport.Message, error) {
	whole := record.Read(body)
	columns, payloads := record.Read(whole.Bytes()), whole.Bytes()
	column := func() *columnReader { return &columnReader{r: record.Read(columns.Bytes())} }
	subjects, ids, headers, lengths := column(), column(), column(), column()

	messages := make([]transport.Message, p.Count)
	left := p.Size
	for i := range messages {
		m := &messages[i]
		m.Subject = subjects.next()
		length := lengths.r.Uint()
		if length > uint64(len(payloads)) {
			return nil, damaged("its payloads are cut short")
		}
		m.Data, payloads = payloads[:length:length], payloads[length:]
		left -= Size(*m)

		shape := headers.r.Uint()
		if shape != 0 {
			m.Headers = map[string]string{}
		}
		set := func(name, value string) {
			m.Headers[name] = value
			left -= len(name) + len(value) + 4*textCost
		}
		if shape&1 != 0 {
			set(wire.ID, ids.next())
		}
		// A few bytes can repeat a long stem, so each header is counted.
		for n := shape >> 1; n > 0 && left >= 0; n-- {
			set(headers.next(), headers.next())
		}
		if left < 0 {
			return nil, errOutgrown
		}
	}
	if whole.Err() != nil || whole.More() || columns.Err() != nil || columns.More() || len(payloads) > 0 || left > 0 ||
		!subjects.spent() || !ids.spent() || !headers.spent() || !lengths.spent() {
		return nil, damaged("its columns do not add up")
	}
	return messages, nil
}
