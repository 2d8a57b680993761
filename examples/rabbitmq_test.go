package examples_test

import (
	"database/sql"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	_ "modernc.org/sqlite"

	"github.com/edgepost/edgepost/internal/testkit/rabbittest"
	"github.com/edgepost/edgepost/internal/testkit/testprog"
	"github.com/edgepost/edgepost/internal/testkit/wait"
)

const usualRabbitMQ = "amqp://guest:guest@127.0.0.1:5672"

var buildRabbitMQ = builder("./rabbitmq/...")

func TestEachOrderGetsOneSMSThroughAnOutageOfRabbitMQDuplicatesAndKills(t *testing.T) {
	t.Parallel()
	server, dir := rabbittest.Start(t), t.TempDir()
	buildRabbitMQ(t)
	texts := takeOrdersThroughAnOutage(t, server, dir)

	// The first kind of duplicate: each message is in the queue twice.
	var copies uint64
	must(fmt.Sscanf(queue(t, server, "duplicate"), "duplicated %d", &copies))
	if copies < uint64(len(texts)) {
		t.Fatalf("the queue had %d messages for %d orders", copies, len(texts))
	}
	n := startLocal(t, dir, "rabbitmq/notify.toml", usualRabbitMQ, server.URL("/"))
	until(t, "the copies are dropped", func() bool { return n.repeats("rabbitmq") >= copies })

	// The second kind: the service dies between a send and its record.
	address := testprog.Address(t)
	gateway := newService(t, "gateway", "-listen", address)
	gateway.start("")
	awaitListener(t, address)
	notify := newService(t, "notify", "-db", filepath.Join(dir, "notify.db"), "-gateway", "http://"+address)
	said, err := exec.CommandContext(wait.Context(t), notify.command[0], append(notify.command[1:], "-crash")...).CombinedOutput()
	if err == nil || !strings.Contains(string(said), "between the send and its record") {
		t.Fatalf("notify -crash ended with %v: %s", err, said)
	}
	unrecorded := gateway.said("SMS to ")

	for range 3 {
		sent := min(len(gateway.said("SMS to ")), len(texts)-1)
		notify.start("")
		until(t, "more are sent", func() bool { return len(gateway.said("SMS to ")) > sent })
		notify.kill()
		n.crash()
	}
	notify.start("")
	// A copy that got past the node would be done too, though the gateway would hide it.
	n.awaitCounts("sms", counts{done: uint64(len(texts))})
	same(t, sortedLines(gateway.said("SMS to ")), sortedLines(texts))
	repeats := gateway.said("dropped a repeat to ")
	if len(unrecorded) != 1 || !slices.Contains(repeats, unrecorded[0]) {
		t.Fatalf("the crash came after %q, and the gateway dropped %q", unrecorded, repeats)
	}
	t.Logf("%d orders; the node dropped %d repeats, and the gateway %d", len(texts), n.repeats("rabbitmq"), len(repeats))
}

func sortedLines(lines []string) string {
	return strings.Join(slices.Sorted(slices.Values(lines)), "\n")
}

func queue(t *testing.T, server *rabbittest.Server, command string) string {
	return run(t, "", filepath.Join(bin, "queue"), "-url", server.URL("/"), command)
}

// takeOrdersThroughAnOutage kills the shop and its node among orders, first with
// RabbitMQ down and then with it up. It returns the SMS that each order must get.
func takeOrdersThroughAnOutage(t *testing.T, server *rabbittest.Server, dir string) (texts []string) {
	if err := server.Stop(); err != nil {
		t.Fatal(err)
	}
	n, db := startLocal(t, dir, "rabbitmq/shop.toml", usualRabbitMQ, server.URL("/")), filepath.Join(dir, "shop.db")
	shop := newService(t, "shop", "-db", db)
	killAmongOrders := func(phone string) {
		placed := len(shop.said("order "))
		shop.start(strings.Repeat(phone+"\n", 300))
		until(t, "orders are placed", func() bool { return len(shop.said("order ")) > placed+20 })
		shop.kill()
		n.crash()
	}

	killAmongOrders("555-0101")
	killAmongOrders("555-0102")
	n.awaitCounts("rabbitmq", counts{held: uint64(len(textsOfOrders(t, db)))})
	until(t, "the route says why they wait", func() bool {
		return strings.Contains(n.node.status().Inbox["rabbitmq"].Stalled, "connect to RabbitMQ")
	})

	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	queue(t, server, "declare")
	killAmongOrders("555-0103")
	killAmongOrders("555-0104")
	texts = textsOfOrders(t, db)
	n.awaitCounts("rabbitmq", counts{done: uint64(len(texts))})
	return texts
}

func textsOfOrders(t *testing.T, path string) []string {
	db := must(sql.Open("sqlite", path+"?_pragma=busy_timeout(60000)"))
	defer db.Close()
	var texts string
	const query = `SELECT group_concat(phone || ': Thank you for order ' || number || '.', char(10)) FROM orders`
	if err := db.QueryRowContext(t.Context(), query).Scan(&texts); err != nil {
		t.Fatal(err)
	}
	return strings.Split(texts, "\n")
}
