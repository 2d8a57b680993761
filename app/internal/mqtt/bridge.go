// Package mqtt takes messages from a local MQTT broker into a node's outbox, at
// least once and in order. It owns the session at the broker, and the memory of
// retained messages and of those that the node itself has published. It knows no
// engine, and nothing of the link.
//
// A [Bridge] makes one connection after another. Each reads ahead on a goroutine of
// its own, commits batches to the sink, and only then acknowledges them. The report
// is the only state that other goroutines read, and has its own lock.
package mqtt

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/internal/metric"
	"github.com/edgepost/edgepost/app/internal/mqtt/broker"
	"github.com/edgepost/edgepost/app/internal/mqtt/client"
	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/store"
)

// keptWhole is the size up to which a payload that is over the outbox's limit
// is read all the same, so that its dead letter is complete.
const keptWhole = 2 << 20

// Bridge is one session at one broker. A node has at most one.
type Bridge struct {
	broker  broker.Broker
	filters []string
	sink    sink
	// config lacks its TLS settings, which a reload replaces.
	config client.Config
	tls    atomic.Pointer[tls.Config]
	report *report
	// session belongs to Run.
	session session
}

// New checks opts, and does not connect. db must be the database of node.
func New[Tx any](db store.DB[Tx], node *app.Node[Tx], opts Options) (*Bridge, error) {
	at, brokerErr := opts.broker()
	secure, tlsErr := at.TLS()
	filters, filtersErr := distinctFilters(opts.Topics)
	if err := cmp.Or(brokerErr, tlsErr, filtersErr, opts.checkPrefix()); err != nil {
		return nil, fmt.Errorf("%w MQTT settings: %w", store.ErrInvalid, err)
	}
	status, err := node.Status(context.Background())
	if err != nil {
		return nil, err
	}
	maxSize := int(min(cmp.Or(opts.MaxMessageSize, 1<<20), client.MaxPacket))
	b := &Bridge{
		broker: at, filters: filters,
		sink: nodeSink[Tx]{db: db, node: node, name: status.Node, prefix: opts.Prefix, maxSize: maxSize},
		config: client.Config{
			Address: at.Address(), ClientID: cmp.Or(opts.ClientID, "edgepost-"+status.Node),
			Username: at.Username, Password: at.Password, MaxPayload: max(maxSize, keptWhole),
		},
		report: newReport(at.String(), cmp.Or(opts.Logger, slog.Default()).With("broker", at.String())),
	}
	b.tls.Store(secure)
	b.session = session{sink: b.sink, twins: newTwins(filters)}
	b.session.subscriptions = subscriptions{filters: filters, ids: b.session.twins.ids, sink: b.session.sink, report: b.report}
	return b, nil
}

// Run takes messages in until ctx ends, and then returns nil. It connects
// again for as long as it takes, and ends early only if the database is closed.
func (b *Bridge) Run(ctx context.Context) error {
	// A connection that ends sooner, as when two clients share an ID, counts
	// as a failure.
	const steady = 10 * time.Second
	// So many connections in a row that are cut soon after the login are no accident.
	const suspicious = 3
	defer b.report.setDown("stopped")
	for failures, cut := 1, 0; ; failures++ {
		start := time.Now()
		err := b.serve(ctx)
		switch {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, store.ErrClosed):
			return fmt.Errorf("take in MQTT messages: %w", err)
		case time.Since(start) > steady:
			failures, cut = 1, 0
		case errors.Is(err, errLost):
			cut++
		default:
			cut = 0
		}
		wasUp := b.report.setDown(err.Error())
		if wasUp || failures == 1 {
			b.report.log.Warn("the MQTT broker is out of reach", "error", err)
		}
		if cut >= suspicious || errors.Is(err, client.ErrTakenOver) {
			b.report.rival(b.config.ClientID)
		}
		if !backoff.Sleep(ctx, backoff.Delay(failures, 100*time.Millisecond, 5*time.Second)) {
			return nil
		}
	}
}

// serve takes messages in until the broker is lost, and returns the cause.
func (b *Bridge) serve(ctx context.Context) error {
	b.session.subscriptions.renew()
	for redelivery := false; ; redelivery = true {
		config := b.config
		config.TLS = b.tls.Load()
		conn, err := client.Dial(ctx, config)
		if err != nil {
			return err
		}
		granted := conn.Session()
		b.session.forgetful = b.session.forgetful || granted.Fleeting || redelivery && !granted.Resumed
		b.session.sequence.reconnected(redelivery && granted.Resumed)
		err = newConnection(conn, &b.session, b.report).run(ctx)
		if !errors.Is(err, errRedeliver) {
			return err
		}
		b.report.log.Debug("connecting again, for the MQTT messages that the broker may have left unsent")
	}
}

// Status needs no connection.
func (b *Bridge) Status() Status { return b.report.snapshot() }

// Reload reads the certificate files again, for the connections to come. If it
// fails, those that were read before stay in use.
func (b *Bridge) Reload() error {
	secure, err := b.broker.TLS()
	if err != nil {
		return fmt.Errorf("reload the MQTT certificates: %w", err)
	}
	b.tls.Store(secure)
	return nil
}

// Collector shows the bridge's status to Prometheus. Labels hold fixed words,
// so traffic cannot add series.
func (b *Bridge) Collector() prometheus.Collector {
	return metric.Collector(func(m metric.Sink) {
		const refused, skipped = "MQTT messages that became dead letters.", "Copies of MQTT messages that the node had taken or published before."
		s := b.Status()
		m.Flag("mqtt_up", "1 if the node is connected to the MQTT broker and has subscribed.", s.State == "up")
		m.Flag("mqtt_stalled", "1 while MQTT messages wait because they cannot be committed.", s.Stalled)
		m.Gauge("mqtt_refused_filters", "Topic filters that the broker refused.", float64(s.RefusedFilters))
		m.Counter("mqtt_taken_total", "MQTT messages put in the outbox.", s.Enqueued)
		m.Counter("mqtt_refused_total", refused, s.Oversized, "cause", "too_large")
		m.Counter("mqtt_refused_total", refused, s.Dead-s.Oversized, "cause", "invalid")
		m.Counter("mqtt_skipped_total", skipped, s.Skipped, "cause", "retained")
		m.Counter("mqtt_skipped_total", skipped, s.Twins, "cause", "overlap")
		m.Counter("mqtt_skipped_total", skipped, s.Echoes, "cause", "own")
		m.Counter("mqtt_properties_omitted_total", "MQTT messages taken without some of their properties.", s.Trimmed)
		m.Counter("mqtt_broker_dropped_total", "Messages that the broker is known to have dropped.", s.Dropped)
		m.Counter("mqtt_connections_total", "Connections that the broker accepted.", s.Connections)
		m.Counter("mqtt_sessions_lost_total", "Connections at which the broker had not kept the session.", s.SessionsLost)
	})
}
