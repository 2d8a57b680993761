package docs_test

import (
	"strings"
	"testing"

	"github.com/edgepost/edgepost/internal/testkit/testprog"
	"github.com/edgepost/edgepost/internal/testkit/wait"
)

func walkPrices(t *testing.T, r *reader) {
	testprog.Path(t, "curl")
	l := newLaptop(t)
	l.swaps = append(l.swaps, "--nats-listen :4222", "--nats-listen 127.0.0.1:0", "hub.example.com:4222", l.nats.addr)
	l.write("prices.json", r.next("json"))
	_, shown, _ := strings.Cut(l.follow(r.next("sh")), "Set price/tea to 2.90 for coast.\n")
	expectShown(t, shown, r.next(""))
	stopHub := l.stopLatest

	till, read, _ := strings.Cut(r.next("sh"), "# in a second terminal")
	l.follow(till)
	wait.Until(t, "the till has its prices", func() bool { return strings.Contains(l.sh("edgepost shadow show"), "price/tea") })
	expectShown(t, l.follow("#"+read), r.next("json"))

	stopHub()
	l.stopLatest()
	l.follow(till)
	stopTill := l.stopLatest
	defer stopTill() // before the hub, which starts after it
	expect(t, l.follow(r.next("sh")), `price/tea +2\.90 +-\n`, messageID)

	expect(t, l.follow(r.next("sh")), `up\.till-2\.sales +tea 2\.90`, `till-1 +lags`)
	wait.Until(t, "the hub has the report, and knows that the till has its prices", func() bool {
		return strings.Contains(l.sh("edgepost shadow show till-2"), "2.90     2.90") && !strings.Contains(l.sh("edgepost shadow drift"), "till-2")
	})
	expectShown(t, l.sh("edgepost shadow drift"), r.next(""))
}
