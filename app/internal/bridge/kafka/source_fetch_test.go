package kafka

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/edgepost/edgepost/app/internal/bridge"
)

// wireBatch is a batch of two records, as a broker sends it.
func wireBatch(first int64) []byte {
	return encodeBatch(kmsg.RecordBatch{FirstOffset: first, LastOffsetDelta: 1}, kmsg.Record{}, kmsg.Record{OffsetDelta: 1})
}

func encodeBatch(b kmsg.RecordBatch, records ...kmsg.Record) []byte {
	b.Magic, b.NumRecords, b.FirstTimestamp = 2, int32(len(records)), -1
	for _, r := range records {
		r.Length = int32(len(r.AppendTo(nil)) - 1)
		b.Records = r.AppendTo(b.Records)
	}
	raw := b.AppendTo(nil)
	binary.BigEndian.PutUint32(raw[8:], uint32(len(raw)-12))
	binary.BigEndian.PutUint32(raw[17:], crc32.Checksum(raw[21:], crc32.MakeTable(crc32.Castagnoli)))
	return raw
}

// oldMessage fills in the length and the checksum of a message from before Kafka 0.11.
func oldMessage(raw []byte) []byte {
	binary.BigEndian.PutUint32(raw[8:], uint32(len(raw)-12))
	binary.BigEndian.PutUint32(raw[12:], crc32.ChecksumIEEE(raw[16:]))
	return raw
}

// unpackAnswer returns how many records an answer gives from offset 1 on, and the offset behind them.
func unpackAnswer(t *testing.T, batches []byte, aborted ...kmsg.FetchResponseTopicPartitionAbortedTransaction) (records int, next int64, _ error) {
	s, err := NewSource(SourceOptions{Endpoint: bridge.Endpoint{URL: "kafka://unused"}, Topic: "t", Subject: "s"})
	if err != nil {
		t.Fatal(err)
	}
	r := &reader{
		source: s, unpacker: kgo.DefaultDecompressor(), pending: &intakeBatch{}, batches: make(chan *intakeBatch, 100),
		offsets: &offsets{cursors: map[topicID]map[int32]cursor{{}: {0: {offset: 1}}}},
	}
	err = r.takePartition(t.Context(), &partition{}, &kmsg.FetchResponseTopicPartition{RecordBatches: batches, AbortedTransactions: aborted})
	for _, rec := range r.pending.records {
		if !rec.Message.Time.IsZero() && rec.Message.Time.UnixMilli() <= 0 {
			t.Errorf("a record without a time has got %v", rec.Message.Time)
		}
	}
	return len(r.pending.records), r.offsets.at(0).offset, err
}

// Kafka cuts an answer at any byte, which kfake never does.
func TestTheRestOfABatchThatIsCutOffIsLeftForTheNextFetch(t *testing.T) {
	t.Parallel()
	second := wireBatch(2)
	for size := range len(second) {
		if records, next, err := unpackAnswer(t, slices.Concat(wireBatch(0), second[:size])); records != 1 || next != 2 || err != nil {
			t.Fatalf("with %d bytes of the second batch there are %d records before offset %d: %v", size, records, next, err)
		}
	}
}

func TestADamagedBatchIsNamedAndNotPassed(t *testing.T) {
	t.Parallel()
	damaged := wireBatch(2)
	damaged[len(damaged)-2]++
	records, next, err := unpackAnswer(t, slices.Concat(wireBatch(0), damaged, wireBatch(4)))
	if records != 1 || next != 2 || err == nil || !strings.Contains(err.Error(), "offset 2 are damaged") {
		t.Fatalf("there are %d records before offset %d: %v", records, next, err)
	}
}

func TestBatchesThatCompactionHasEmptiedOrThinnedArePassed(t *testing.T) {
	t.Parallel()
	thinned := encodeBatch(kmsg.RecordBatch{LastOffsetDelta: 5}, kmsg.Record{}, kmsg.Record{OffsetDelta: 2})
	emptied := encodeBatch(kmsg.RecordBatch{FirstOffset: 9, LastOffsetDelta: 3})
	if records, next, err := unpackAnswer(t, slices.Concat(thinned, emptied)); records != 1 || next != 13 || err != nil {
		t.Fatalf("there are %d records before offset %d: %v", records, next, err)
	}
}

func TestTheOlderFormatsAreRead(t *testing.T) {
	t.Parallel()
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	for offset := range int64(3) {
		_, _ = w.Write(oldMessage((&kmsg.MessageV1{Offset: offset, Magic: 1, Timestamp: -1}).AppendTo(nil)))
	}
	_ = w.Close()
	set := oldMessage((&kmsg.MessageV1{Offset: 2, Magic: 1, Attributes: 1, Value: packed.Bytes()}).AppendTo(nil))
	single := oldMessage((&kmsg.MessageV0{Offset: 3}).AppendTo(nil))
	if records, next, err := unpackAnswer(t, slices.Concat(set, single, wireBatch(4))); records != 5 || next != 6 || err != nil {
		t.Fatalf("there are %d records before offset %d: %v", records, next, err)
	}
}

// The Java consumer ends all that began before a marker, so a broker may list one twice.
func TestAnAbortHidesNoLaterTransactionOfItsProducer(t *testing.T) {
	t.Parallel()
	const transactional, control = 1 << 4, 1 << 5
	data := func(offset int64) []byte {
		return encodeBatch(kmsg.RecordBatch{FirstOffset: offset, Attributes: transactional}, kmsg.Record{})
	}
	marker := func(offset int64, commit byte) []byte {
		return encodeBatch(kmsg.RecordBatch{FirstOffset: offset, Attributes: transactional | control}, kmsg.Record{Key: []byte{0, 0, 0, commit}})
	}
	type aborted = kmsg.FetchResponseTopicPartitionAbortedTransaction
	batches := slices.Concat(data(1), marker(2, 0), data(3), marker(4, 1), data(5), marker(6, 0))
	records, next, err := unpackAnswer(t, batches, aborted{FirstOffset: 5}, aborted{FirstOffset: 0}, aborted{FirstOffset: 1})
	if records != 1 || next != 7 || err != nil {
		t.Fatalf("there are %d records before offset %d: %v", records, next, err)
	}
}

func FuzzNoAnswerMovesACursorBackOrGivesRecordsWithoutMovingIt(f *testing.F) {
	f.Add(slices.Concat(wireBatch(0), wireBatch(7)))
	f.Fuzz(func(t *testing.T, batches []byte) {
		if records, next, _ := unpackAnswer(t, batches); next < 1 || int64(records) > next-1 {
			t.Fatalf("there are %d records before offset %d", records, next)
		}
	})
}

func TestAStallStaysWithOneBrokerWhileTheClientTriesThemInTurn(t *testing.T) {
	t.Parallel()
	var failed trouble
	fail := func(broker, text string) string {
		failed.add(&connectionError{broker: broker, text: text})
		return failed.cause.Error()
	}
	for range stallAfter {
		fail("a", "a is down")
	}
	got := []string{fail("b", "b is down"), fail("a", "a refuses the login")}
	if !slices.Equal(got, []string{"a is down", "a refuses the login"}) {
		t.Errorf("the stall says %q", got)
	}
	failed.add(errNoLeader)
	if !errors.Is(failed.stall(), errNoLeader) {
		t.Errorf("after a broker's answer the stall says %q", failed.stall())
	}
}
