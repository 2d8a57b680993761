package deflated

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"testing"

	"pgregory.net/rapid"
)

// wire is a connection that keeps what is written until it is read.
type wire struct {
	net.Conn
	bytes  bytes.Buffer
	writes int
}

func (w *wire) Read(p []byte) (int, error) { return w.bytes.Read(p) }

func (w *wire) Write(p []byte) (int, error) {
	w.writes++
	return w.bytes.Write(p)
}

func noise(seed byte, n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(b)
	return b
}

func TestAnyWritesAreReadBackWhateverTheirSizes(t *testing.T) {
	t.Parallel()
	sizes := rapid.OneOf(rapid.IntRange(0, 300), rapid.IntRange(0, 3*MaxText),
		rapid.SampledFrom([]int{longText, windowSize - 1, windowSize, windowSize + 1, MaxText - 1, MaxText, MaxText + 1}))
	rapid.Check(t, func(t *rapid.T) {
		w := &wire{}
		from, to := Client(w), Server(w)
		if rapid.Bool().Draw(t, "down") {
			from, to = to, from
		}
		var sent, got []byte
		for range rapid.IntRange(1, 12).Draw(t, "writes") {
			text := noise(rapid.ByteMax(3).Draw(t, "seed"), sizes.Draw(t, "size"))
			switch rapid.IntRange(0, 3).Draw(t, "kind") {
			case 0:
				for i := range text {
					text[i] = '0' + text[i]%4
				}
			case 1:
				copy(text, presetUp+presetDown)
			case 2:
				copy(text, last(sent, sizes.Draw(t, "back")))
			}
			if n, err := from.Write(text); n != len(text) || err != nil {
				t.Fatalf("wrote %d of %d bytes: %v", n, len(text), err)
			}
			sent = append(sent, text...)
			// All that is written can be read, with no later write.
			for p := make([]byte, 1+sizes.Draw(t, "read")); len(got) < len(sent); {
				n, err := to.Read(p)
				if err != nil {
					t.Fatalf("after %d of %d bytes: %v", len(got), len(sent), err)
				}
				got = append(got, p[:n]...)
			}
		}
		if rest, err := io.ReadAll(to); !bytes.Equal(got, sent) || len(rest) > 0 || err != nil {
			t.Fatalf("the text differs, or %d bytes follow it: %v", len(rest), err)
		}
	})
}
