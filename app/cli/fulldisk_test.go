package cli

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/internal/testkit/disktest"
	"github.com/edgepost/edgepost/internal/testkit/testprog"
)

func TestAHubThatStartsOnAFullDiskSaysSoAndGetsGoing(t *testing.T) {
	onBothEngines(t, func(t *testing.T, hub *node) {
		disk := disktest.Small(t, 64<<20)
		hub.data = filepath.Join(disk, "data")
		httpAddr, addr := testprog.Address(t), testprog.Address(t)
		flags := []string{"--listen", httpAddr, "--nats-listen", addr, "--receive", "claim"}
		hub.startHub(flags...)
		hub.stop()
		filler := disktest.Fill(t, disk)
		hub.startHub(flags...)
		expect(t, 0, "the disk that holds "+filepath.Join(hub.data, "nats")+" is full", "status", "--addr", httpAddr)
		expect(t, 0, `"disk_full"`, "status", "--json", "--addr", httpAddr)

		if err := os.Remove(filler); err != nil {
			t.Fatal(err)
		}
		eventually(t, "commands to find the hub by its folder", func() bool {
			saved, _ := os.ReadFile(filepath.Join(hub.data, "edgepost.db-addr"))
			return len(saved) > 0
		})
		n := newNode(t, "bolt")
		n.start("--hub", "nats://"+addr, "--node", "n1")
		n.says("", "publish", "a", "1")
		hub.await("the message to arrive", func(s api.Status) bool { return s.Inbox["default"].Pending == 1 && s.Link.State == "up" })
		hub.wantMetric("edgepost_link_disk_full 0")
	})
}
