package main

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/edgepost/edgepost/internal/testkit/kafkatest"
)

// kafkaTopic has three partitions. All messages have one key, and so are in one of them.
type kafkaTopic struct {
	t       *trial
	cluster *kafkatest.Cluster
	name    string
	reader  *kgo.Client
}

func startKafka(t *trial) otherBroker {
	cluster := kafkatest.Start(t)
	return &kafkaTopic{t: t, cluster: cluster, name: cluster.Topic(t, 3)}
}

func (k *kafkaTopic) routeKeys() string {
	return fmt.Sprintf("to = %q\ntopic = %q\n", k.cluster.URL(), k.name)
}

func (k *kafkaTopic) sourceKeys() string {
	return fmt.Sprintf("from = %q\ntopic = %q\ngroup = %[2]q\n", k.cluster.URL(), k.name)
}

// send takes a transaction for each batch.
func (k *kafkaTopic) send(n int) {
	t := k.t
	client := k.cluster.Client(t, kgo.TransactionalID(kafkatest.Name()), kgo.DefaultProduceTopic(k.name),
		kgo.RecordPartitioner(kgo.StickyKeyPartitioner(nil)))
	for from := 0; from < n; from += brokerBatch {
		var records []*kgo.Record
		for i := from; i < min(from+brokerBatch, n); i++ {
			r := &kgo.Record{Key: []byte(nodeName), Value: t.payloads.line(i)}
			eachHeader(i, func(name, value string) {
				r.Headers = append(r.Headers, kgo.RecordHeader{Key: name, Value: []byte(value)})
			})
			records = append(records, r)
		}
		t.check(client.BeginTransaction())
		t.check(client.ProduceSync(t.ctx, records...).FirstErr())
		t.check(client.EndTransaction(t.ctx, kgo.TryCommit))
	}
}

// receive reads committed records, and keeps its offsets only in memory.
func (k *kafkaTopic) receive(n int) {
	k.reader = k.cluster.Client(k.t, kgo.ConsumeTopics(k.name), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	got := 0
	for got < n {
		fetches := k.reader.PollFetches(k.t.ctx)
		k.t.check(fetches.Err())
		for r := range fetches.RecordsAll() {
			k.t.expectLine(got, r.Value)
			got++
		}
	}
	k.t.expect("records", got, n)
}

func (k *kafkaTopic) expectEmpty() {
	ctx, cancel := context.WithTimeout(k.t.ctx, 300*time.Millisecond)
	defer cancel()
	k.t.expect("further records", k.reader.PollFetches(ctx).NumRecords(), 0)
}

func (k *kafkaTopic) close() { k.cluster.DeleteTopic(k.t, k.name) }
