package kafka_test

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/edgepost/edgepost/internal/testkit/kafkatest"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/outbox"
)

func TestARefusalIsNamedOnceAndEndsWithItsCause(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		request kmsg.Key
		err     *kerr.Error
		words   string
	}{
		"OfMetadata": {kmsg.Metadata, kerr.TopicAuthorizationFailed, "not authorized to read the topic"},
		"OfOffsets":  {kmsg.ListOffsets, kerr.TopicAuthorizationFailed, "not authorized to read the topic"},
		"OfAFetch":   {kmsg.Fetch, kerr.TopicAuthorizationFailed, "partition 0: the user is not authorized"},
		"OfEpochs":   {kmsg.OffsetForLeaderEpoch, kerr.KafkaStorageError, "KAFKA_STORAGE_ERROR"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newSourceRig(t, kafkatest.Fake(t), 1)
			if c.request == kmsg.OffsetForLeaderEpoch {
				// Only what was read is checked.
				r.write(0, "read")
				r.start()
				r.expect("read")
				r.stop()
			}
			r.write(0, "a")
			fault := r.cluster.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{c.request}, Topic: r.opts.Topic, Err: c.err, Count: -1})
			r.start()
			r.awaitStall(c.words)
			r.must(fault.Wait(wait.Context(t), fault.Hits()+2))
			fault.Remove()
			r.expect("a")
			r.awaitNoStall()
			if n := r.log.Count("stalled"); n != 1 {
				t.Errorf("the log has the stall %d times:\n%s", n, r.log.String())
			}
		})
	}
}

func TestAPartitionThatFailsHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	r := newSourceRig(t, kafkatest.Fake(t, kfake.NumBrokers(1)), 3)
	r.write(1, "late")
	fault := r.cluster.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Partitions: []int32{1, 2}, Err: kerr.KafkaStorageError, Count: -1})
	r.start()
	r.awaitStall("partition 1 and 1 more: KAFKA_STORAGE_ERROR")
	r.write(0, "a")
	r.expect("a")
	fault.Remove()
	r.expect("late")
	r.awaitNoStall()
}

// Tiered storage says that an offset is out of range until it has loaded its own metadata.
func TestWhatBrokersSayAroundAnElectionIsNoLoss(t *testing.T) {
	t.Parallel()
	for name, versions := range map[string]*kversion.Versions{"WithTopicIDs": kversion.Stable(), "Without": kversion.V2_4_0()} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newSourceRig(t, kafkatest.Fake(t, kfake.MaxVersions(versions)), 1)
			r.write(0, "a")
			r.start()
			r.expect("a")
			r.stop()
			r.write(0, "b")
			for _, err := range []*kerr.Error{kerr.OffsetNotAvailable, kerr.OffsetOutOfRange, kerr.UnknownLeaderEpoch, kerr.FencedLeaderEpoch, kerr.UnknownTopicOrPartition} {
				fetch := r.cluster.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Err: err, Count: -1})
				r.cluster.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.ListOffsets}, Err: kerr.OffsetNotAvailable})
				r.start()
				r.must(fetch.Wait(wait.Context(t), 3))
				r.stop()
				fetch.Remove()
			}
			r.start()
			r.expect("b")
			r.expectDead()
		})
	}
}

func TestTheFirstStartWaitsOnlyWithThePartitionsThatHaveNoLeader(t *testing.T) {
	t.Parallel()
	r := newSourceRig(t, kafkatest.Fake(t, kfake.NumBrokers(1)), 2)
	r.opts.StartNew, r.opts.Group = true, "edge"
	r.write(0, "old")
	r.write(1, "old", "old")
	fault := r.cluster.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.ListOffsets}, Partitions: []int32{1}, Err: kerr.LeaderNotAvailable, Count: -1})
	r.start()
	r.awaitStall("partition 1: LEADER_NOT_AVAILABLE")
	r.awaitOffsets(1)
	r.write(0, "a")
	r.expect("a")
	r.stop()
	fault.Remove()
	r.start()
	r.awaitOffsets(2, 2)
	r.write(1, "b")
	r.expect("b")
	r.expectDead()
}

func TestATransactionThatStaysOpenIsNamed(t *testing.T) {
	t.Parallel()
	r := newSourceRig(t, kafkatest.Start(t), 1)
	r.opts.Poll = sourcePoll / 5
	r.write(0, "a")
	end := r.transact(r.cluster.Client(t, kgo.TransactionalID(kafkatest.Name())), "b")
	r.start()
	r.awaitStall("partition 0: a transaction that began at offset 1 is still open")
	end(kgo.TryCommit)
	r.expect("a", "b")
	r.awaitNoStall()
}

func TestABrokerThatSendsNothingOfUseIsNamed(t *testing.T) {
	t.Parallel()
	for words, answer := range map[string]kmsg.FetchResponseTopicPartition{
		"no whole batch":      {RecordBatches: []byte("a part"), PreferredReadReplica: -1},
		"to its replica on 2": {PreferredReadReplica: 2},
	} {
		r := newSourceRig(t, kafkatest.Fake(t), 1)
		r.cluster.Fake.ControlKey(kmsg.Fetch.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
			r.cluster.Fake.KeepControl()
			return &kmsg.FetchResponse{Version: req.GetVersion(), Topics: []kmsg.FetchResponseTopic{{Partitions: []kmsg.FetchResponseTopicPartition{answer}}}}, nil, true
		})
		r.start()
		r.awaitStall(words)
		r.stop()
	}
}

func TestRecordsFlowWhileTheGroupHasMembersAndItIsSaid(t *testing.T) {
	t.Parallel()
	r := newSourceRig(t, kafkatest.Start(t), 1)
	r.opts.Group = kafkatest.Name()
	r.write(0, "a")
	member := r.cluster.Client(t, kgo.ConsumerGroup(r.opts.Group), kgo.ConsumeTopics(r.opts.Topic), kgo.DisableAutoCommit())
	r.must(member.PollFetches(wait.Context(t)).Err())
	r.start()
	r.awaitStall("other consumers are members of the group")
	r.write(0, "b")
	r.expect("a", "b")
	member.Close()
	r.awaitOffsets(2)
	r.awaitNoStall()
}

func TestRecordsFlowWhileTheGroupIsRefusedAndItIsSaid(t *testing.T) {
	t.Parallel()
	r := newSourceRig(t, kafkatest.Fake(t), 1)
	r.opts.Group = "edge"
	r.cluster.Fake.Fault(kfake.Fault{Group: "edge", Err: kerr.GroupAuthorizationFailed, Count: -1})
	r.start()
	r.awaitStall("not authorized for the group")
	r.write(0, "a")
	r.expect("a")
}

func TestASourceThatWaitsForRoomStopsFetching(t *testing.T) {
	t.Parallel()
	const partitions, recordSize = 60, 200_000
	r := newSourceRig(t, kafkatest.Proxied(t), partitions)
	r.configure(outbox.Config{Quota: 2 * recordSize, MaxMessageSize: recordSize + 1000})
	plain := r.cluster.Client(t, kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	var records []*kgo.Record
	for p := range int32(partitions) {
		records = append(records, r.records(p, strings.Repeat("x", recordSize))...)
	}
	r.must(plain.ProduceSync(wait.Context(t), records...).FirstErr())
	r.start()
	r.awaitStall("is full")
	// That is the batch that waits, the next, and an answer.
	if fetched := r.cluster.Proxy.Bytes(); fetched > 6<<20 {
		t.Errorf("the source has fetched %d of %d bytes, with no room for them", fetched, partitions*recordSize)
	}
}
