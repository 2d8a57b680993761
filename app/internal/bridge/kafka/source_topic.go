package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Before this version of the metadata, a leader's epoch could be stale.
const firstSoundEpochs = 9

var (
	errUnanswered = errors.New("the broker's answer leaves it out")
	errNoLeader   = errors.New("it has no leader: its brokers are down")
)

// layout is what the cluster says of the topic.
type layout struct {
	id topicID
	// leaders has one element for each partition.
	leaders []leadership
	// first is where the partitions are read from, at the source's first start.
	first map[int32]cursor
}

type leadership struct{ broker, epoch int32 }

// lookWithin brings the next look forward, if it is further off than d.
func (r *reader) lookWithin(d time.Duration) {
	if at := time.Now().Add(d); at.Before(r.lookAt) {
		r.lookAt = at
		if !r.looking {
			r.lookTimer.Reset(d)
		}
	}
}

// look asks the cluster for the topic's partitions and their leaders.
func (r *reader) look(ctx context.Context) {
	r.looking, r.lookAt = true, time.Now().Add(r.source.lookInterval())
	started := r.offsets.started
	r.ask(ctx, func() func() {
		found, err := r.source.describe(ctx, r.client)
		absent := isMissingTopic(err)
		if err == nil && !started {
			found.first, err = r.source.firstCursors(ctx, r.client, found)
		}
		err = r.client.explain(err)
		return func() {
			if absent && !started {
				// All that the topic will hold is new.
				r.offsets.switchTo(topicID{}, r.pending)
			}
			if err != nil {
				r.lookTrouble.add(err)
				r.lookWithin(r.pauseAfter(r.lookTrouble.failures))
			} else {
				r.lookTrouble = trouble{}
				r.follow(found)
			}
			r.looking = false
			r.lookTimer.Reset(time.Until(r.lookAt))
		}
	})
}

func (s *Source) describe(ctx context.Context, c *client) (layout, error) {
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{{Topic: &s.opts.Topic}}
	resp, err := req.RequestWith(ctx, c.kgo)
	switch {
	case err != nil:
		return layout{}, err
	case len(resp.Topics) != 1:
		return layout{}, errUnanswered
	}
	topic := resp.Topics[0]
	found := layout{id: topic.TopicID, leaders: make([]leadership, len(topic.Partitions))}
	for _, p := range topic.Partitions {
		if p.Partition < 0 || int(p.Partition) >= len(found.leaders) {
			return layout{}, fmt.Errorf("the broker names a partition %d among %d", p.Partition, len(found.leaders))
		}
		if resp.Version < firstSoundEpochs {
			p.LeaderEpoch = noEpoch
		}
		found.leaders[p.Partition] = leadership{broker: p.Leader, epoch: p.LeaderEpoch}
	}
	if topic.ErrorCode == 0 && len(found.leaders) == 0 {
		return layout{}, errNoLeader
	}
	return found, kerr.ErrorForCode(topic.ErrorCode)
}

// firstCursors needs every partition's leader, since all cursors are stored at once.
// A partition that has none stored can then only be a later one.
func (s *Source) firstCursors(ctx context.Context, c *client, found layout) (map[int32]cursor, error) {
	about := make([]asked, len(found.leaders))
	for i := range about {
		about[i] = asked{id: int32(i), leaderEpoch: noEpoch}
	}
	edge := oldestOffset
	if s.opts.StartNew {
		edge = stableOffset
	}
	listed, err := s.listOffsets(ctx, c.kgo, about, edge)
	if err != nil {
		return nil, err
	}
	first := map[int32]cursor{}
	for _, a := range about {
		if first[a.id], err = listed.of(a.id); err != nil {
			return nil, fmt.Errorf("partition %d: %w", a.id, err)
		}
	}
	return first, nil
}

// follow takes in a look that succeeded, and ends all pauses.
func (r *reader) follow(found layout) {
	if !r.offsets.started || found.id != r.offsets.id && found.id != (topicID{}) {
		r.switchTopic(found.id)
	}
	for id := len(r.partitions); id < len(found.leaders); id++ {
		p := &partition{id: int32(id), position: r.offsets.name(r.offsets.id, int32(id)), leaderEpoch: noEpoch, step: fetchRecords}
		r.partitions = append(r.partitions, p)
		if at, ok := found.first[p.id]; ok {
			r.moveTo(p, at)
		} else if _, known := r.offsets.cursors[r.offsets.id][p.id]; !known {
			r.moveTo(p, beginning)
		}
	}
	r.partitions = r.partitions[:len(found.leaders)]
	for i, p := range r.partitions {
		leader := found.leaders[i]
		if leader.epoch != p.leaderEpoch && leader.epoch != noEpoch && r.offsets.at(p.id).epoch != noEpoch {
			p.step = checkEpoch
		}
		p.leader, p.leaderEpoch, p.paused = leader.broker, leader.epoch, false
		if p.leader < 0 {
			r.fail(p, errNoLeader)
		}
	}
}

// switchTopic goes on with the topic that now has the name.
func (r *reader) switchTopic(id topicID) {
	_, seen := r.offsets.cursors[id]
	if r.offsets.id != (topicID{}) && !seen {
		r.report(wholeTopic, cursor{}, "records may be missing: the topic was deleted and made again, or this is another cluster. "+
			"What the old one held unread is gone, and the new one is read from its beginning")
	}
	r.offsets.switchTo(id, r.pending)
	r.partitions = nil
}
