package logfile

import (
	"context"
	"fmt"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/outbox"
)

// A batch is committed once it has this many rows or bytes.
const batchRows, batchBytes = 8192, 2 << 20

// A batch collects rows of any number of files for one commit.
type batch struct {
	records []bridge.Record
	// marks has one element for each record.
	marks    []mark
	segments []*segment
	bytes    int
}

// A mark says where a record came from.
type mark struct {
	segment *segment
	line    int64
	after   cursor
}

// A segment is the part of a batch that one read of a file gave. It can make the
// position behind any of its rows, since a commit may stop there.
type segment struct {
	key string
	// pos is the position before the segment, and end the cursor behind it.
	pos position
	end cursor
	// head has the file's first bytes, and window starts with the tail of pos.
	head     []byte
	window   *window
	tailSize int64
	// upTo is how many of the batch's records lie before end.
	upTo int
}

func (s *segment) positionAt(c cursor) position {
	p := s.pos
	tail := s.window.data[:c.Offset-s.window.offset]
	p.moveTo(c, s.head, tail[max(int64(len(tail))-s.tailSize, 0):])
	return p
}

func (b *batch) full() bool { return len(b.records) >= batchRows || b.bytes >= batchBytes }

func (b *batch) add(s *segment, subject string, r row, after cursor) {
	b.records = append(b.records, bridge.Record{Message: outbox.Message{Subject: subject, Data: r.data}, Fault: r.fault})
	b.marks = append(b.marks, mark{segment: s, line: r.line, after: after})
	b.bytes += len(r.data)
}

// end closes a segment.
func (b *batch) end(s *segment, at cursor) {
	s.end, s.upTo = at, len(b.records)
	b.segments = append(b.segments, s)
	b.bytes += len(s.window.data) + len(s.head)
}

func (b *batch) positions(n int) bridge.Positions {
	changes := bridge.Positions{}
	for _, s := range b.segments {
		if s.upTo <= n {
			changes[s.key] = s.positionAt(s.end).encode()
		}
	}
	if n > 0 {
		if last := b.marks[n-1]; last.segment.upTo > n {
			changes[last.segment.key] = last.segment.positionAt(last.after).encode()
		}
	}
	return changes
}

func (b *batch) place(i int) string {
	return fmt.Sprintf("%s:%d", b.marks[i].segment.pos.Path, b.marks[i].line)
}

// commit stores the batch, and empties it.
func (b *batch) commit(ctx context.Context, feed bridge.Feed) error {
	if len(b.segments) == 0 {
		return nil
	}
	whole := *b
	*b = batch{}
	return feed.Commit(ctx, bridge.Batch{Records: whole.records, Positions: whole.positions, Place: whole.place})
}
