package kafka_test

import (
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/internal/testkit/kafkatest"
	"github.com/edgepost/edgepost/internal/testkit/testprog"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/outbox"
)

func TestARecordKeepsItsKeyTimeAndHeadersAndMayHaveNoKeyOrValue(t *testing.T) {
	t.Parallel()
	r := newSourceRig(t, kafkatest.Start(t), 1)
	r.opts.Subject = "in.{topic}.{key}"
	topic, at := r.opts.Topic, time.Now().Add(-time.Minute).Truncate(time.Millisecond)
	r.cluster.Produce(t,
		&kgo.Record{Topic: topic, Key: []byte("order-7"), Value: []byte("paid"), Timestamp: at, Headers: []kgo.RecordHeader{{Key: "trace", Value: []byte("abc")}}},
		&kgo.Record{Topic: topic},
		&kgo.Record{Topic: topic, Key: []byte("\x00.>\xff"), Headers: []kgo.RecordHeader{{Key: "Nats-Rollup", Value: []byte("all")}, {Key: "null"}}},
		&kgo.Record{Topic: topic, Key: []byte("k"), Headers: []kgo.RecordHeader{{Key: "Edgepost-Event", Value: []byte("e1")}, {Key: "Edgepost-Version", Value: []byte("3")}}},
	)
	r.start()
	m := r.next(4)
	if m[0].Subject != "in."+topic+".order-7" || m[0].Key != "order-7" || string(m[0].Data) != "paid" || !m[0].Time.Equal(at) ||
		!maps.Equal(m[0].Headers, map[string]string{"trace": "abc"}) {
		t.Errorf("a whole record became %+v", m[0])
	}
	if m[1].Key != "" || len(m[1].Data) != 0 || strings.Count(m[1].Subject, ".") != 2 {
		t.Errorf("a record with no key and no value became %+v", m[1])
	}
	if m[2].Key != "hex:002e3eff" || strings.Count(m[2].Subject, ".") != 2 || m[2].Headers["Nats-Rollup"] != "" {
		t.Errorf("a record with a binary key and a reserved header became %+v", m[2])
	}
	if m[3].Event != "e1" || m[3].Version != 3 {
		t.Errorf("a record with an event and a version became %+v", m[3])
	}
}

func TestStartNewIsFixedAtTheFirstStartAndALaterPartitionIsReadWhole(t *testing.T) {
	t.Parallel()
	r := newSourceRig(t, kafkatest.Start(t), 2)
	r.opts.StartNew, r.opts.Group = true, kafkatest.Name()
	r.write(0, "old", "old")
	r.start()
	r.awaitOffsets(2, 0)
	r.stop()

	r.write(0, "while off")
	r.start()
	r.expect("while off")
	r.cluster.GrowTopic(t, r.opts.Topic, 3)
	r.write(2, "in a new partition")
	r.expect("in a new partition")
	r.stop()

	r.cluster.GrowTopic(t, r.opts.Topic, 4)
	r.write(3, "in one made while off")
	r.start()
	r.expect("in one made while off")
	r.awaitOffsets(3, 0, 1, 1)
	r.expectDead()
}

func TestAMissingTopicIsAStallAndAllThatItGetsIsNew(t *testing.T) {
	t.Parallel()
	r := newSourceRig(t, kafkatest.Start(t), 0)
	r.opts.StartNew = true
	before := r.db.Commits()
	r.start()
	r.awaitStall("no such topic")
	wait.Until(t, "the first start is stored", func() bool { return r.db.Commits() > before })
	r.stop()
	r.cluster.CreateTopic(t, r.opts.Topic, 1)
	r.write(0, "first")
	r.start()
	r.expect("first")
	r.expectDead()
}

func TestEachTopicThatASourceHasReadKeepsItsOffsets(t *testing.T) {
	t.Parallel()
	r := newSourceRig(t, kafkatest.Start(t), 1)
	topics := []string{r.opts.Topic, r.opts.Topic + strings.Repeat("x", 200)}
	r.cluster.CreateTopic(t, topics[1], 1)
	for i := range 4 {
		r.opts.Topic = topics[i%2]
		r.write(0, strconv.Itoa(i))
		r.start()
		r.expect(strconv.Itoa(i))
		r.stop()
	}
	r.expectDead()
}

// transact writes records to partition 0, and leaves their transaction open.
func (r *sourceRig) transact(writer *kgo.Client, values ...string) (end func(kgo.TransactionEndTry)) {
	r.must(writer.BeginTransaction())
	r.must(writer.ProduceSync(wait.Context(r.t), r.records(0, values...)...).FirstErr())
	return func(how kgo.TransactionEndTry) { r.must(writer.EndTransaction(wait.Context(r.t), how)) }
}

func TestOnlyCommittedRecordsAreTakenAndNoLagIsLeftBehindAMarker(t *testing.T) {
	t.Parallel()
	r := newSourceRig(t, kafkatest.Start(t), 1)
	r.opts.Group = kafkatest.Name()
	one := r.cluster.Client(t, kgo.TransactionalID(kafkatest.Name()))
	other := r.cluster.Client(t, kgo.TransactionalID(kafkatest.Name()))
	r.transact(one, "aborted")(kgo.TryAbort)
	r.transact(one, "a", "b")(kgo.TryCommit)
	end := r.transact(one, "aborted")
	r.transact(other, "c")(kgo.TryCommit)
	r.write(0, "d")
	end(kgo.TryAbort)
	r.transact(one, "e")(kgo.TryCommit)
	end = r.transact(other, "open", "open")
	r.write(0, "f")
	r.start()
	r.expect("a", "b", "c", "d", "e")
	r.awaitOffsets(12)

	end(kgo.TryAbort)
	r.expect("f")
	r.transact(one, "aborted")(kgo.TryAbort)
	r.awaitOffsets(18)
	r.expect()
	r.expectDead()
}

func TestARestartInsideATransactionTakesTheRestOfItAndNothingAborted(t *testing.T) {
	t.Parallel()
	r := newSourceRig(t, kafkatest.Start(t), 1)
	r.configure(outbox.Config{Quota: 6 << 10, MaxMessageSize: 1 << 10})
	one := r.cluster.Client(t, kgo.TransactionalID(kafkatest.Name()))
	var want []string
	for i := range 100 {
		want = append(want, strconv.Itoa(i))
	}
	abort := r.transact(one, "aborted")
	r.transact(r.cluster.Client(t, kgo.TransactionalID(kafkatest.Name())), want...)(kgo.TryCommit)
	r.must(one.ProduceSync(wait.Context(t), r.records(0, "aborted")...).FirstErr())
	abort(kgo.TryAbort)
	r.transact(one, "last")(kgo.TryCommit)
	r.start()
	r.awaitStall("is full")
	r.stop()
	r.configure(outbox.Config{})
	r.start()
	r.expect(append(want, "last")...)
}

func TestTheGapsOfCompactionAreNoLoss(t *testing.T) {
	t.Parallel()
	r := newSourceRig(t, kafkatest.Fake(t), 0)
	r.must(r.cluster.Fake.CreateTopic(r.opts.Topic, 1, map[string]string{"cleanup.policy": "compact"}))
	for i, keys := range []string{"a", "bcb", "c", "dc", "e"} {
		var batch []*kgo.Record
		for _, key := range keys {
			batch = append(batch, &kgo.Record{Topic: r.opts.Topic, Key: []byte{byte(key)}, Value: fmt.Appendf(nil, "%c%d", key, i)})
		}
		r.cluster.Produce(t, batch...)
	}
	r.cluster.Fake.Compact()
	r.start()
	r.expect("a0", "b1", "d3", "c3", "e4")
	r.expectDead()
}

func TestWhatIsTooLargeIsADeadLetterAndTheRestFlows(t *testing.T) {
	t.Parallel()
	r := newSourceRig(t, kafkatest.Fake(t), 1)
	writer := r.cluster.Client(t, kgo.ProducerBatchMaxBytes(40<<20), kgo.ProducerBatchCompression(kgo.ZstdCompression()))
	r.write(0, "a")
	for _, size := range []int{2 << 20, 33 << 20} {
		r.must(writer.ProduceSync(wait.Context(t), &kgo.Record{Topic: r.opts.Topic, Value: make([]byte, size)}).FirstErr())
	}
	r.write(0, "b")
	r.start()
	r.expect("a", "b")
	r.expectDead("partition 0, offset 1: ", "partition 0, offset 2: the record is too large")
}

func TestABatchThatUnpacksToTooMuchWaitsForAHigherLimit(t *testing.T) {
	t.Parallel()
	r := newSourceRig(t, kafkatest.Fake(t), 1)
	writer := r.cluster.Client(t, kgo.ProducerBatchMaxBytes(40<<20), kgo.ProducerBatchCompression(kgo.ZstdCompression()), kgo.ManualFlushing())
	writer.Produce(t.Context(), r.records(0, "a")[0], nil)
	writer.Produce(t.Context(), &kgo.Record{Topic: r.opts.Topic, Value: make([]byte, 33<<20)}, nil)
	r.must(writer.Flush(wait.Context(t)))
	r.write(0, "b")
	r.start()
	r.awaitStall("offsets 0 to 1 are one compressed batch, which unpacks to more than 32 MiB")
	r.stop()
	r.opts.MaxMessage = 2 << 20
	r.configure(outbox.Config{MaxMessageSize: 2 << 20, Quota: 16 << 20})
	r.start()
	r.expect("a", "b")
	r.expectDead("partition 0, offset 1: ")
}

func TestANullValueIsMarkedAndAnEmptyOneIsNot(t *testing.T) {
	t.Parallel()
	r := newSourceRig(t, kafkatest.Start(t), 1)
	r.cluster.Produce(t, &kgo.Record{Topic: r.opts.Topic, Key: []byte("k")}, &kgo.Record{Topic: r.opts.Topic, Key: []byte("k"), Value: []byte{}})
	r.start()
	if m := r.next(2); !maps.Equal(m[0].Headers, map[string]string{"Kafka-Tombstone": "1"}) || len(m[1].Headers) > 0 {
		t.Errorf("a null and an empty value became %+v", m)
	}
}

func TestManyPartitionsAreEachTakenInOrderThroughRestartsAndNewLeaders(t *testing.T) {
	t.Parallel()
	const partitions, each = 8, 45
	r := newSourceRig(t, kafkatest.Fake(t), partitions)
	// This stops commits in the middle of a partition's records.
	r.configure(outbox.Config{Quota: 6 << 10, MaxMessageSize: 1 << 10})
	write := func(from, to int) {
		var records []*kgo.Record
		for i := from; i < to; i++ {
			for p := range int32(partitions) {
				records = append(records, r.records(p, fmt.Sprint(p, " ", i))...)
			}
		}
		r.cluster.Produce(t, records...)
	}
	write(0, 30)
	r.start()
	r.awaitStall("is full")
	r.stop()
	r.configure(outbox.Config{})
	r.start()
	for i := 30; i < each; i += 5 {
		r.until("all is taken", func(s bridge.SourceStatus) bool { return int(s.Taken) >= i*partitions })
		r.cluster.Fake.ShufflePartitionLeaders()
		write(i, i+5)
	}
	next := map[string]int{}
	for _, m := range r.next(partitions * each) {
		p, i, _ := strings.Cut(string(m.Data), " ")
		if i != strconv.Itoa(next[p]) {
			t.Fatalf("partition %s gave record %s in the place of %d", p, i, next[p])
		}
		next[p]++
	}
	r.expectDead()
}

func TestAPartitionWithABacklogTakesTurnsWithTheOthers(t *testing.T) {
	t.Parallel()
	r := newSourceRig(t, kafkatest.Fake(t, kfake.NumBrokers(1)), 2)
	plain := r.cluster.Client(t, kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	// An answer has room for one of these.
	first, second := strings.Repeat("0", 600_000), strings.Repeat("1", 600_000)
	r.must(plain.ProduceSync(wait.Context(t), slices.Concat(r.records(0, first, first), r.records(1, second, second))...).FirstErr())
	r.start()
	r.expect(first, second, first, second)
}

func TestItReadsEachCompression(t *testing.T) {
	t.Parallel()
	r := newSourceRig(t, kafkatest.Start(t), 1)
	r.start()
	value := strings.Repeat("compress me ", 50)
	for _, codec := range []kgo.CompressionCodec{kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		writer := r.cluster.Client(t, kgo.ProducerBatchCompression(codec))
		r.must(writer.ProduceSync(wait.Context(t), r.records(0, value, value)...).FirstErr())
		r.expect(value, value)
	}
}

func TestItReadsWhatKcatWrites(t *testing.T) {
	t.Parallel()
	kcat := testprog.Path(t, "kcat")
	r := newSourceRig(t, kafkatest.Start(t), 1)
	r.start()
	value := strings.Repeat("compress me ", 50)
	// kcat does not believe that kfake takes the other codecs, and would silently use none.
	for i, codec := range []string{"none", "zstd"} {
		cmd := exec.CommandContext(wait.Context(t), kcat, "-P", "-b", strings.Join(r.cluster.Brokers, ","), "-t", r.opts.Topic,
			"-z", codec, "-K", ":", "-Z", "-H", "codec="+codec)
		cmd.Stdin = strings.NewReader("k1:" + value + "\nk2:\n")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("kcat: %v\n%s", err, out)
		}
		m := r.next(2)
		if len(m) != 2 || m[0].Key != "k1" || string(m[0].Data) != value || m[0].Headers["codec"] != codec || m[1].Key != "k2" || len(m[1].Data) != 0 {
			t.Fatalf("with %s the records became %+v", codec, m)
		}
		if used := r.cluster.Consume(t, r.opts.Topic, 2*i+2)[2*i].Attrs.CompressionType(); (used == 0) != (codec == "none") {
			t.Errorf("kcat wrote with the codec %d in the place of %s", used, codec)
		}
	}
}
