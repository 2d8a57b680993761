package kafka

import (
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
	b := kmsg.RecordBatch{FirstOffset: first, Magic: 2, LastOffsetDelta: 1, NumRecords: 2, PartitionLeaderEpoch: 4}
	for i := range b.NumRecords {
		r := kmsg.Record{OffsetDelta: i, Value: []byte("v")}
		r.Length = int32(len(r.AppendTo(nil)) - 1)
		b.Records = r.AppendTo(b.Records)
	}
	raw := b.AppendTo(nil)
	binary.BigEndian.PutUint32(raw[8:], uint32(len(raw)-12))
	binary.BigEndian.PutUint32(raw[17:], crc32.Checksum(raw[21:], crc32.MakeTable(crc32.Castagnoli)))
	return raw
}

// unpackAnswer returns how many records an answer gives from offset 1 on, and the offset behind them.
func unpackAnswer(t *testing.T, batches []byte) (records int, next int64, _ error) {
	s, err := NewSource(SourceOptions{Endpoint: bridge.Endpoint{URL: "kafka://unused"}, Topic: "t", Subject: "s"})
	if err != nil {
		t.Fatal(err)
	}
	r := &reader{
		source: s, unpacker: kgo.DefaultDecompressor(), pending: &intakeBatch{}, batches: make(chan *intakeBatch, 100),
		offsets: &offsets{cursors: map[topicID]map[int32]cursor{{}: {0: {offset: 1}}}},
	}
	err = r.takePartition(t.Context(), &partition{}, &kmsg.FetchResponseTopicPartition{RecordBatches: batches})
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
