package kafka

import (
	"cmp"
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// readCommitted is the isolation level that stops at the oldest open transaction.
const readCommitted = 1

// listedOffsets are a broker's answers, by partition.
type listedOffsets map[int32]kmsg.ListOffsetsResponseTopicPartition

func (l listedOffsets) of(partition int32) (cursor, error) {
	p, ok := l[partition]
	if !ok || p.ErrorCode == 0 && p.Offset < 0 {
		return cursor{}, errUnanswered
	}
	return cursor{offset: p.Offset, epoch: p.LeaderEpoch}, kerr.ErrorForCode(p.ErrorCode)
}

// listOffsets finds the edge, which is [oldest] or [newest], in each partition of q.
func (s *Source) listOffsets(ctx context.Context, c *client, q question, edge cursor) (listedOffsets, error) {
	topic := kmsg.ListOffsetsRequestTopic{Topic: s.opts.Topic}
	for _, a := range q.about {
		p := kmsg.NewListOffsetsRequestTopicPartition()
		p.Partition, p.CurrentLeaderEpoch, p.Timestamp = a.id, a.leaderEpoch, edge.offset
		topic.Partitions = append(topic.Partitions, p)
	}
	req := kmsg.NewPtrListOffsetsRequest()
	req.IsolationLevel, req.Topics = readCommitted, []kmsg.ListOffsetsRequestTopic{topic}
	resp, err := req.RequestWith(ctx, c.kgo.Broker(int(q.leader)))
	if err != nil {
		return nil, c.explain(err)
	}
	listed := listedOffsets{}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			listed[p.Partition] = p
		}
	}
	return listed, nil
}

// askRanges asks where the logs start and end.
func (r *reader) askRanges(ctx context.Context, q question) {
	r.ask(ctx, func() func() {
		var ends listedOffsets
		starts, err := r.source.listOffsets(ctx, r.client, q, oldest)
		if err == nil {
			ends, err = r.source.listOffsets(ctx, r.client, q, newest)
		}
		return func() {
			for _, p := range r.answered(q, err) {
				start, startErr := starts.of(p.id)
				end, endErr := ends.of(p.id)
				if err := cmp.Or(startErr, endErr); err != nil {
					r.fail(p, err)
					continue
				}
				r.moveIntoRange(p, start, end)
			}
		}
	})
}

// moveIntoRange leaves a cursor that lies in its log, whatever a fetch has said. Tiered
// storage and a new leader can call an offset out of range that they serve a moment later.
func (r *reader) moveIntoRange(p *partition, start, end cursor) {
	p.step = fetchRecords
	switch at := r.offsets.at(p.id); {
	case at == oldest:
		r.moveTo(p, start)
	case at == newest:
		r.moveTo(p, end)
	case at.offset < start.offset:
		r.report(p.id, at, "records are lost: offsets %d to %d were removed before they were read. "+
			"Give the topic a retention that is longer than the node may be off or its outbox full", at.offset, start.offset-1)
		r.moveTo(p, start)
	case at.offset > end.offset:
		r.moveToEnd(p, end)
	}
}

// moveToEnd is for a log that now ends before the cursor, and does not show where it was cut.
func (r *reader) moveToEnd(p *partition, end cursor) {
	if !r.offsets.hasID() {
		r.readAgain(p)
		return
	}
	r.report(p.id, r.offsets.at(p.id), "records may be missing: the broker has cut the log back, and it now ends at offset %d. "+
		"Reading goes on from there, without what was written between the cut and now", end.offset)
	r.moveTo(p, end)
}

// readAgain is for a topic without an ID, whose log is not the one that was read.
func (r *reader) readAgain(p *partition) {
	r.report(p.id, r.offsets.at(p.id), "records may be missing or come twice: the log was cut back, or the topic was made again. "+
		"This cluster does not say which, and the partition is read from its beginning")
	r.moveTo(p, oldest)
	p.step = checkRange
}

// askEpochs asks where the epoch of each cursor ends in the leader's log. If that is
// before the cursor, the cluster has lost records that were read, and others take their offsets.
func (r *reader) askEpochs(ctx context.Context, q question) {
	topic := kmsg.OffsetForLeaderEpochRequestTopic{Topic: r.source.opts.Topic}
	for _, a := range q.about {
		topic.Partitions = append(topic.Partitions, kmsg.OffsetForLeaderEpochRequestTopicPartition{
			Partition: a.id, CurrentLeaderEpoch: a.leaderEpoch, LeaderEpoch: a.at.epoch,
		})
	}
	req := kmsg.NewPtrOffsetForLeaderEpochRequest()
	req.ReplicaID, req.Topics = -1, []kmsg.OffsetForLeaderEpochRequestTopic{topic}
	r.ask(ctx, func() func() {
		resp, err := req.RequestWith(ctx, r.client.kgo.Broker(int(q.leader)))
		ends := map[int32]kmsg.OffsetForLeaderEpochResponseTopicPartition{}
		for i := 0; err == nil && i < len(resp.Topics); i++ {
			for _, end := range resp.Topics[i].Partitions {
				ends[end.Partition] = end
			}
		}
		err = r.client.explain(err)
		return func() {
			for _, p := range r.answered(q, err) {
				if end, ok := ends[p.id]; ok {
					r.moveIntoEpoch(p, end)
				} else {
					r.fail(p, errUnanswered)
				}
			}
		}
	})
}

func (r *reader) moveIntoEpoch(p *partition, end kmsg.OffsetForLeaderEpochResponseTopicPartition) {
	if err := kerr.ErrorForCode(end.ErrorCode); err != nil {
		r.fail(p, fmt.Errorf("check what was read against the leader's log: %w", err))
		return
	}
	p.step = fetchRecords
	to := cursor{offset: end.EndOffset, epoch: end.LeaderEpoch}
	switch at := r.offsets.at(p.id); {
	case to.offset >= at.offset:
	case to.offset < 0:
		// The leader does not know the epoch, and only the fetch can tell.
	case at.epoch == p.leaderEpoch, !r.offsets.hasID():
		// Only an epoch that has ended, in the same topic, shows where the two logs part.
		r.moveToEnd(p, to)
	default:
		r.report(p.id, to, "the cluster has lost offsets %d to %d after the source had passed them, as when a broker that was behind becomes the leader. "+
			"Their messages stay, and the records that now take those offsets are read too", to.offset, at.offset-1)
		r.moveTo(p, to)
	}
}
