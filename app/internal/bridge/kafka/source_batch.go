package kafka

import (
	"fmt"

	"github.com/edgepost/edgepost/app/internal/bridge"
)

// A batch takes no more once it has this many records, or holds on to this many bytes.
const intakeRecords, intakeBytes = 4000, 2 << 20

// intakeBatch collects the records of any number of partitions for one commit.
type intakeBatch struct {
	topic   string
	records []bridge.Record
	// origins has one element for each record.
	origins []origin
	moves   []move
	bytes   int
}

// origin says where a record came from. A report of a loss has no position.
type origin struct {
	position  string
	partition int32
	// at has the record's own offset.
	at cursor
}

// wholeTopic is the partition of a report that is about all of them.
const wholeTopic = -1

// move is a change of a position that holds once the first upTo records are stored.
type move struct {
	upTo  int
	name  string
	value []byte
}

func (b *intakeBatch) empty() bool { return len(b.records)+len(b.moves) == 0 }

func (b *intakeBatch) full() bool { return len(b.records) >= intakeRecords || b.bytes >= intakeBytes }

// add appends a record. A move must follow before any record of another partition does.
func (b *intakeBatch) add(r bridge.Record, from origin) {
	b.records, b.origins = append(b.records, r), append(b.origins, from)
}

func (b *intakeBatch) move(name string, value []byte) {
	b.moves = append(b.moves, move{upTo: len(b.records), name: name, value: value})
	b.bytes += len(name) + len(value)
}

// positions is [bridge.Batch.Positions].
func (b *intakeBatch) positions(n int) bridge.Positions {
	changes, moves := bridge.Positions{}, b.moves
	for ; len(moves) > 0 && moves[0].upTo < n; moves = moves[1:] {
		changes[moves[0].name] = moves[0].value
	}
	if n > 0 && b.origins[n-1].position != "" {
		last := b.origins[n-1]
		changes[last.position] = cursor{offset: last.at.offset + 1, epoch: last.at.epoch}.encode()
	}
	for ; len(moves) > 0 && moves[0].upTo == n; moves = moves[1:] {
		changes[moves[0].name] = moves[0].value
	}
	return changes
}

// place is [bridge.Batch.Place].
func (b *intakeBatch) place(i int) string {
	from := b.origins[i]
	if from.partition == wholeTopic {
		return "topic " + b.topic
	}
	return fmt.Sprintf("topic %s, partition %d, offset %d", b.topic, from.partition, from.at.offset)
}
