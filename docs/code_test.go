package docs_test

import (
	"context"
	"database/sql"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/jwt/v2"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store/sqlite"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream"
)

func newNode(t *testing.T, link transport.Link, cfg app.Config) *app.Node[*sql.Tx] {
	db := must(sqlite.Open(filepath.Join(t.TempDir(), "node.db"), sqlite.Options{}))
	t.Cleanup(func() { db.Close() })
	cfg.Name = "n1"
	return must(app.New(db, link, cfg))
}

func forwardTo(node *app.Node[*sql.Tx], subject string) func(context.Context, *sql.Tx, inbox.Message) error {
	return func(ctx context.Context, tx *sql.Tx, m inbox.Message) error {
		_, err := node.Enqueue(ctx, tx, outbox.Message{Subject: subject, Data: m.Data})
		return err
	}
}

// sendOne returns once the link has acknowledged a message on up.n1.level.
func sendOne(t *testing.T, link transport.Link) {
	node := newNode(t, link, app.Config{})
	defer wait.Run(t, node.Run)()
	must(node.Publish(t.Context(), outbox.Message{Subject: "up.n1.level"}))
	check(t, node.Flush(wait.Context(t)))
}

func TestTheCommandWorksOnAMountedAdmin(t *testing.T) {
	t.Parallel()
	mux := http.NewServeMux()
	mountAdmin(mux, newNode(t, nil, app.Config{}))
	program := httptest.NewServer(mux)
	defer program.Close()
	l := newLaptop(t)
	l.swaps = append(l.swaps, "localhost:8080", strings.TrimPrefix(program.URL, "http://"))
	expect(t, l.sh("edgepost status --addr http://localhost:8080/edgepost"), `Node n1`)
}

func TestTheCollectorCountsMessagesInTheLanesThatTheirSubjectsChoose(t *testing.T) {
	registry, usual := prometheus.NewRegistry(), prometheus.DefaultRegisterer
	prometheus.DefaultRegisterer = registry
	defer func() { prometheus.DefaultRegisterer = usual }()
	node := newNode(t, nil, withLanes())
	registerMetrics(node)
	for _, subject := range []string{"alarms.fire", "sensors.a", "sensors.b"} {
		must(node.Publish(t.Context(), outbox.Message{Subject: subject}))
	}
	scrape := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(scrape, httptest.NewRequest(http.MethodGet, "/", nil))
	expect(t, scrape.Body.String(), `outbox_pending\{lane="readings"\} 2`, `outbox_pending\{lane="urgent"\} 1`)
}

func TestALinkLogsInAndCreatesItsStream(t *testing.T) {
	t.Chdir(t.TempDir())
	c := newCluster(t)
	check(t, os.WriteFile("till-7.creds", []byte(c.creds(jwt.Permissions{})), 0o600))
	check(t, dialWithCreds(c.URL(), func(link transport.Link) { sendOne(t, link) }))
	if n := c.Count("UP"); n != 1 {
		t.Errorf("UP has %d messages", n)
	}
}

func TestAnEmbeddedServerTakesAnySubject(t *testing.T) {
	t.Chdir(t.TempDir())
	link := must(startEmbedded())
	defer link.Close()
	sendOne(t, link)
}

func TestAPackedMessageReachesTheStream(t *testing.T) {
	t.Parallel()
	server := natstest.Start(t, natstest.Options{})
	server.CreateStream(natstest.Stream{Name: "UP", Subjects: []string{"up.>"}})
	hub, link := must(jetstream.Dial(server.URL(), jetstream.Options{})), must(dialPacked(server.URL()))
	defer hub.Close()
	defer link.Close()
	defer wait.Run(t, func(ctx context.Context) error { return unpack(ctx, hub) })()
	node := newNode(t, link, app.Config{})
	defer wait.Run(t, node.Run)()
	must(node.Publish(t.Context(), outbox.Message{Subject: "up.n1.log", Data: make([]byte, 16<<10)})) // enough to pay for a pack
	wait.Until(t, "the hub has unpacked it", func() bool { return server.Count("UP") == 1 && server.Count("PACKS_DONE") == 1 })
}

func TestAnOpenedAndAWrappedStoreKeepWhatOwnTransactionsEnqueue(t *testing.T) {
	t.Chdir(t.TempDir())
	var pending uint64
	order := func(db *sqlite.DB) {
		node := must(app.New(db, nil, app.Config{Name: "till-7"}))
		check(t, enqueueInOwnTx(t.Context(), db, node, []byte("tea")))
		pending = must(node.Status(t.Context())).Outbox.Pending
	}
	check(t, openShop(order))
	check(t, wrapShop(order))
	if pending != 2 {
		t.Errorf("%d messages are pending", pending)
	}
}
