package proof

import (
	"flag"
	"math"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/internal/deflated"
	"github.com/edgepost/edgepost/internal/testkit/proxy"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
)

var breaks = flag.Int("breaks", 15, "cuts of an enrolled node's link, for each engine and kind of link")

// breakUnderLoad returns once the link was cut at a random byte, and the node has
// connected again. Right after a cut, that byte is mostly in the handshake or in
// the requests that follow it.
func (tr *trade) breakUnderLoad(link *proxy.Proxy) {
	if rand.N(2) == 0 {
		link.CutDownAfter(1 + rand.N(3000))
	} else {
		link.CutAfter(int(500 * math.Pow(200, rand.Float64()))) // up to several frames
	}
	before := link.Connections()
	tr.until("the link has broken", func() bool {
		if tr.sender.status().Outbox.Pending < 100 {
			tr.load(20)
			tr.sender.ask("finish")
		}
		return link.Connections() > before
	})
}

func TestACompressedLinkThatKeepsBreakingKeepsEveryPromise(t *testing.T) {
	testdb.Each(t, func(t *testing.T, engine string) {
		plainAndPacked(t, func(t *testing.T, packed bool) {
			t.Parallel()
			hub := newProcess(t, spec{Part: broker, Packed: packed, NoSync: true, Nodes: 2})
			hub.listen()
			hub.start()
			ready := hub.awaitReady()
			url := ready.Operator.URLs[0]
			link := proxy.Start(t, url)
			tr := newTrade(t, spec{Engine: engine, URL: url, Packed: packed, NoSync: true, Padding: 20_000})
			tr.sender.URL, tr.sender.Join, tr.receiver.Operator = link.URL(), &ready.Joins[1], ready.Operator
			tr.start()

			for round := range *breaks {
				if round%3 == 0 { // which keeps the node's backoff short
					tr.awaitFlow()
				}
				tr.breakUnderLoad(link)
			}
			must(t, tr.verdict(url, asOperator(ready.Operator)...))
			hub.wantPacks()

			// A fifth of the padding is noise, and some of that is sent again.
			each := link.Bytes() / int64(len(tr.sent.State))
			t.Logf("%d connections carried %d bytes for each message", link.Connections(), each)
			if each > int64(tr.sender.Padding*2/5) {
				t.Error("the link was not compressed")
			}
			for _, p := range []*process{hub, tr.sender} {
				log, err := os.ReadFile(p.logPath)
				must(t, err)
				if strings.Contains(string(log), deflated.ErrDamaged.Error()) {
					t.Errorf("the %s took a cut for damage", p.Part)
				}
			}
		})
	})
}
