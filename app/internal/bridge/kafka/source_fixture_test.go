package kafka_test

import (
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/app/internal/bridge/kafka"
	"github.com/edgepost/edgepost/internal/testkit/kafkatest"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/internal/testkit/testlog"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
)

const sourcePoll = 50 * time.Millisecond

// sourceRig is a node with no link and one source, and the topic that it reads.
type sourceRig struct {
	t       *testing.T
	cluster *kafkatest.Cluster
	// opts apply from the next start on.
	opts   kafka.SourceOptions
	path   string
	db     testdb.DB
	node   *app.Node[store.Data]
	log    testlog.Buffer
	intake *bridge.Intake[store.Data]
	stop   func()
	// checked is how many of the outbox's messages the test has expected.
	checked int
}

// newSourceRig makes no topic if it is to have no partitions.
func newSourceRig(t *testing.T, cluster *kafkatest.Cluster, partitions int) *sourceRig {
	r := &sourceRig{t: t, cluster: cluster, path: filepath.Join(t.TempDir(), "store"), opts: kafka.SourceOptions{
		Endpoint: bridge.Endpoint{URL: cluster.URL()}, Topic: kafkatest.Name(), Subject: "in", Poll: sourcePoll,
	}}
	if partitions > 0 {
		cluster.CreateTopic(t, r.opts.Topic, partitions)
	}
	r.configure(outbox.Config{})
	return r
}

// configure opens the store for a new node. No source may be running.
func (r *sourceRig) configure(c outbox.Config) {
	if r.db != nil {
		r.must(r.db.Close())
	}
	db, err := testdb.Open("bolt", r.path)
	r.must(err)
	r.t.Cleanup(func() { _ = db.Close() })
	r.db = db
	r.node, err = app.New(r.db, nil, app.Config{Name: "n1", Logger: slog.New(slog.NewTextHandler(&r.log, nil)), Outbox: c})
	r.must(err)
}

func (r *sourceRig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *sourceRig) start() {
	r.t.Helper()
	source, err := kafka.NewSource(r.opts)
	r.must(err)
	r.intake = bridge.NewIntake(r.db, r.node, source, bridge.IntakeOptions{Name: "in", Logger: slog.New(slog.NewTextHandler(&r.log, nil))})
	r.stop = wait.Run(r.t, r.intake.Run)
}

func (r *sourceRig) records(partition int32, values ...string) (records []*kgo.Record) {
	for _, v := range values {
		records = append(records, &kgo.Record{Topic: r.opts.Topic, Partition: partition, Value: []byte(v)})
	}
	return records
}

func (r *sourceRig) write(partition int32, values ...string) {
	r.t.Helper()
	r.cluster.Produce(r.t, r.records(partition, values...)...)
}

func (r *sourceRig) status() bridge.SourceStatus {
	r.t.Helper()
	s, err := r.intake.Status(r.t.Context())
	r.must(err)
	return s
}

func (r *sourceRig) until(what string, ok func(bridge.SourceStatus) bool) {
	r.t.Helper()
	for deadline := time.Now().Add(wait.Patience); !ok(r.status()); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("waited in vain until %s; the status is %+v", what, r.status())
		}
	}
}

func (r *sourceRig) awaitStall(words string) {
	r.t.Helper()
	r.until("the stall says "+words, func(s bridge.SourceStatus) bool {
		return strings.Contains(s.Stalled, words) && r.log.Count(words) > 0
	})
}

func (r *sourceRig) awaitNoStall() {
	r.t.Helper()
	r.until("the stall is over", func(s bridge.SourceStatus) bool { return s.Stalled == "" })
}

// awaitOffsets waits until the group has these offsets, from partition 0 on.
func (r *sourceRig) awaitOffsets(want ...int64) {
	r.t.Helper()
	r.until(fmt.Sprint("the group has the offsets ", want), func(bridge.SourceStatus) bool {
		offsets := r.cluster.GroupOffsets(r.t, r.opts.Group, r.opts.Topic)
		for i, offset := range want {
			if got, ok := offsets[int32(i)]; !ok || got != offset {
				return false
			}
		}
		return true
	})
}

func (r *sourceRig) list(state outbox.State) (all []outbox.Record) {
	r.t.Helper()
	page, err := r.node.Outbox().List(r.t.Context(), outbox.Query{State: state, Limit: 1000})
	r.must(err)
	for _, listed := range page.Records {
		whole, err := r.node.Outbox().Lookup(r.t.Context(), listed.ID)
		r.must(err)
		all = append(all, whole)
	}
	return all
}

// next waits for n more messages, and returns all that have come since the last call.
func (r *sourceRig) next(n int) (messages []outbox.Message) {
	r.t.Helper()
	r.until(fmt.Sprint(n, " more records are taken"), func(s bridge.SourceStatus) bool { return int(s.Taken) >= r.checked+n })
	for _, m := range r.list(outbox.Pending)[r.checked:] {
		messages = append(messages, m.Message)
	}
	r.checked += len(messages)
	return messages
}

// expect wants just these payloads to come next.
func (r *sourceRig) expect(want ...string) {
	r.t.Helper()
	var got []string
	for _, m := range r.next(len(want)) {
		got = append(got, string(m.Data))
	}
	if !slices.Equal(got, want) {
		r.t.Fatalf("the source took %.20q, want %.20q", got, want)
	}
}

// expectDead wants one dead letter for each of the texts, and no other.
func (r *sourceRig) expectDead(texts ...string) {
	r.t.Helper()
	r.until("the dead letters are made", func(s bridge.SourceStatus) bool { return int(s.Dead) >= len(texts) })
	var got []string
	for _, m := range r.list(outbox.Dead) {
		got = append(got, m.Error)
	}
	if !slices.EqualFunc(got, texts, strings.Contains) {
		r.t.Fatalf("the dead letters say %q, want %q", got, texts)
	}
}
