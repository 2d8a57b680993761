package pack

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

const prefix = "up.n1"

var (
	base  = transport.Anchor{Created: time.Unix(5, 6).UTC(), Seq: 7, Time: time.Unix(8, 9).UTC()}
	first = Head{Point: Point{Run: math.MaxUint64, N: 1}, After: Point{Run: 3, N: 4}, Base: base}
)

func build(t testing.TB, messages ...transport.Message) []byte {
	t.Helper()
	var b Builder
	for _, m := range messages {
		before := b.Len()
		b.Add(m)
		if b.Len()-before > Size(m) {
			t.Fatalf("%+v takes %d bytes, and its size is %d", m, b.Len()-before, Size(m))
		}
	}
	most := b.Len() + Overhead
	data, err := b.Finish(first)
	if err != nil || len(data) > most {
		t.Fatalf("the pack has %d bytes, want %d at most: %v", len(data), most, err)
	}
	return data
}

func unpack(data []byte) ([]transport.Message, error) {
	p, err := Open(ID(data), data)
	if err != nil {
		return nil, err
	}
	return p.Messages(prefix)
}

func wantRoundTrip(t *testing.T, messages ...transport.Message) {
	t.Helper()
	got, err := unpack(build(t, messages...))
	if err != nil || !slices.EqualFunc(got, messages, func(a, b transport.Message) bool {
		return a.Subject == b.Subject && bytes.Equal(a.Data, b.Data) && maps.Equal(a.Headers, b.Headers)
	}) {
		t.Fatalf("packed %+v, and unpacked %+v: %v", messages, got, err)
	}
}

func counted(n int) (messages []transport.Message) {
	for i := range n {
		headers := map[string]string{wire.ID: fmt.Sprint("ep.0123456789abcdef.", 990+i), wire.Event: fmt.Sprint("order-", 2*i)}
		messages = append(messages, transport.Message{Subject: "up.n1.orders", Headers: headers})
	}
	return messages
}

func TestIDsAndHeadersThatCountUpCostNextToNothing(t *testing.T) {
	wantRoundTrip(t, counted(MaxMessages)...)
	if size := len(build(t, counted(MaxMessages)...)); size > 300 {
		t.Errorf("%d empty messages take %d bytes", MaxMessages, size)
	}
}

func TestAHeadIsReadAsItWasWritten(t *testing.T) {
	m := counted(1)[0]
	data := build(t, m)
	want := first
	want.Count, want.Size = 1, Size(m)
	if p, err := Open(ID(data), data); err != nil || p.Head != want {
		t.Errorf("got %+v, %v; want %+v", p.Head, err, want)
	}
}

func TestAPackWrittenFromTheManualIsRead(t *testing.T) {
	columns := "\x0a\x00\x07up.n1.a\x02" + "\x08\x01\x03id.\x0e\x03\x02" + "\x08\x03\x00\x01K\x00\x01v\x01" + "\x02\x02\x01"
	got, err := unpack(framed(t, 2, 209, string(rune(len(columns)))+columns+"\x03abc"))
	const want = "[{up.n1.a map[K:v Nats-Msg-Id:id.7] [97 98]} {up.n1.a map[Nats-Msg-Id:id.8] [99]}]"
	if err != nil || fmt.Sprint(got) != want {
		t.Errorf("got %v, %v", got, err)
	}
}

// framed makes a pack around any body.
func framed(t testing.TB, count, size int, body string) []byte {
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(window))
	if err != nil {
		t.Fatal(err)
	}
	w := record.Writer((&Head{Point: Point{Run: 1, N: 2}, Count: count, Size: size}).encode())
	w.Bytes(encoder.EncodeAll([]byte(body), nil))
	return w
}

func TestAnyChangedOrMissingByteIsNoticed(t *testing.T) {
	data := build(t, counted(3)...)
	for i := range data {
		changed := bytes.Clone(data)
		changed[i] ^= 4
		if _, err := Open(ID(data), changed); err == nil {
			t.Errorf("a change to byte %d went unnoticed", i)
		}
		if _, err := unpack(data[:i]); !errors.Is(err, store.ErrCorrupt) {
			t.Errorf("cut to %d bytes: %v", i, err)
		}
	}
}

func TestPacksThatMustNotBeUnpackedAreRefused(t *testing.T) {
	header := func(name, value string) []byte {
		return build(t, transport.Message{Subject: "up.n1.a", Headers: map[string]string{name: value}})
	}
	for name, c := range map[string]struct {
		data []byte
		want error
	}{
		"newer":             {[]byte("EPK\x02"), store.ErrNewerFormat},
		"too many":          {build(t, counted(MaxMessages+1)...), store.ErrTooLarge},
		"too large":         {framed(t, 1, MaxSize+1, ""), store.ErrTooLarge},
		"larger than said":  {framed(t, 1, 100, string(make([]byte, 1<<20))), store.ErrTooLarge},
		"another node":      {build(t, transport.Message{Subject: "up.n11.a"}), store.ErrInvalid},
		"the bare prefix":   {build(t, transport.Message{Subject: "up.n1"}), store.ErrInvalid},
		"a wildcard":        {build(t, transport.Message{Subject: "up.n1.>"}), store.ErrInvalid},
		"a space":           {build(t, transport.Message{Subject: "up.n1.a b"}), store.ErrInvalid},
		"a broker's header": {header("nATS-TTL", "1s"), store.ErrInvalid},
		"a colon":           {header("A:B", "c"), store.ErrInvalid},
		"a line break":      {header(wire.ID, "a\r\nNats-TTL: 1s"), store.ErrInvalid},
	} {
		if _, err := unpack(c.data); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestProgressKeepsTheLatestRuns(t *testing.T) {
	anchor := base
	anchor.Stream = "UP"
	var p Progress
	for id := range uint64(3 * maxRuns) {
		p.Put(Run{ID: id, Done: 1, Anchor: anchor})
		p.Put(Run{ID: 0, Done: 2, Part: 3, Broken: true, Anchor: anchor})
	}
	data := p.Encode()
	if got, err := DecodeProgress(data, "UP"); err != nil || len(got) != maxRuns || !slices.Equal(got, p) {
		t.Errorf("got %+v, %v; want %+v", got, err, p)
	}
	if _, found := p.Find(1); found {
		t.Error("the oldest run is still there")
	}
	if got, err := DecodeProgress(data[:len(data)-1], "UP"); got != nil || err != nil {
		t.Errorf("damaged progress reads as %+v, %v", got, err)
	}
	if _, err := DecodeProgress([]byte{Version + 1}, "UP"); !errors.Is(err, store.ErrNewerFormat) {
		t.Errorf("newer progress: %v", err)
	}
}

func FuzzMessagesComeOutAsTheyWentIn(f *testing.F) {
	for _, text := range []string{"", "0", "00", "k007", "-1", "999999999999999999", "18446744073709551616", "ep.a.1.r9", "1m30s"} {
		f.Add(text, "1", []byte(text))
	}
	f.Fuzz(func(t *testing.T, a, b string, data []byte) {
		messages := []transport.Message{
			{Subject: "up.n1.s" + b, Headers: map[string]string{wire.ID: a, "X" + b: b}, Data: data},
			{Subject: "up.n1.s"},
			{Subject: "up.n1.s", Headers: map[string]string{wire.ID: b, "X": a}, Data: data},
		}
		if !slices.ContainsFunc(messages, func(m transport.Message) bool { return Check(m, prefix) != nil }) {
			wantRoundTrip(t, messages...)
		}
	})
}

// The input is tried as a whole pack, and as what a frame holds.
func FuzzWhatIsUnpackedKeepsToTheLimits(f *testing.F) {
	f.Add(build(f, counted(3)...), uint8(3), uint16(0))
	f.Add([]byte("\x0f\x09\x00\x07up.n1.a\x00\x01\x00\x01\x01\x01x"), uint8(1), uint16(40))
	f.Add([]byte("\x0f\x00\x00\x09\xfe\xff\xff\xff\xff\xff\xff\xff\x7f\x01\x00\x00"), uint8(1), uint16(9999))
	f.Fuzz(func(t *testing.T, data []byte, count uint8, size uint16) {
		if messages, err := unpack(data); err == nil {
			wantRoundTrip(t, messages...)
		}
		p := Pack{Head: Head{Count: int(count), Size: int(size)}}
		messages, _ := p.decode(data)
		var total int
		for _, m := range messages {
			total += Size(m)
		}
		if total > p.Size {
			t.Errorf("%d bytes came out of a pack of %d", total, p.Size)
		}
	})
}
