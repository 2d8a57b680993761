package docs_test

// The Go code of the guides and the reference, each piece in a function that a test of
// code_test.go or a walk runs.

import (
	"context"
	"database/sql"
	"errors"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/admin"
	"github.com/edgepost/edgepost/app/metrics"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store/sqlite"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/embedded"
	"github.com/edgepost/edgepost/transport/jetstream"
)

func mountAdmin(mux *http.ServeMux, node *app.Node[*sql.Tx]) {
	mux.Handle("/edgepost/", http.StripPrefix("/edgepost", admin.New(node, admin.Options{})))
}

func registerMetrics(node *app.Node[*sql.Tx]) {
	prometheus.MustRegister(metrics.NewCollector(node))
}

func withLanes() (cfg app.Config) {
	cfg.Outbox.Lanes = []outbox.Lane{
		{Name: "urgent", Subjects: []string{"alarms.>"}},
		{Name: "readings", Subjects: []string{"sensors.>"}, DropOldest: true},
	}
	return cfg
}

func dialWithCreds(urls string, use func(transport.Link)) error {
	link, err := jetstream.Dial(urls, jetstream.Options{ // such as "tls://hub-a:4222,tls://hub-b:4222"
		CredsFile: "till-7.creds",
		Streams: []jetstream.StreamConfig{
			{Name: "UP", Subjects: []string{"up.>"}, AllowBatchPublish: true},
		},
	})
	if err != nil {
		return err // a malformed URL or an unreadable file, never an outage
	}
	defer link.Close()
	use(link)
	return nil
}

func leastPrivilege() jetstream.Options {
	opts := jetstream.Options{
		InboxPrefix: "_INBOX_n1",
		Streams:     []jetstream.StreamConfig{{Name: "UP"}, {Name: "DOWN"}},
		OwnSubjects: []string{"up.n1.>"},
		Consumers:   map[string][]string{"down.n1.>": {"n1-a", "n1-b"}},
	}
	return opts
}

func startEmbedded() (*embedded.Server, error) {
	link, err := embedded.Start("data/nats", embedded.Options{})
	return link, err
}

func dialPacked(url string) (*jetstream.Link, error) {
	link, err := jetstream.Dial(url, jetstream.Options{Pack: jetstream.PackOptions{Prefix: "up.n1"}})
	return link, err
}

func unpack(ctx context.Context, hub *jetstream.Link) error {
	return hub.Unpack(ctx, jetstream.UnpackOptions{}) // until ctx ends
}

func openShop(use func(*sqlite.DB)) error {
	db, err := sqlite.Open("shop.db", sqlite.Options{}) // or bolt.Open(path, bolt.Options{})
	if err != nil {
		return err
	}
	defer db.Close()
	use(db)
	return nil
}

func wrapShop(use func(*sqlite.DB)) error {
	pool, err := sql.Open("sqlite", "file:shop.db?_txlock=immediate&_pragma=busy_timeout(10000)"+
		"&_pragma=synchronous(FULL)&_pragma=journal_mode(WAL)")
	if err != nil {
		return err
	}
	db, err := sqlite.Wrap(pool)
	if err != nil {
		return err
	}
	use(db)
	return errors.Join(db.Close(), pool.Close())
}

//nolint:errcheck // the deferred rollback fails after a commit, and does no harm
func enqueueInOwnTx(ctx context.Context, db *sqlite.DB, node *app.Node[*sql.Tx], order []byte) error {
	tx, err := db.SQL().BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if _, err := node.Enqueue(ctx, tx, outbox.Message{Subject: "orders.created", Data: order}); err != nil {
		return err
	}
	return tx.Commit()
}
