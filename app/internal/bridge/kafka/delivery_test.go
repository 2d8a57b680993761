package kafka

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/edgepost/edgepost/internal/testkit/kafkatest"
	"github.com/edgepost/edgepost/internal/wire"
)

func TestARefusedRecordFailsAloneAndHoldsBackOnlyItsKey(t *testing.T) {
	t.Parallel()
	for _, refusal := range []*kerr.Error{kerr.InvalidRecord, kerr.RecordListTooLarge} {
		t.Run(refusal.Message, func(t *testing.T) {
			t.Parallel()
			o := newOutlet(t, kafkatest.Fake(t))
			o.cluster.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: o.topic, Err: refusal, Count: -1, When: produces(isBad)})
			batch := o.numbered(1, 2, 3, 4, 5, 6, 7, 8)
			batch[1].Key, batch[2].Key, batch[4].Key, batch[7].Key = "a", "a", "a", "b"
			batch[2].Data, batch[5].Data = []byte("bad"), []byte("bad")
			o.deliver(o.open(), batch, "ssps-pss", refusal.Message, o.topic)
			o.options.Order.Ordered = true
			o.deliver(o.open(), slices.Concat(o.numbered(9), batch[2:3], o.numbered(10)), "sp-")
			o.expect("1 2 4 7 8 9")
		})
	}
}

func isBad(r *kgo.Record) bool { return string(r.Value) == "bad" }

// produces matches a request to produce such a record.
func produces(such func(*kgo.Record) bool) func(kmsg.Request) bool {
	return func(req kmsg.Request) bool {
		for _, topic := range req.(*kmsg.ProduceRequest).Topics {
			for _, p := range topic.Partitions {
				got, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{}, &kmsg.FetchResponseTopicPartition{RecordBatches: p.Records}, kgo.DefaultDecompressor(), nil)
				if slices.ContainsFunc(got.Records, such) {
					return true
				}
			}
		}
		return false
	}
}

func TestOnlyTheTopicLimitsTheSizeOfARecord(t *testing.T) {
	t.Parallel()
	o := newOutlet(t, kafkatest.Start(t))
	d, batch := o.open(), o.numbered(1, 2, 3, 4, 5, 6, 7, 8, 9)
	for i := range batch {
		batch[i].Data = []byte(noise(1000))
	}
	batch[8].Data = []byte(noise(1 << 20))
	setTopicConfig(t, o.cluster, o.topic, "max.message.bytes", "5000")
	o.deliver(d, batch, "ssssssssp", "max.message.bytes")
	setTopicConfig(t, o.cluster, o.topic, "max.message.bytes", "5000000")
	o.deliver(d, batch, "aaaaaaaas")
}

func TestAMessageWhoseOwnTopicIsMissingWaitsWithItsKeyAndCountsNoAttempt(t *testing.T) {
	t.Parallel()
	o := newOutlet(t, kafkatest.Fake(t))
	o.options.Topic = "{subject}"
	batch := o.numbered(1, 2, 3, 4, 5)
	for i, subject := range []string{o.topic, "later", o.topic, ProgressTopic, o.topic} {
		batch[i].Subject = subject
	}
	batch[1].Key, batch[2].Key = "a", "a"
	d := o.open()
	o.deliver(d, batch, "so-ps", "topic later does not exist", "record of progress")

	asked := o.cluster.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Metadata}, Topic: "later", Observe: true, Count: -1})
	o.deliver(d, batch[1:3], "o-")
	if asked.Hits() != 1 {
		t.Errorf("it asked %d times for a topic that it had waited for before", asked.Hits())
	}
	o.cluster.CreateTopic(t, "later", 1)
	leaderless := o.cluster.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Metadata}, Topic: "later", Err: kerr.LeaderNotAvailable, Count: -1})
	o.deliver(d, batch[1:3], "o-", "LEADER_NOT_AVAILABLE")
	leaderless.Remove()
	o.deliver(d, batch[1:3], "ss")
	o.expect("1 5 3")

	o.cluster.DeleteTopic(t, "later")
	batch = o.numbered(6, 7)
	batch[0].Subject, batch[1].Subject = "later", o.topic
	o.deliver(d, batch, "o-", "UNKNOWN_TOPIC")
	o.deliver(d, batch, "os")
}

// A real broker that creates a topic on request says at first that it has none.
func TestATopicThatIsBeingCreatedIsWaitedFor(t *testing.T) {
	t.Parallel()
	for _, pattern := range []string{"n1.readings", "{subject}"} {
		o := newOutlet(t, kafkatest.Fake(t, kfake.AllowAutoTopicCreation(), kfake.DefaultNumPartitions(1)))
		o.topic, o.options.Topic = "n1.readings", pattern
		o.cluster.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Metadata}, Topic: o.topic, Err: kerr.UnknownTopicOrPartition, Count: 2})
		o.deliver(o.open(), o.numbered(1), "s")
		o.expect("1")
	}
}

func TestASenderWhoseTimeIsRefusedGetsTheTimeOfWriting(t *testing.T) {
	t.Parallel()
	o := newOutlet(t, kafkatest.Fake(t))
	yesterday, tomorrow := time.Now().Add(-24*time.Hour), time.Now().Add(24*time.Hour)
	ahead := func(r *kgo.Record) bool { return time.Until(r.Timestamp) > time.Hour }
	o.cluster.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: o.topic, Err: kerr.InvalidTimestamp, Count: -1, When: produces(ahead)})
	batch := o.numbered(1, 2, 3, 4)
	batch[0].Committed, batch[2].Committed = yesterday, yesterday
	batch[1].Sender, batch[1].Committed, batch[3].Sender, batch[3].Committed = "n2", tomorrow, "n2", tomorrow
	d := o.open()
	o.deliver(d, batch, "ssss")
	o.expect("1 2 3 4")
	for i, r := range o.records() {
		if kept := r.Timestamp.UnixMilli() == batch[i].Committed.UnixMilli(); kept != (batch[i].Sender == "n1") {
			t.Errorf("record %d has the time %v", i, r.Timestamp)
		}
		if h := r.Headers[len(r.Headers)-1]; h.Key != wire.Time || string(h.Value) != wire.FormatTime(batch[i].Committed) {
			t.Errorf("record %d has the header %s=%s", i, h.Key, h.Value)
		}
	}
	o.cluster.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: o.topic, Err: kerr.InvalidTimestamp, Count: -1})
	o.deliver(d, o.numbered(5), "o", "this machine's clock")
}

// Brokers forget a producer after a day without a write, and a transactional ID after a week.
func TestAWriterThatTheBrokersHaveForgottenIsReplacedWithoutAnOutage(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, version kfake.Opt) {
		o := newOutlet(t, kafkatest.Fake(t, version))
		d := o.open()
		o.deliver(d, o.numbered(1), "s")
		forgotten := kfake.Fault{Keys: []kmsg.Key{kmsg.AddPartitionsToTxn, kmsg.Produce}, Topic: o.topic, Err: kerr.InvalidProducerIDMapping}
		o.cluster.Fake.Fault(forgotten)
		o.deliver(d, o.numbered(1, 2), "as")
		o.cluster.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.UnknownProducerID})
		o.deliver(d, o.numbered(3), "s")
		o.expect("1 2 3")
		forgotten.Count = -1
		o.cluster.Fake.Fault(forgotten)
		o.deliver(d, o.numbered(4), "o", "INVALID_PRODUCER_ID_MAPPING")
	})
}

func TestAClusterThatGivesNoTransactionalIDIsExplained(t *testing.T) {
	t.Parallel()
	for hint, fault := range map[string]kfake.Fault{
		"transaction.state.log.replication.factor": {Keys: []kmsg.Key{kmsg.FindCoordinator}, Err: kerr.CoordinatorNotAvailable, Count: -1},
		"transaction.max.timeout.ms":               {Keys: []kmsg.Key{kmsg.InitProducerID}, Err: kerr.InvalidTransactionTimeout, Count: -1},
	} {
		o := newOutlet(t, kafkatest.Fake(t))
		o.cluster.Fake.Fault(fault)
		o.deliver(o.open(), o.numbered(1), "o", hint)
	}
}
