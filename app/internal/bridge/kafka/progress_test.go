package kafka

import (
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/testkit/kafkatest"
	"github.com/edgepost/edgepost/internal/testkit/wait"
)

func foreignMessages(names ...string) (batch []inbox.Message) {
	for _, id := range names {
		batch = append(batch, inbox.Message{ID: id, MessageID: id, Data: []byte(id)})
	}
	return batch
}

func TestAHubThatLostItsStoreDeliversOnlyWhatIsNew(t *testing.T) {
	t.Parallel()
	o := newOutlet(t, kafkatest.Start(t))
	o.deliver(o.open(), slices.Concat(o.numbered(1, 2, 5, 4096, 2), foreignMessages("x", "x")), "ssssasa")
	o.deliver(o.open(), slices.Concat(foreignMessages("y", "x"), o.numbered(4097, 4096, 5, 3, 2, 1)), "sasaasaa")
	o.expect("1 2 5 4096 x y 4097 3")
}

func TestAFencedWriterRepeatsNothingOfWhatTheNewerOneWrote(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, version kfake.Opt) {
		o := newOutlet(t, kafkatest.Fake(t, version))
		older, newer := o.open(), o.open()
		o.deliver(older, o.numbered(1), "s")
		o.deliver(newer, o.numbered(1, 2), "as")
		o.deliver(older, o.numbered(2, 3), "o-", "another writer has taken the transactional ID edgepost/out/"+o.topic)
		o.deliver(older, o.numbered(2, 3), "as")
		o.deliver(newer, o.numbered(3, 4), "o-", "another writer")
		o.deliver(newer, o.numbered(3, 4), "as")
		o.expect("1 2 3 4")
	})
}

// freezeAtCommit delivers a batch, and holds its commit at the broker until thaw is called.
func (o *outlet) freezeAtCommit(d *Destination, batch []inbox.Message) (thaw func() string) {
	frozen, thawed, result := make(chan struct{}), make(chan struct{}), make(chan string, 1)
	var seen atomic.Bool
	o.cluster.Fake.ControlKey(kmsg.EndTxn.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		if !seen.Swap(true) {
			close(frozen)
			o.cluster.Fake.SleepControl(func() { <-thawed })
		}
		return nil, nil, false
	})
	ctx := wait.Context(o.t)
	go func() { result <- verdicts(try(ctx, d, batch)) }()
	select {
	case <-frozen:
	case got := <-result:
		o.t.Fatalf("the batch ended with %s before its commit", got)
	}
	return func() string {
		close(thawed)
		return <-result
	}
}

func TestAWriterThatFrozeBeforeItsCommitCannotFinishIt(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, version kfake.Opt) {
		o := newOutlet(t, kafkatest.Fake(t, version))
		thaw := o.freezeAtCommit(o.open(), o.numbered(1, 2))
		o.deliver(o.open(), o.numbered(1), "s")
		if got := thaw(); got != "o-" {
			t.Errorf("the older writer got %s", got)
		}
		o.deliver(o.open(), o.numbered(1, 2), "as")
		o.expect("1 2")
	})
}

func TestTheOpenTransactionOfAnotherScopeHidesNothingAndHoldsUpNobody(t *testing.T) {
	t.Parallel()
	o := newOutlet(t, kafkatest.Fake(t))
	other := newOutlet(t, o.cluster)
	other.series = o.series
	thaw := other.freezeAtCommit(other.open(), other.numbered(1, 2))
	o.deliver(o.open(), o.numbered(1), "s")
	o.deliver(o.open(), o.numbered(1, 2), "as")
	if got := thaw(); got != "ss" {
		t.Errorf("the other scope got %s", got)
	}
	o.expect("1 2")
	other.expect("1 2")
}

func TestACommitWhoseAnswerWasLostIsNotRepeated(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, version kfake.Opt) {
		o := newOutlet(t, kafkatest.Proxied(t, version))
		d := o.open()
		o.deliver(d, o.numbered(1), "s")
		commits := o.cluster.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.EndTxn}, Observe: true, Count: -1})
		// The link stays down, so the client cannot learn the outcome by asking again.
		o.cluster.Proxy.CutReplyIf(func() bool { return commits.Hits() > 0 })
		o.deliver(d, o.numbered(2, 3), "o-", "the broker "+o.cluster.Brokers[0])
		o.expect("1 2 3")
		o.cluster.Proxy.CutReplyIf(nil)
		o.deliver(d, o.numbered(2, 3, 4), "aas")
		o.expect("1 2 3 4")
	})
}

func TestAnEpochThatTheClientTookByItselfIsNotTrusted(t *testing.T) {
	t.Parallel()
	o := newOutlet(t, kafkatest.Fake(t))
	d := o.open()
	o.deliver(d, o.numbered(1), "s")
	// After this failure franz-go takes a new epoch. Another writer could have come in between.
	ctx, client := wait.Context(t), d.writer.client.kgo
	o.cluster.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.UnknownProducerID})
	o.must(client.BeginTransaction())
	client.Produce(ctx, &kgo.Record{Topic: o.topic}, nil)
	o.must(client.Flush(ctx))
	o.must(client.EndTransaction(ctx, kgo.TryAbort))

	o.deliver(d, o.numbered(2), "o", "another writer")
	o.deliver(d, o.numbered(2), "s")
	o.expect("1 2")
}

func TestAProgressTopicThatCouldForgetIsAnOutage(t *testing.T) {
	t.Parallel()
	o := newOutlet(t, kafkatest.Fake(t))
	o.cluster.CreateTopic(t, ProgressTopic, 4)
	d := o.open()
	o.deliver(d, o.numbered(1), "o", `"delete"`, "set cleanup.policy=compact")
	setTopicConfig(t, o.cluster, ProgressTopic, "cleanup.policy", "compact,delete")
	o.deliver(d, o.numbered(1), "o", `"compact,delete"`)
	setTopicConfig(t, o.cluster, ProgressTopic, "cleanup.policy", "compact")
	o.deliver(d, o.numbered(1, 5000, 10000), "sss")
	o.cluster.GrowTopic(t, ProgressTopic, 9)
	o.deliver(o.open(), o.numbered(1, 5000, 10000), "aaa")
}

func TestAProgressTopicThatWasMadeAgainIsReadFromItsStart(t *testing.T) {
	t.Parallel()
	o := newOutlet(t, kafkatest.Fake(t))
	older := o.open()
	o.deliver(older, o.numbered(1), "s")
	o.cluster.DeleteTopic(t, ProgressTopic)
	o.deliver(o.open(), foreignMessages("a", "b", "c"), "sss")
	o.must(older.Close())
	o.deliver(older, foreignMessages("a", "b", "c"), "aaa")
}

func TestADamagedRowOfTheScopeIsAnOutage(t *testing.T) {
	t.Parallel()
	o := newOutlet(t, kafkatest.Fake(t))
	o.deliver(o.open(), o.numbered(1), "s")
	key := o.cluster.Consume(t, ProgressTopic, 1)[0].Key
	o.cluster.Produce(t, &kgo.Record{Topic: ProgressTopic, Key: []byte("of nobody"), Value: []byte("?")})
	o.deliver(o.open(), o.numbered(1), "a")
	o.cluster.Produce(t, &kgo.Record{Topic: ProgressTopic, Key: key, Value: []byte("?")})
	o.deliver(o.open(), o.numbered(1), "o", "offset 3 is damaged")
}

// A change here would make an upgraded hub deliver messages again.
func TestTheRecordOfProgressKeepsItsStoredForm(t *testing.T) {
	t.Parallel()
	o := newOutlet(t, kafkatest.Fake(t, kfake.SeedTopics(1, defaultTopic)))
	o.options.Topic, o.series = "", ids.Series{1}
	o.deliver(o.open(), slices.Concat(o.numbered(5000, 5001), foreignMessages("7")), "sss")
	var got []string
	for _, r := range o.cluster.Committed(t, ProgressTopic, 1) {
		got = append(got, fmt.Sprintf("%s=%q", hex.EncodeToString(r.Key), r.Value))
	}
	want := []string{
		`b45cf955ba103f6a782530b50634ffa7e7126b0dffde2c91="r\x88\a\x02"`,
		`b45cf955ba103f6afcbb6e4db5a05f20b0cd3af81a2f41a2="i"`,
	}
	if !slices.Equal(got, want) {
		t.Errorf("the record is %s", got)
	}
}

func TestATransactionWritesOnlyTheRowsOfItsBatchAndCompactionKeepsOneForEachSender(t *testing.T) {
	t.Parallel()
	const senders = 2000
	o := newOutlet(t, kafkatest.Fake(t))
	round := func(n int) (batch []inbox.Message) {
		for sender := range senders {
			m := o.numbered(n)[0]
			m.Sender = "n" + strconv.Itoa(sender)
			batch = append(batch, m)
		}
		return batch
	}
	d := o.open()
	for n := 1; n <= 3; n++ {
		o.deliver(d, round(n), strings.Repeat("s", senders))
	}
	end := func() int64 { return o.cluster.Fake.PartitionInfo(ProgressTopic, 0).HighWatermark }
	before := end()
	o.deliver(d, o.numbered(3, 4, 5, 6), "asss")
	o.deliver(d, o.numbered(6), "a")
	if written := end() - before; written != 2 {
		t.Errorf("wrote %d records, want one row and the commit's marker", written)
	}
	o.cluster.Fake.Compact()
	o.deliver(o.open(), round(2), strings.Repeat("a", senders))
	if rows := o.cluster.Committed(t, ProgressTopic, 1); len(rows) != senders {
		t.Errorf("%d rows are left", len(rows))
	}
}

func TestTheRecordOfProgressForgetsWhatWasWrittenLongestAgo(t *testing.T) {
	t.Parallel()
	o := newOutlet(t, kafkatest.Start(t))
	d := o.open()
	d.progress.maxRows = 3
	o.deliver(d, o.numbered(1, 5000, 10000), "sss")
	o.deliver(d, foreignMessages("a", "b", "c"), "sss")
	o.deliver(d, slices.Concat(foreignMessages("d", "e"), o.numbered(15000, 2)), "ssss")
	if n := len(d.progress.rows); n != 6 {
		t.Errorf("it holds %d rows", n)
	}
	o.deliver(o.open(), slices.Concat(foreignMessages("a", "b", "c", "d", "e"), o.numbered(1, 2, 5000, 10000, 15000)), "ssaaaaasaa")
}

func TestAReadOfTheRecordThatWasCutShortGoesOnFromWhereItGot(t *testing.T) {
	t.Parallel()
	o := newOutlet(t, kafkatest.Fake(t))
	o.deliver(o.open(), o.numbered(1), "s")
	for range 3 {
		o.cluster.Produce(t, &kgo.Record{Topic: ProgressTopic, Key: []byte("of nobody"), Value: []byte(noise(100 << 10))})
	}
	o.deliver(o.open(), o.numbered(5000), "s")
	fetches := map[kmsg.Request]bool{}
	o.cluster.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Count: -1, Err: kerr.KafkaStorageError, When: func(req kmsg.Request) bool {
		fetches[req] = true
		return len(fetches)%2 == 0
	}})
	d := o.open()
	o.deliver(d, o.numbered(1), "o", "read topic "+ProgressTopic)
	wait.Until(t, "the record is read, by one fetch at each try", func() bool { return d.Connect(wait.Context(t)) == nil })
	o.deliver(d, o.numbered(1, 5000), "aa")
}

// BenchmarkDestination delivers full batches, in which the senders take turns.
func BenchmarkDestination(b *testing.B) {
	for _, senders := range []int{1, 2000} {
		b.Run(fmt.Sprintf("senders=%d", senders), func(b *testing.B) {
			o := newOutlet(b, kafkatest.Start(b))
			d, sent, payload := o.open(), 0, []byte(noise(50))
			for b.Loop() {
				b.StopTimer()
				batch := make([]inbox.Message, maxTransaction)
				for i := range batch {
					batch[i] = o.numbered(1 + sent/senders)[0]
					batch[i].Sender, batch[i].Data, batch[i].Time = "n"+strconv.Itoa(sent%senders), payload, time.Now()
					sent++
				}
				b.StartTimer()
				o.must(errors.Join(try(b.Context(), d, batch)...))
			}
			b.ReportMetric(float64(sent)/b.Elapsed().Seconds(), "msg/s")
		})
	}
}
