package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// Before this version of the metadata, a leader's epoch could be stale.
	firstSoundEpochs = 9
	// A topic without an ID was made again if this many looks in a row, which take about
	// a minute, name an older leader than it had.
	remadeAfter = 12
)

var (
	errUnanswered  = errors.New("the broker's answer leaves it out")
	errNoLeader    = errors.New("it has no leader: its brokers are down")
	errStaleLeader = errors.New("the leader that the cluster names is older than the records that were read: " +
		"a broker is cut off from the rest, or the cluster was restored from a backup. After a restore, rename the source")
)

// layout is what the cluster says of the topic.
type layout struct {
	id topicID
	// leaders has one element for each partition.
	leaders []leadership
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
	r.ask(ctx, func() func() {
		found, err := r.source.describe(ctx, r.client)
		err = r.client.explain(err)
		return func() {
			if isMissingTopic(err) && !r.offsets.started {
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

// follow takes in a look that succeeded, and ends all pauses.
func (r *reader) follow(found layout) {
	// The first start stores a cursor for each partition at once, so one that has none is a later one.
	start := beginning
	if !r.offsets.started {
		start = r.source.firstCursor()
	}
	if !r.offsets.started || found.id != r.offsets.id && found.id != (topicID{}) {
		r.switchTopic(found.id)
	}
	for id := int32(len(r.partitions)); int(id) < len(found.leaders); id++ {
		p := &partition{id: id, position: r.offsets.name(r.offsets.id, id), leaderEpoch: noEpoch, step: fetchRecords}
		r.partitions = append(r.partitions, p)
		if _, known := r.offsets.cursors[r.offsets.id][id]; !known {
			r.moveTo(p, start)
		}
		if !r.offsets.at(id).placed() {
			p.step = checkRange
		}
	}
	r.partitions = r.partitions[:len(found.leaders)]
	for i, p := range r.partitions {
		r.followLeader(p, found.leaders[i])
	}
}

func (r *reader) followLeader(p *partition, leader leadership) {
	readUnder := r.offsets.at(p.id).epoch
	switch {
	case leader.broker < 0:
		r.fail(p, errNoLeader)
		return
	case leader.epoch == noEpoch, readUnder == noEpoch:
	case leader.epoch < readUnder:
		// A broker that is cut off still names itself. Its log is shorter, and would pass for a loss.
		p.staleLooks++
		if r.offsets.hasID() || p.staleLooks < remadeAfter {
			r.fail(p, errStaleLeader)
			return
		}
		r.readAgain(p)
	case leader.epoch != p.leaderEpoch:
		p.step = checkEpoch
	}
	p.leader, p.leaderEpoch, p.paused, p.staleLooks = leader.broker, leader.epoch, false, 0
}

// switchTopic goes on with the topic that now has the name.
func (r *reader) switchTopic(id topicID) {
	_, seen := r.offsets.cursors[id]
	if r.offsets.hasID() && !seen {
		r.report(wholeTopic, cursor{}, "records may be missing: the topic was deleted and made again, or this is another cluster. "+
			"What the old one held unread is gone, and the new one is read from its beginning")
	}
	r.offsets.switchTo(id, r.pending)
	r.partitions = nil
}
