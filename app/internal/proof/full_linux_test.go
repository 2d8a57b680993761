package proof

import (
	"flag"
	"os"
	"testing"

	"github.com/edgepost/edgepost/internal/testkit/disktest"
)

var fills = flag.Int("fills", 2, "times that the hub's disk is filled, for each kind of link")

// awaitDiskFull keeps the sender busy until the hub's server says what is wanted.
func (tr *trade) awaitDiskFull(hub *process, want bool) {
	tr.until("the hub's server has noticed what its disk holds", func() bool {
		if tr.sender.status().Outbox.Pending < 100 {
			tr.load(20)
			tr.sender.ask("finish")
		}
		return hub.ask("disk").DiskFull == want
	})
}

func TestAHubWhoseDiskFillsKeepsEveryPromise(t *testing.T) {
	t.Parallel()
	plainAndPacked(t, func(t *testing.T, packed bool) {
		t.Parallel()
		dir := disktest.Small(t, int64(32+8**fills)<<20)
		hub := newProcess(t, spec{Part: broker, Dir: dir, Packed: packed, NoSync: true})
		url := hub.listen()
		hub.start()
		hub.awaitReady()
		tr := newTrade(t, spec{Engine: "bolt", URL: url, Packed: packed, NoSync: true, Padding: 5000})
		tr.start()

		for round := range *fills {
			tr.awaitFlow()
			tr.load(50)
			filler := disktest.Fill(t, dir)
			tr.awaitDiskFull(hub, true)
			if round%2 == 1 {
				hub.kill()
				hub.start()
				hub.awaitReady()
				tr.awaitDiskFull(hub, true)
			}
			must(t, os.Remove(filler))
			tr.awaitDiskFull(hub, false)
		}
		must(t, tr.verdict(url))
		hub.wantPacks()
	})
}
