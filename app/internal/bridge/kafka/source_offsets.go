package kafka

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/internal/record"
)

// topicID tells apart the topics that have had one name. It is zero before Kafka 2.8.
type topicID [16]byte

// noEpoch stands for a leader epoch that is not known.
const noEpoch = -1

// cursor is how far a partition is read.
type cursor struct {
	// offset is the next to read.
	offset int64
	// epoch is that of the leader which wrote the record before. A later leader can
	// tell from it whether that record is still in the log.
	epoch int32
}

// beginning is the cursor of a partition that was made after the source's first start.
// It is not the log's present start, so that what retention has removed is reported.
var beginning = cursor{offset: 0, epoch: noEpoch}

// These cursors stand for an edge of the log until its leader has said where that is.
// Their offsets are what a request for offsets calls those edges.
var (
	oldest = cursor{offset: -2, epoch: noEpoch}
	newest = cursor{offset: -1, epoch: noEpoch}
)

func (c cursor) placed() bool { return c.offset >= 0 }

func (c cursor) encode() []byte {
	var w record.Writer
	w.Int(c.offset)
	w.Int(int64(c.epoch))
	return w
}

// offsets are a source's positions for one topic name:
//
//	TOPIC               the topic's ID
//	TOPIC/ID/PARTITION  a cursor
//
// Once a topic is made again, the cursors of the one before are kept too. A broker
// that is behind may name that one again, and neither must then be read twice.
type offsets struct {
	// prefix stands for TOPIC.
	prefix string
	// started says that the source's first start is stored.
	started bool
	id      topicID
	cursors map[topicID]map[int32]cursor
}

// positionPrefix shortens a name that would not leave room in a position's.
func positionPrefix(topic string) string {
	if len(topic) <= 128 {
		return topic
	}
	return fmt.Sprintf("%.64s#%x", topic, sha256.Sum256([]byte(topic)))
}

func loadOffsets(ctx context.Context, feed bridge.Feed, topic string) (*offsets, error) {
	all, err := feed.Positions(ctx)
	if err != nil {
		return nil, err
	}
	o := &offsets{prefix: positionPrefix(topic), cursors: map[topicID]map[int32]cursor{}}
	for name, value := range all {
		if prefix, rest, _ := strings.Cut(name, "/"); prefix == o.prefix {
			if err := o.decode(rest, value); err != nil {
				return nil, fmt.Errorf("the stored position %q cannot be read: %w", name, err)
			}
		}
	}
	return o, nil
}

// decode takes in the position whose name ends in rest.
func (o *offsets) decode(rest string, value []byte) error {
	o.started = true
	r := record.Read(value)
	if rest == "" {
		copy(o.id[:], r.Bytes())
		return r.Err()
	}
	idText, number, _ := strings.Cut(rest, "/")
	raw, err := hex.DecodeString(idText)
	if err != nil {
		return err
	}
	partition, err := strconv.ParseInt(number, 10, 32)
	if err != nil {
		return err
	}
	var id topicID
	copy(id[:], raw)
	o.of(id)[int32(partition)] = cursor{offset: r.Int(), epoch: int32(r.Int())}
	return r.Err()
}

func (o *offsets) hasID() bool { return o.id != topicID{} }

func (o *offsets) of(id topicID) map[int32]cursor {
	if o.cursors[id] == nil {
		o.cursors[id] = map[int32]cursor{}
	}
	return o.cursors[id]
}

func (o *offsets) name(id topicID, partition int32) string {
	return fmt.Sprintf("%s/%x/%d", o.prefix, id, partition)
}

// at returns the cursor of a partition of the present topic.
func (o *offsets) at(partition int32) cursor {
	if c, ok := o.cursors[o.id][partition]; ok {
		return c
	}
	return beginning
}

// switchTo makes id the present topic, and adds to b what that changes in the store.
func (o *offsets) switchTo(id topicID, b *intakeBatch) {
	if !o.hasID() && id != o.id && len(o.cursors[id]) == 0 {
		// The cluster has given the same topic an ID.
		for partition, c := range o.cursors[o.id] {
			o.of(id)[partition] = c
			b.move(o.name(id, partition), c.encode())
		}
	}
	for old, cursors := range o.cursors {
		if old == id || old == o.id && old != (topicID{}) {
			continue
		}
		for partition := range cursors {
			b.move(o.name(old, partition), nil)
		}
		delete(o.cursors, old)
	}
	o.started, o.id = true, id
	var w record.Writer
	w.Bytes(id[:])
	b.move(o.prefix, w)
}
