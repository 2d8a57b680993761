package docs_test

import (
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/edgepost/edgepost/internal/testkit/testprog"
	"github.com/edgepost/edgepost/internal/testkit/wait"
)

// install builds programs of the checkout, and puts them on the laptop's path.
func (l *laptop) install(packages ...string) {
	l.t.Helper()
	args := append([]string{"-C", root, "build", "-buildvcs=false", "-ldflags=-s -w", "-o", l.bin}, packages...)
	if out, err := exec.CommandContext(l.t.Context(), "go", args...).CombinedOutput(); err != nil {
		l.t.Fatalf("%v: %s", err, out)
	}
}

// copyShown puts a file of the checkout into the laptop's folder. The block must show all of it.
func (l *laptop) copyShown(name, block string) {
	l.t.Helper()
	if block != read(name) {
		l.t.Fatalf("the block differs from %s:\n%s", name, block)
	}
	l.write(path.Base(name), l.local(block))
}

func walkRabbitMQOutbox(t *testing.T, r *reader) {
	const stalled = "Route rabbitmq is stalled: …"
	l := newLaptop(t)
	l.install("./examples/rabbitmq/shop")
	// Nothing listens at this address.
	l.swaps = append(l.swaps, "guest:guest@127.0.0.1:5672", testprog.Address(t), "go run ./shop", "shop")
	l.copyShown("examples/rabbitmq/shop.toml", r.next("toml"))
	expect(t, l.follow(r.next("sh")), `order 1 is placed`, `order 2 is placed`)
	expect(t, read("docs/guides/rabbitmq-outbox.md"), regexp.QuoteMeta("`"+stalled+"`"))
	l.awaitSaid("edgepost status --config shop.toml", stalled)

	l.copyShown("examples/rabbitmq/notify.toml", r.next("toml"))
	l.follow("edgepost run --config notify.toml")
	l.awaitSaid("edgepost status --config notify.toml", "Source rabbitmq is stalled: …")
}

func walkKafkaConsumer(t *testing.T, r *reader) {
	l, kafka := newLaptop(t), testprog.Address(t)
	l.install("./examples/kafka/...")
	l.swaps = append(l.swaps, "127.0.0.1:9092", kafka,
		"go run ./broker", "broker -listen "+kafka,
		"go run ./warehouse", "warehouse -node http://"+l.http.addr)
	l.copyShown("examples/kafka/edgepost.toml", r.next("toml"))
	l.copyShown("examples/kafka/events.jsonl", r.next("jsonl"))

	broker, rest, _ := strings.Cut(strings.Replace(r.next("sh"), "go run ./produce", "produce -broker 127.0.0.1:9092", 1), "# terminal 2")
	node, rest, _ := strings.Cut(rest, "# terminal 3")
	l.follow(broker + node)
	stopNode := l.stopLatest
	l.follow(rest)
	list := r.next("sh")
	l.awaitSaid(list, r.next(""))

	l.awaitSaid("edgepost dead ls", "there is no product jam")
	l.follow(r.next("sh"))
	l.awaitSaid(list, r.next(""))
	before := l.sh(list)

	stopNode()
	l.follow(r.next("sh"))
	l.awaitSaid("edgepost status", r.next(""))
	expectShown(t, l.sh(list), before)
}

// walkBrokerReference has the binary check a page's route and its source, which connects to nothing.
func walkBrokerReference(scheme string) func(*testing.T, *reader) {
	return func(t *testing.T, r *reader) {
		l := newLaptop(t)
		l.write("hub.toml", r.next("toml"))
		expect(t, l.sh("edgepost config hub --config hub.toml"), `to = "`+scheme+`://`)
		l.write("node.toml", r.next("toml"))
		expect(t, l.sh("edgepost config --config node.toml"), `from = "`+scheme+`://`)
	}
}

func walkLocalLanes(t *testing.T, r *reader) {
	var got atomic.Value
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		got.Store(req.Header.Get("Edgepost-Subject"))
	}))
	defer receiver.Close()
	l := newLaptop(t)
	l.write("edgepost.toml", strings.Replace(r.next("toml"), "https://orders.example", receiver.URL, 1))
	l.follow("edgepost run --config edgepost.toml\nedgepost publish orders.created tea")
	wait.Until(t, "the receiver has the message", func() bool { return got.Load() == "orders.created" })
	l.awaitSaid("edgepost status", "The outbox has nothing pending")
}
