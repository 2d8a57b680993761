package deflated

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"runtime"
	"sync"
	"testing"
	"time"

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

// cost returns the bytes that text takes on the wire, as the next write of c.
func cost(t *testing.T, c *Conn, text []byte) int {
	t.Helper()
	w := c.Conn.(*wire)
	before := w.bytes.Len()
	if _, err := c.Write(text); err != nil {
		t.Fatal(err)
	}
	return w.bytes.Len() - before
}

func login(password string) []byte {
	return fmt.Appendf(nil, `CONNECT {"verbose":false,"pedantic":false,"user":"n1","pass":%q}`+"\r\nPING\r\n", password)
}

func TestNoLaterFrameDependsOnTheLogin(t *testing.T) {
	t.Parallel()
	const password = "NPR3UEGPA5VMDX4CFA6C4IXH7H"
	after := func(first []byte) []byte {
		w := &wire{}
		c := Client(w)
		w.bytes.Next(cost(t, c, first))
		cost(t, c, login(password))
		return w.bytes.Bytes()
	}
	if right, wrong := after(login(password)), after(login("ANOTHER")); !bytes.Equal(right, wrong) {
		t.Errorf("a guess takes %d bytes if it is right, and %d if it is wrong", len(right), len(wrong))
	}
}

func reading(i int) []byte {
	at := time.Date(2027, 3, 1, 12, 0, 3*i, i*7_000_000%20_000_000, time.UTC)
	return fmt.Appendf(nil, "HPUB up.n1.sensors.office _INBOX_n1.9JxoELEN.%x 89 200\r\nNATS/1.0\r\nNats-Msg-Id: ep.sc3nqt1z4j2hwqaf.%d\r\nEdgepost-Time: %s\r\n\r\n"+
		`{"temperature":23.%d,"humidity":27.%d,"light":429,"co2":10%d.6,"humidity_ratio":0.0048%d,"occupancy":1}`+"\r\n",
		i, i, at.Format("2006-01-02T15:04:05.000Z"), i%7, i*37%1000, i*13%100, 6051760799699+i*i*i*1234577)
}

func TestAMessageLikeTheLastCostsLittleAndNoiseHardlyMoreThanItself(t *testing.T) {
	t.Parallel()
	w := &wire{}
	c := Client(w)
	cost(t, c, login("secret"))
	cost(t, c, reading(0))
	for i := 1; i < 200; i++ {
		// Noise is more than the window holds, and must not push the readings out.
		if got := cost(t, c, noise(byte(i), MaxText)); got != maxHeader+MaxText {
			t.Fatalf("%d random bytes take %d", MaxText, got)
		}
		writes := w.writes
		if got := cost(t, c, reading(i)); got > 60 || w.writes != writes+1 {
			t.Fatalf("reading %d takes %d bytes in %d writes", i, got, w.writes-writes)
		}
	}
}

// stalled is a peer that takes in nothing, and stops within its first frame.
type stalled struct {
	net.Conn
	begun   bytes.Reader
	waiting *sync.WaitGroup
	gone    <-chan struct{}
}

func (s *stalled) Read(p []byte) (int, error) {
	if s.begun.Len() > 0 {
		return s.begun.Read(p)
	}
	return s.Write(nil)
}

func (s *stalled) Write([]byte) (int, error) {
	s.waiting.Done()
	<-s.gone
	return 0, net.ErrClosed
}

// It is not parallel, since it measures the heap.
func TestStalledPeersHoldNoCompressorAndBlockNobody(t *testing.T) {
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // A pool lets go after two.
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	peers, before := int64(100+cap(turns)), heap()
	var waiting, ended sync.WaitGroup
	t.Cleanup(ended.Wait)
	for range peers {
		peer := &stalled{waiting: &waiting, gone: t.Context().Done()}
		peer.begun.Reset([]byte{50 << 1, 0})
		c := Server(peer)
		waiting.Add(2)
		ended.Go(func() { _, _ = c.Write(reading(1)) })
		ended.Go(func() { _, _ = c.Read(make([]byte, 1)) })
	}
	waiting.Wait()
	if each := (heap() - before) / peers; each > 48<<10 {
		t.Errorf("a stalled peer holds %d bytes", each)
	}
	w := &wire{}
	cost(t, Client(w), reading(1))
	if got, err := io.ReadAll(Server(w)); err != nil || !bytes.Equal(got, reading(1)) {
		t.Errorf("another stream carried %q: %v", got, err)
	}
}

func BenchmarkWrite(b *testing.B) {
	for _, together := range []int{1, 64} {
		b.Run(fmt.Sprint(together, " readings"), func(b *testing.B) {
			writes := make([][]byte, 100)
			for i := range len(writes) * together {
				writes[i/together] = append(writes[i/together], reading(i)...)
			}
			w := &wire{}
			c, sent := Client(w), 0
			for i := 0; b.Loop(); i++ {
				_, _ = c.Write(writes[i%len(writes)]) // a wire does not fail
				sent += w.bytes.Len()
				w.bytes.Reset()
			}
			b.ReportMetric(float64(sent)/float64(b.N*together), "B/reading")
		})
	}
}
