package deflated

import (
	"bytes"
	"compress/flate"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"strings"
	"testing"
)

// deflate makes a frame's body as docs/reference/formats.md says, with another
// library than the writer's.
func deflate(dictionary string, text []byte) []byte {
	var b bytes.Buffer
	w, _ := flate.NewWriterDict(&b, flate.BestCompression, []byte(dictionary))
	_, _ = w.Write(text)
	_ = w.Flush()
	return b.Bytes()[:b.Len()-4]
}

func frame(body []byte) []byte {
	return append(binary.AppendUvarint(nil, uint64(2*len(body))), body...)
}

func storedFrame(text string) []byte {
	return append(binary.AppendUvarint(nil, uint64(2*len(text)+1)), text...)
}

func serverOf(stream []byte) *Conn { return Server(&wire{bytes: *bytes.NewBuffer(stream)}) }

func TestAStreamThatFollowsTheManualIsRead(t *testing.T) {
	t.Parallel()
	var long []byte
	for i := 0; len(long) < 16381; i++ {
		long = append(long, reading(i)...)
	}
	long = long[:16381]
	window := long[len(long)-8192:]
	got, err := io.ReadAll(serverOf(slices.Concat(
		frame(deflate(presetUp, login("secret"))),
		frame(deflate(presetUp, long)),
		storedFrame("PING\r\n"),
		frame(deflate(presetUp+string(window), slices.Concat(login("other"), window))),
	)))
	if want := slices.Concat(login("secret"), long, []byte("PING\r\n"), login("other"), window); err != nil || !bytes.Equal(got, want) {
		t.Errorf("read %d bytes that are not the %d written: %v", len(got), len(want), err)
	}
}

var damaged = []struct {
	stream []byte
	cause  string
}{
	{[]byte{0}, "a frame has 0 bytes"},
	{[]byte{storedBit}, "a frame has 0 bytes"},
	{storedFrame(strings.Repeat("x", MaxText+1)), "a frame has 16382 bytes"},
	{[]byte{0xff, 0xff, 0x7f}, "a frame has 1048575 bytes"},
	{[]byte{0x80, 0x80, 0x80, 1}, "header has more than 3 bytes"},
	{frame([]byte{0xff, 0xff}), "does not inflate"},
	{frame(deflate("", reading(1))[:40]), "does not inflate"},
	{frame(deflate(string(noise(1, 30_000)), noise(1, 100))), "does not inflate"}, // refers to text before the preset
	{frame(deflate("", make([]byte, MaxText+1))), "inflates to more than 16381 bytes"},
	{frame(deflate("", make([]byte, 8<<20))), "inflates to more than 16381 bytes"},
	{frame(deflate("", nil)), "inflates to nothing"},
	{frame([]byte("\x01\x01\x00\xfe\xffx")), "goes on after its last block"},
}

func TestDamageEndsTheStreamForGoodAndNamesItsCause(t *testing.T) {
	t.Parallel()
	for _, d := range damaged {
		c := serverOf(slices.Concat(storedFrame("before"), d.stream, storedFrame("after")))
		got, err := io.ReadAll(c)
		if string(got) != "before" || !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), d.cause) {
			t.Errorf("want %q, but read %.20q: %v", d.cause, got, err)
		}
		if n, again := c.Read(make([]byte, 10)); n > 0 || !errors.Is(again, ErrDamaged) {
			t.Errorf("after %q, read %d bytes more: %v", d.cause, n, again)
		}
	}
}

func TestACutFrameGivesNoTextAndIsNoDamage(t *testing.T) {
	t.Parallel()
	for _, whole := range [][]byte{frame(deflate("", reading(1))), storedFrame(string(reading(1)))} {
		for n := 1; n < len(whole); n++ {
			got, err := io.ReadAll(serverOf(whole[:n]))
			if len(got) > 0 || !errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, ErrDamaged) {
				t.Fatalf("cut after %d bytes, read %q: %v", n, got, err)
			}
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, d := range damaged {
		f.Add(d.stream)
	}
	f.Add(slices.Concat(frame(deflate(presetUp, login("secret"))), frame(deflate(presetUp, reading(1))),
		storedFrame("PING\r\n"), frame(deflate(presetUp+string(reading(1)), reading(2)))))
	sound := frame(deflate(presetUp, reading(3)))
	f.Fuzz(func(t *testing.T, stream []byte) {
		c, p := serverOf(stream), make([]byte, 2*MaxText)
		for {
			n, err := c.Read(p)
			if n > MaxText || (n == 0) == (err == nil) || cap(c.in.window.recent) > windowSize {
				t.Fatalf("read %d bytes, with a window of %d: %v", n, cap(c.in.window.recent), err)
			}
			if errors.Is(err, ErrDamaged) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
				break
			} else if err != nil {
				t.Fatal(err)
			}
		}
		// The next stream gets the same inflater from the pool.
		if got, err := io.ReadAll(serverOf(sound)); err != nil || !bytes.Equal(got, reading(3)) {
			t.Fatalf("another stream then read %q: %v", got, err)
		}
	})
}

// Ends with different presets would read other text than was written.
func TestThePresetsChangeOnlyWithTheProtocolsName(t *testing.T) {
	t.Parallel()
	got := fmt.Sprintf("%s %08x %08x", Protocol, crc32.ChecksumIEEE([]byte(presetUp)), crc32.ChecksumIEEE([]byte(presetDown)))
	if want := "edgepost/1 1814addd b84b3e32"; got != want {
		t.Errorf("got %s, and released nodes have %s", got, want)
	}
}
