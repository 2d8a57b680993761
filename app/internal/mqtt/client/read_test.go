package client

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"io"
	"runtime"
	"strings"
	"testing"
)

func read(from io.Reader, version Version, maxPayload int) (*Message, error) {
	in := bufio.NewReader(from)
	head, err := readHeader(in)
	if err != nil {
		return nil, err
	}
	return readMessage(in, head, version, maxPayload)
}

// publish starts a PUBLISH in MQTT 5 on the topic t, at QoS 1 with the ID 7.
func publish(properties string, payloadSize int) []byte {
	start := append(binary.AppendUvarint([]byte("\x00\x01t\x00\x07"), uint64(len(properties))), properties...)
	return append(binary.AppendUvarint([]byte{0x32}, uint64(len(start)+payloadSize)), start...)
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

func TestAHugeMessageIsReadInLittleMemory(t *testing.T) {
	const size, kept = 100_000_000, 1000
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	m, err := read(io.MultiReader(bytes.NewReader(publish("", size)), zeros{}), V5, kept)
	runtime.ReadMemStats(&after)
	if err != nil || m.Topic != "t" || m.ID != 7 || m.Size != size || len(m.Payload) != kept || len(m.RestSum) != sha256.Size {
		t.Fatalf("got %+v, %v", m, err)
	}
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 1<<20 {
		t.Errorf("it took %d bytes", allocated)
	}
}

func TestThePayloadSurvivesAnyProperties(t *testing.T) {
	for name, c := range map[string]struct {
		properties   string
		unread       bool
		subscription int
	}{
		"one subscription":  {properties: "\x0b\x05", subscription: 5},
		"two subscriptions": {properties: "\x0b\x05\x0b\x06"},
		"unknown":           {properties: "\x7f\x00", unread: true},
		"cut short":         {properties: "\x26\x00\x09a", unread: true},
		"too many":          {properties: strings.Repeat("\x26\x00\x00\x00\x00", maxProperties), unread: true},
	} {
		m, err := read(bytes.NewReader(append(publish(c.properties, 2), "hi"...)), V5, 10)
		if err != nil || string(m.Payload) != "hi" || m.PropertiesUnread != c.unread || m.Subscription != c.subscription {
			t.Errorf("%s: got %+v, %v", name, m, err)
		}
	}
}

func FuzzAMessageIsReadExactlyToItsEnd(f *testing.F) {
	f.Add(append(publish("\x03\x00\x01c\x26\x00\x01k\x00\x01v\x0b\x05", 12), "long payload and more"...), true)
	f.Add([]byte("\x31\x04\x00\x01tp"), false)
	f.Fuzz(func(t *testing.T, packet []byte, isV5 bool) {
		const kept = 8
		version := V311
		if isV5 {
			version = V5
		}
		source := bytes.NewReader(packet)
		in := bufio.NewReader(source)
		head, err := readHeader(in)
		if err != nil {
			return
		}
		before := source.Len() + in.Buffered()
		m, err := readMessage(in, head, version, kept)
		if err != nil {
			return
		}
		if used := before - source.Len() - in.Buffered(); used != head.length || len(m.Payload) != min(m.Size, kept) {
			t.Errorf("read %d of %d bytes, and got %+v", used, head.length, m)
		}
	})
}
