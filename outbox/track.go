package outbox

import (
	"context"
	"time"

	"github.com/edgepost/edgepost/transport"
)

// cursor is a point in a lane.
type cursor struct {
	seq      uint64
	messages uint64 // between the stored position and seq
	untold   []run
}

// item is a message that is ready to go.
type item struct {
	entry
	size   int
	untold []run  // the drops that it tells of
	after  cursor // where the lane stands once the broker has it
}

// track is the relay's progress in one lane, ahead of what is stored.
type track struct {
	lane   *lane
	stored uint64
	// acked ≤ handed ≤ read
	acked, handed, read cursor
	queue               []item // read, and not yet handed to the link
	flying              int    // handed to the link, and not yet acknowledged

	served    float64 // bytes over share, for fairness among lanes
	blockedAt uint64  // the message that failures and retryAt are about
	failures  int
	retryAt   time.Duration
}

// reset goes back to the stored position.
func (t *track) reset(s *laneState) {
	t.stored = s.sent
	t.acked = cursor{seq: s.sent, untold: s.untold}
	t.forget()
	t.lane.unsaved.Store(nil)
}

// forget goes back to what was acknowledged.
func (t *track) forget() { t.handed, t.read, t.queue, t.flying = t.acked, t.acked, nil, 0 }

// settle moves past the holes and stubs that follow the last message.
func (t *track) settle() {
	if len(t.queue) == 0 {
		t.handed = t.read
	}
	if t.flying == 0 {
		t.acked = t.handed
	}
}

func (t *track) mayHaveMore() bool { return len(t.queue) > 0 || t.lane.tail.Load() > t.read.seq }

// maxWeedings bounds the commits that one fill makes while the link waits.
const maxWeedings = 4

// fill reads about limit bytes of messages into the queue. If it finds none,
// more says whether to try again at once.
func (r *relay) fill(ctx context.Context, t *track, limit int) (more bool, err error) {
	for range maxWeedings {
		var c chunk
		read := func(l *ledger, b *book, err error) error {
			size := limit
			if len(c.weeds) > 0 {
				size = maxChunk // weeds come in patches
			}
			if err == nil {
				c, err = r.readChunk(l, b, t.read, size)
			}
			return err
		}
		err := r.view(ctx, func(l *ledger) error {
			b, err := l.glance(t.lane)
			return read(l, b, err)
		})
		if err != nil {
			return false, err
		}
		if len(c.weeds) == 0 && c.needsClaim {
			// A claim is for good, so make none on what has nowhere to go.
			if _, err := r.streamOf(ctx, t, &c.items[0]); err != nil {
				return false, nil
			}
		}
		if len(c.weeds) > 0 || c.needsClaim {
			err := r.update(ctx, func(l *ledger) error {
				b, err := l.book(t.lane)
				if err := read(l, b, err); err != nil {
					return err
				}
				return l.commitChunk(b, &c)
			})
			if err != nil {
				return false, err
			}
		}
		if len(c.weeds) == 0 {
			t.queue, t.read = c.items, c.end
			t.lane.spent.Store(max(t.lane.spent.Load(), c.end.seq))
			t.settle()
			return c.more, nil
		}
		r.announce()
	}
	return true, nil
}

// streamOf returns where it goes, or blocks the lane.
func (r *relay) streamOf(ctx context.Context, t *track, it *item) (transport.Stream, error) {
	stream, err := r.session.Stream(ctx, r.subject(it))
	if err != nil {
		r.block(t, it, err)
	}
	return stream, err
}
