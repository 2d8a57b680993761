package kafka

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// These stand for a time in a request for an offset.
const highWatermark, logStart = -1, -2

// commitMarker is the key of the control record that ends a committed transaction.
var commitMarker = []byte{0, 0, 0, 1}

// catchUp reads the scope's rows that the copy lacks. Call it after the fence. If it
// fails, the next call goes on from where it got to.
//
// It reads uncommitted records, and follows the scope's own transactions by their markers.
// A read of committed ones would stop at the first open transaction of any other scope,
// though this one may have committed more behind that.
func (p *progress) catchUp(ctx context.Context, c *client, home progressHome) error {
	end, err := progressOffset(ctx, c, highWatermark)
	if err != nil {
		return progressFailure(c, err)
	}
	start, err := progressOffset(ctx, c, logStart)
	if err != nil {
		return progressFailure(c, err)
	}
	if home.topicID != p.topicID || end < p.next {
		p.reset(home.topicID)
	}
	r := progressReader{into: p}
	// The fetches start small, so that each try gets somewhere on a slow link.
	for offset, size := max(p.next, start), int32(16<<10); offset < end; size = min(2*size, 1<<20) {
		var records []*kgo.Record
		records, offset, err = fetchProgress(ctx, c, home, offset, size)
		if err == nil {
			err = r.take(records)
		}
		if err != nil {
			return progressFailure(c, err)
		}
	}
	if len(r.open) > 0 {
		return fmt.Errorf("another writer has a transaction open under the transactional ID %s, at offset %d of topic %s; "+
			"if it stays open, see `kafka-transactions.sh find-hanging`", p.scope, r.open[0].Offset, ProgressTopic)
	}
	return nil
}

// progressReader applies a scope's rows once their transaction has committed.
//
// A scope has one transaction at a time, and a new epoch after each that was aborted. So a
// row of another epoch shows that the open rows have lost their marker.
// They are dropped: to take them for committed could skip messages that were never written.
type progressReader struct {
	into *progress
	// open has the rows that wait for their marker.
	open []*kgo.Record
}

func (r *progressReader) take(records []*kgo.Record) error {
	for _, record := range records {
		switch {
		case record.Attrs.IsControl():
			r.end(record)
		case !r.into.owns(record):
		case !readable(record): // To skip it would deliver messages again.
			return fmt.Errorf("the record at offset %d is damaged, or from a later release", record.Offset)
		case !record.Attrs.IsTransactional(): // Redpanda's compaction leaves committed rows so.
			r.into.apply(record)
		case r.sameProducer(record) && record.ProducerEpoch == r.open[0].ProducerEpoch:
			r.open = append(r.open, record)
		default:
			r.open = []*kgo.Record{record}
		}
		if len(r.open) == 0 {
			r.into.next = record.Offset + 1
		}
	}
	return nil
}

func (r *progressReader) sameProducer(record *kgo.Record) bool {
	return len(r.open) > 0 && record.ProducerID == r.open[0].ProducerID
}

// end takes the marker of any scope's transaction.
func (r *progressReader) end(marker *kgo.Record) {
	if !r.sameProducer(marker) {
		return
	}
	if bytes.Equal(marker.Key, commitMarker) {
		for _, row := range r.open {
			r.into.apply(row)
		}
	}
	r.open = nil
}

var errNoPartition = errors.New("the broker's answer lacks the partition")

func progressOffset(ctx context.Context, c *client, which int64) (int64, error) {
	partition := kmsg.NewListOffsetsRequestTopicPartition()
	partition.Timestamp = which
	req := kmsg.NewPtrListOffsetsRequest()
	req.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: ProgressTopic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{partition}}}
	resp, err := req.RequestWith(ctx, c.kgo)
	if err != nil {
		return 0, err
	}
	if len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 {
		return 0, errNoPartition
	}
	answer := resp.Topics[0].Partitions[0]
	return answer.Offset, kerr.ErrorForCode(answer.ErrorCode)
}

// fetchProgress makes its own request, since a consumer does not tell how far it has
// got where compaction has left no record.
func fetchProgress(ctx context.Context, c *client, home progressHome, offset int64, size int32) (_ []*kgo.Record, next int64, _ error) {
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.FetchOffset, partition.PartitionMaxBytes = offset, size
	req := kmsg.NewPtrFetchRequest()
	req.Topics = []kmsg.FetchRequestTopic{{Topic: ProgressTopic, TopicID: home.topicID, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	resp, err := c.fetch(ctx, home.leader, req)
	if err != nil {
		return nil, 0, err
	}
	if len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 {
		return nil, 0, errNoPartition
	}
	how := kgo.ProcessFetchPartitionOpts{KeepControlRecords: true, Offset: offset, Topic: ProgressTopic}
	got, next := kgo.ProcessFetchPartition(how, &resp.Topics[0].Partitions[0], kgo.DefaultDecompressor(), nil)
	if got.Err == nil && next <= offset {
		return nil, 0, fmt.Errorf("the broker has no record at offset %d yet", offset)
	}
	return got.Records, next, got.Err
}
