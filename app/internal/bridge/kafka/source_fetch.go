package kafka

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/edgepost/edgepost/app/internal/bridge"
)

const (
	// fetchBytes bounds a broker's answer for all its partitions together. Only a first
	// batch of records that is larger comes whole.
	fetchBytes = 1 << 20
	// partitionOverhead is about what an answer takes for a partition without records.
	partitionOverhead = 64
	// maxUnpacked bounds one compressed batch. Producers make them of up to 1 MB by default.
	maxUnpacked = 32 << 20
)

// askRecords fetches. The partitions that have waited longest come first, since the
// broker fills its answer in that order.
func (r *reader) askRecords(ctx context.Context, q question) {
	slices.SortStableFunc(q.about, func(a, b asked) int { return cmp.Compare(a.partition.served, b.partition.served) })
	req := kmsg.NewPtrFetchRequest()
	req.MinBytes, req.MaxBytes, req.IsolationLevel = 1, fetchBytes, readCommitted
	req.MaxWaitMillis = int32(r.source.opts.Poll.Milliseconds())
	topic := kmsg.FetchRequestTopic{Topic: r.source.opts.Topic, TopicID: q.id, Partitions: make([]kmsg.FetchRequestTopicPartition, len(q.about))}
	for i, a := range q.about {
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.CurrentLeaderEpoch, p.FetchOffset, p.PartitionMaxBytes = a.id, a.leaderEpoch, a.at.offset, fetchBytes
		topic.Partitions[i] = p
		if a.partition.trouble.failures > 0 {
			req.MaxWaitMillis = 0 // The answer may end a stall.
		}
	}
	req.Topics = []kmsg.FetchRequestTopic{topic}
	r.ask(ctx, func() func() {
		resp, err := req.RequestWith(ctx, r.client.kgo.Broker(int(q.leader)))
		if err == nil {
			err = kerr.ErrorForCode(resp.ErrorCode)
		}
		err = r.client.explain(err)
		return func() {
			if current := r.answered(q, err); current != nil {
				r.takeAnswer(ctx, current, resp)
			}
		}
	})
}

func (r *reader) takeAnswer(ctx context.Context, partitions []*partition, resp *kmsg.FetchResponse) {
	answers := make(map[int32]*kmsg.FetchResponseTopicPartition, len(partitions))
	for _, t := range resp.Topics {
		for i := range t.Partitions {
			answers[t.Partitions[i].Partition] = &t.Partitions[i]
		}
	}
	before := r.fetches
	for _, p := range partitions {
		answer := answers[p.id]
		if answer == nil {
			continue // The broker's answer was full, or it throttles this client.
		}
		err := kerr.ErrorForCode(answer.ErrorCode)
		if err == nil {
			err = r.takePartition(ctx, p, answer)
		}
		if errors.Is(err, kerr.OffsetOutOfRange) {
			p.step = checkRange
		}
		if err != nil {
			r.fail(p, err)
		} else {
			p.trouble, p.doubted = trouble{}, false
		}
	}
	if r.fetches > before {
		// One record keeps the whole answer in memory.
		r.pending.bytes += len(partitions) * partitionOverhead
	}
}

// takePartition unpacks one of Kafka's batches at a time, and waits for room between them.
func (r *reader) takePartition(ctx context.Context, p *partition, answer *kmsg.FetchResponseTopicPartition) (err error) {
	start := r.offsets.at(p.id)
	at, aborts := start, newAborts(answer.AbortedTransactions)
	for raw, rest := cutBatch(answer.RecordBatches); raw != nil && err == nil && r.makeRoom(ctx); raw, rest = cutBatch(rest) {
		at, err = r.takeBatch(ctx, p, at, raw, aborts)
	}
	if at != start {
		r.fetches++
		p.served = r.fetches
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
	if large, ok := errors.AsType[*kgo.ErrDecompressTooLarge](unpacked.Err); ok {
		to := cursor{offset: large.NextOffset, epoch: large.Epoch}
		if !aborted {
			r.report(p.id, at, "records are skipped: offsets %d to %d are one compressed batch, which unpacks to more than %d MiB", at.offset, to.offset-1, maxUnpacked>>20)
			r.moveTo(p, to)
		}
		return to, nil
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

// batchHead is what a batch says of itself before it is unpacked.
type batchHead struct {
	last  int64
	epoch int32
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
		last: b.FirstOffset + int64(b.LastOffsetDelta), epoch: b.PartitionLeaderEpoch,
		transactional: b.Attributes&transactionalBit != 0, producer: b.ProducerID,
	}
}

// aborts has, by producer and in order, the first offsets of the aborted transactions
// in an answer whose markers are yet to come.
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

// pass ends a transaction at its marker, whose key is a version and then 0 for an abort.
func (a aborts) pass(b batchHead, marker *kgo.Record) {
	if a.cover(b) && len(marker.Key) >= 4 && binary.BigEndian.Uint16(marker.Key[2:]) == 0 {
		a[b.producer] = a[b.producer][1:]
	}
}
