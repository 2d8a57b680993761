package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// fetchBytes bounds a broker's answer for all its partitions together. Only a first
	// batch of records that is larger comes whole.
	fetchBytes = 1 << 20
	// partitionOverhead is about what an answer takes for a partition without records.
	partitionOverhead = 64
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
		resp, err := r.client.fetch(ctx, q.leader, req)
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
	before, first := r.served, true
	for _, p := range partitions {
		answer := answers[p.id]
		if answer == nil {
			continue // The broker's answer was full, or it throttles this client.
		}
		if err := r.takeRecords(ctx, p, answer, first); err != nil {
			r.fail(p, err)
		} else {
			p.trouble = trouble{}
		}
		first = first && len(answer.RecordBatches) == 0
	}
	if r.served > before {
		// One record keeps the whole answer in memory.
		r.pending.bytes += len(partitions) * partitionOverhead
	}
}

// takeRecords fails where the same fetch would bring nothing again at once. First says
// that no partition before this one had records, so the broker owes it a whole batch.
func (r *reader) takeRecords(ctx context.Context, p *partition, answer *kmsg.FetchResponseTopicPartition, first bool) error {
	if err := kerr.ErrorForCode(answer.ErrorCode); err != nil {
		if errors.Is(err, kerr.OffsetOutOfRange) {
			p.step = checkRange
		}
		return err
	}
	from := r.offsets.at(p.id)
	err := r.takePartition(ctx, p, answer)
	switch {
	case r.offsets.at(p.id) != from:
		r.served++
		p.served, p.heldSince = r.served, time.Time{}
	case err != nil:
	case first && len(answer.RecordBatches) > 0:
		return fmt.Errorf("the broker sends no whole batch from offset %d on", from.offset)
	case len(answer.RecordBatches) == 0 && answer.PreferredReadReplica >= 0:
		return fmt.Errorf("the leader sends readers to its replica on %d, and a source reads only from leaders", answer.PreferredReadReplica)
	case answer.LastStableOffset == from.offset && from.offset < answer.HighWatermark:
		p.heldSince = cmp.Or(p.heldSince, time.Now())
	default:
		p.heldSince = time.Time{}
	}
	return err
}
