package kafka

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/edgepost/edgepost/app/internal/bridge"
)

// takePartition unpacks one of Kafka's batches at a time, and waits for room between them.
func (r *reader) takePartition(ctx context.Context, p *partition, answer *kmsg.FetchResponseTopicPartition) (err error) {
	start := r.offsets.at(p.id)
	at, aborts := start, newAborts(answer.AbortedTransactions)
	for raw, rest := cutBatch(answer.RecordBatches); raw != nil && err == nil && r.makeRoom(ctx); raw, rest = cutBatch(rest) {
		at, err = r.takeBatch(ctx, p, at, raw, aborts)
	}
	if at != start {
		r.moveTo(p, at)
	}
	return err
}

// cutBatch returns the first batch, or nil if there is only a part of one, as there may
// be at an answer's end. In each format a batch starts with an offset and a length.
func cutBatch(batches []byte) (first, rest []byte) {
	const head = 8 + 4
	if len(batches) < head {
		return nil, nil
	}
	size := head + int64(binary.BigEndian.Uint32(batches[8:]))
	if size > int64(len(batches)) {
		return nil, nil
	}
	return batches[:size], batches[size:]
}

// takeBatch adds the committed records of one of Kafka's batches from at on, and returns
// the cursor behind it. That passes markers and gaps too, so no lag is left at the log's end.
func (r *reader) takeBatch(ctx context.Context, p *partition, at cursor, raw []byte, aborts aborts) (cursor, error) {
	head := readBatchHead(raw)
	aborted := aborts.cover(head)
	size := len(raw)
	unpacked, next := kgo.ProcessFetchPartition(
		kgo.ProcessFetchPartitionOpts{Offset: at.offset, KeepControlRecords: true, Topic: r.source.opts.Topic, Partition: p.id},
		&kmsg.FetchResponseTopicPartition{RecordBatches: raw}, r.unpacker,
		func(m kgo.FetchBatchMetrics) { size = max(size, m.UncompressedBytes) },
	)
	if _, large := errors.AsType[*kgo.ErrDecompressTooLarge](unpacked.Err); large {
		return r.passLargeBatch(p, at, head, aborted)
	}
	if unpacked.Err != nil || next <= head.last {
		return at, fmt.Errorf("the records at offset %d are damaged: %w", at.offset, cmp.Or(unpacked.Err, errors.New("their batch ends early")))
	}
	for _, rec := range unpacked.Records {
		switch {
		case rec.Attrs.IsControl():
			aborts.pass(head, rec)
		case aborted:
		case !r.makeRoom(ctx):
			return at, ctx.Err()
		default:
			r.pending.add(bridge.Record{Message: r.source.message(rec)}, origin{position: p.position, partition: p.id, at: cursor{offset: rec.Offset, epoch: head.epoch}})
		}
	}
	r.pending.bytes += size
	if next <= at.offset {
		return at, nil
	}
	return cursor{offset: next, epoch: head.epoch}, nil
}

// passLargeBatch goes past a batch that is too large to unpack, unless it may hold a good record.
func (r *reader) passLargeBatch(p *partition, at cursor, head batchHead, aborted bool) (cursor, error) {
	behind, limit := cursor{offset: head.last + 1, epoch: head.epoch}, r.source.unpackLimit()>>20
	switch {
	case behind.offset <= at.offset:
		return at, nil
	case aborted:
		return behind, nil
	case head.single:
		r.report(p.id, cursor{offset: head.last}, "the record is too large: it unpacks to more than %d MiB", limit)
		r.moveTo(p, behind)
		return behind, nil
	}
	return at, fmt.Errorf("offsets %d to %d are one compressed batch, which unpacks to more than %d MiB: "+
		"raise max-message-size, since a batch may take %d times that", at.offset, head.last, limit, unpackFactor)
}

// batchHead is what a batch says of itself before it is unpacked.
type batchHead struct {
	last  int64
	epoch int32
	// single says that it has one record.
	single bool
	// transactional says that it is a part of a transaction of producer.
	transactional bool
	producer      int64
}

func readBatchHead(raw []byte) batchHead {
	const formatAt, presentFormat, transactionalBit = 16, 2, 1 << 4
	var b kmsg.RecordBatch
	if len(raw) <= formatAt || raw[formatAt] != presentFormat || b.ReadFrom(raw) != nil {
		// The older formats have one offset, of their last record, and no transactions.
		last := int64(binary.BigEndian.Uint64(raw))
		return batchHead{last: last, epoch: noEpoch}
	}
	return batchHead{
		last: b.FirstOffset + int64(b.LastOffsetDelta), epoch: b.PartitionLeaderEpoch, single: b.NumRecords == 1,
		transactional: b.Attributes&transactionalBit != 0, producer: b.ProducerID,
	}
}

// aborts has, by producer and in order, the first offsets of the aborted transactions
// in an answer whose markers are yet to come. A broker also lists those that began
// before the answer's first batch, so nothing is carried from one fetch to the next.
type aborts map[int64][]int64

func newAborts(listed []kmsg.FetchResponseTopicPartitionAbortedTransaction) aborts {
	a := aborts{}
	for _, t := range listed {
		a[t.ProducerID] = append(a[t.ProducerID], t.FirstOffset)
	}
	for _, firsts := range a {
		slices.Sort(firsts)
	}
	return a
}

func (a aborts) cover(b batchHead) bool {
	firsts := a[b.producer]
	return b.transactional && len(firsts) > 0 && firsts[0] <= b.last
}

// pass ends all that began before an abort's marker, whose key is a version and then 0.
// An entry that stayed would hide the producer's next transaction, which may have committed.
func (a aborts) pass(b batchHead, marker *kgo.Record) {
	if len(marker.Key) < 4 || binary.BigEndian.Uint16(marker.Key[2:]) != 0 {
		return
	}
	for a.cover(b) {
		a[b.producer] = a[b.producer][1:]
	}
}
