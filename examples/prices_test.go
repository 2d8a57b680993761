package examples_test

import (
	"bufio"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/internal/testkit/testprog"
)

var buildPrices = builder("./prices")

// openTill starts a till. Sell gives it an item, and returns its answer.
func openTill(t *testing.T, joinFile string) (sell func(item string) string, shut func()) {
	cmd := exec.Command(filepath.Join(bin, "prices"), "-join", joinFile, "-db", joinFile+".db")
	cmd.Stderr = t.Output()
	in, out := must(cmd.StdinPipe()), bufio.NewReader(must(cmd.StdoutPipe()))
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	shut = func() {
		_ = in.Close()
		_ = cmd.Wait()
	}
	t.Cleanup(shut)
	return func(item string) string {
		must(io.WriteString(in, item+"\n"))
		return strings.TrimSpace(must(out.ReadString('\n')))
	}, shut
}

func TestTillsTakeTheirRegionsPricesFromTheHubAndSellThroughAnOutage(t *testing.T) {
	t.Parallel()
	buildEdgepost(t)
	buildPrices(t)
	edgepost, dir, api, nats := filepath.Join(bin, "edgepost"), t.TempDir(), testprog.Address(t), testprog.Address(t)
	startHub := func() (kill func()) {
		kill = start(t, edgepost, "hub", "--data", dir, "--listen", api, "--nats-listen", nats)
		until(t, "the hub answers", func() bool {
			resp, err := http.Get("http://" + api + "/v1/status")
			return err == nil && resp.Body.Close() == nil
		})
		return kill
	}
	hub := func(command string) string {
		return run(t, "", "sh", "-c", `cd "$0" && "$1" `+command+" --addr "+api, dir, edgepost)
	}
	killHub := startHub()
	hub("shadow desire all price.tea 250")
	hub("fleet enroll oslo --group north")
	hub("fleet enroll rome")
	hub("shadow desire north price.tea 280")

	oslo, shutOslo := openTill(t, dir+"/oslo.join")
	rome, _ := openTill(t, dir+"/rome.join")
	until(t, "Oslo has the price of its region", func() bool { return oslo("tea") == "sold tea for 280" })
	until(t, "Rome has the price for all", func() bool { return rome("tea") == "sold tea for 250" })
	same(t, oslo("jam"), "jam has no price")
	hub("shadow desire all price.jam 400")
	until(t, "Oslo has the new price", func() bool { return oslo("jam") == "sold jam for 400" })

	// Oslo loses its hub, and is restarted too.
	killHub()
	shutOslo()
	oslo, _ = openTill(t, dir+"/oslo.join")
	same(t, oslo("tea"), "sold tea for 280")
	startHub()
	if sales := hub("tail oslo.sales --count 3"); strings.Count(sales, `{"item":"tea","cents":280}`) != 2 {
		t.Errorf("the hub has the sales:\n%s", sales)
	}
}
