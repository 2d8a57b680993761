package kafkatest

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/edgepost/edgepost/internal/testkit/wait"
)

// pause is the least that the test's own clients wait before they ask again.
const pause = 10 * time.Millisecond

// Topic makes a topic with a name of its own.
func (c *Cluster) Topic(t testing.TB, partitions int) string {
	t.Helper()
	name := Name()
	c.CreateTopic(t, name, partitions)
	return name
}

// CreateTopic makes a topic, which is deleted when the test ends.
func (c *Cluster) CreateTopic(t testing.TB, name string, partitions int) {
	t.Helper()
	req := kmsg.NewPtrCreateTopicsRequest()
	req.Topics = []kmsg.CreateTopicsRequestTopic{{Topic: name, NumPartitions: int32(partitions), ReplicationFactor: -1}}
	// A real cluster takes a moment to let go of a deleted topic's name.
	wait.Until(t, "the name "+name+" is free", func() bool {
		resp, err := req.RequestWith(wait.Context(t), c.own)
		must(t, err)
		if err = kerr.ErrorForCode(resp.Topics[0].ErrorCode); !errors.Is(err, kerr.TopicAlreadyExists) {
			must(t, err)
		}
		return err == nil
	})
	if c.Fake == nil {
		t.Cleanup(func() { _ = c.deleteTopic(context.Background(), name) })
	}
}

// DeleteTopic removes a topic with its records.
func (c *Cluster) DeleteTopic(t testing.TB, name string) {
	t.Helper()
	must(t, c.deleteTopic(wait.Context(t), name))
}

func (c *Cluster) deleteTopic(ctx context.Context, name string) error {
	req := kmsg.NewPtrDeleteTopicsRequest()
	req.TopicNames, req.Topics = []string{name}, []kmsg.DeleteTopicsRequestTopic{{Topic: &name}}
	resp, err := req.RequestWith(ctx, c.own)
	if err != nil {
		return err
	}
	c.own.PurgeTopicsFromClient(name)
	return kerr.ErrorForCode(resp.Topics[0].ErrorCode)
}

// GrowTopic adds partitions, up to the total.
func (c *Cluster) GrowTopic(t testing.TB, name string, total int) {
	t.Helper()
	req := kmsg.NewPtrCreatePartitionsRequest()
	req.Topics = []kmsg.CreatePartitionsRequestTopic{{Topic: name, Count: int32(total)}}
	resp, err := req.RequestWith(wait.Context(t), c.own)
	must(t, err)
	must(t, kerr.ErrorForCode(resp.Topics[0].ErrorCode))
	c.own.PurgeTopicsFromClient(name)
}

// DeleteRecords removes a partition's records below an offset, as retention does.
func (c *Cluster) DeleteRecords(t testing.TB, topic string, partition int32, below int64) {
	t.Helper()
	req := kmsg.NewPtrDeleteRecordsRequest()
	req.Topics = []kmsg.DeleteRecordsRequestTopic{{
		Topic: topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: partition, Offset: below}},
	}}
	resp, err := req.RequestWith(wait.Context(t), c.own)
	must(t, err)
	must(t, kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode))
}

// Produce writes each record to the topic and the partition that it names.
func (c *Cluster) Produce(t testing.TB, records ...*kgo.Record) {
	t.Helper()
	must(t, c.own.ProduceSync(wait.Context(t), records...).FirstErr())
}

// Consume reads a topic's committed records from its start, until it has at least n.
func (c *Cluster) Consume(t testing.TB, topic string, n int) []*kgo.Record {
	t.Helper()
	client := c.Client(t, kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(10*pause))
	defer client.Close()
	var records []*kgo.Record
	for ctx := wait.Context(t); len(records) < n; {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			t.Fatalf("after %d of %d records of %s: %v", len(records), n, topic, err)
		}
		records = append(records, fetches.Records()...)
	}
	return records
}

// Committed returns all the records that have committed in a topic of so many partitions.
// To know where those end it adds one of its own to each partition, and leaves such out.
func (c *Cluster) Committed(t testing.TB, topic string, partitions int) (records []*kgo.Record) {
	t.Helper()
	const endKey = "the end so far"
	mark := Name()
	for p := range int32(partitions) {
		c.Produce(t, &kgo.Record{Topic: topic, Partition: p, Key: []byte(endKey), Value: []byte(mark)})
	}
	client := c.Client(t, kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(10*pause))
	defer client.Close()
	for ctx := wait.Context(t); partitions > 0; {
		fetches := client.PollFetches(ctx)
		must(t, fetches.Err())
		for r := range fetches.RecordsAll() {
			if string(r.Key) != endKey {
				records = append(records, r)
			} else if string(r.Value) == mark {
				partitions--
			}
		}
	}
	return records
}

// GroupOffsets returns what a group has committed for a topic, by partition.
func (c *Cluster) GroupOffsets(t testing.TB, group, topic string) map[int32]int64 {
	t.Helper()
	req := kmsg.NewPtrOffsetFetchRequest()
	req.Group = group
	resp, err := req.RequestWith(wait.Context(t), c.own)
	must(t, err)
	offsets := map[int32]int64{}
	for _, rt := range resp.Topics {
		for _, p := range rt.Partitions {
			if rt.Topic == topic && p.Offset >= 0 {
				offsets[p.Partition] = p.Offset
			}
		}
	}
	return offsets
}
