package streams

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/internal/streamctl"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

// saveTimeout keeps a store that is stalled from holding up a cut.
const saveTimeout = time.Second

// cuts remembers what was cut off each stream. A route with a narrow filter
// finds those sequences gone, and would count them as messages that it missed.
type cuts struct {
	put  func(ctx context.Context, key, value []byte) error
	read chan struct{} // gets a signal when a route has taken messages

	mu     sync.Mutex
	ranges map[string]cutRange // by stream
}

// cutRange is the latest sequences that only cuts have removed: those above
// after, and up to last. They held nothing more for any route but those in missed.
type cutRange struct {
	created     time.Time
	after, last uint64
	missed      []string
	// released has the positions, as releaseKey gives them, that the stream does not wait for.
	released []string
}

func loadCuts[Tx any](db store.DB[Tx]) (*cuts, error) {
	c := &cuts{read: make(chan struct{}, 1), ranges: map[string]cutRange{}}
	c.put = func(ctx context.Context, key, value []byte) error {
		return db.Batch(ctx, intx.Keys(db, func(keys store.Keys) error { return keys.Put(key, value) }))
	}
	return c, db.View(context.Background(), intx.Keys(db, func(keys store.Keys) error {
		for e, err := range intx.Under(keys, []byte{layout.Streams}) {
			if err != nil {
				return err
			}
			r := record.Read(e.Value)
			cut := cutRange{created: time.Unix(0, r.Int()), after: r.Uint(), last: r.Uint(), missed: strings.Fields(r.Text())}
			cut.released = strings.Fields(r.Text())
			if !e.Damaged && r.Err() == nil {
				c.ranges[string(e.Key[1:])] = cut
			}
		}
		return nil
	}))
}

// record notes that the stream is about to be cut up to front.
func (c *cuts) record(ctx context.Context, info streamctl.Info, front uint64, rs *readers) {
	c.mu.Lock()
	cut := c.ranges[info.Name]
	if oldest := info.First - 1; !sameTime(cut.created, info.Created) || oldest > cut.last || oldest < cut.after {
		cut.created, cut.after = info.Created, oldest
	}
	// A route that is back, and past the range, has counted what it missed.
	cut.missed = slices.DeleteFunc(slices.Clone(cut.missed), func(route string) bool {
		stored, back := rs.stored[route]
		return back && stored >= cut.last
	})
	for _, route := range rs.gone {
		if !slices.Contains(cut.missed, route) {
			cut.missed = append(cut.missed, route)
		}
	}
	cut.last = front - 1
	c.ranges[info.Name] = cut
	c.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, saveTimeout)
	defer cancel()
	// On a full disk the cut matters more. Without the record, a count may be too high after a restart.
	_ = c.save(ctx, info.Name, cut)
}

func (c *cuts) save(ctx context.Context, stream string, cut cutRange) error {
	var w record.Writer
	w.Int(cut.created.UnixNano())
	w.Uint(cut.after)
	w.Uint(cut.last)
	w.Text(strings.Join(cut.missed, " "))
	w.Text(strings.Join(cut.released, " "))
	return c.put(ctx, append([]byte{layout.Streams}, stream...), w)
}

// releaseKey has the sequence, so a route that comes back and reads is waited for again.
func releaseKey(p inbox.Position) string {
	return fmt.Sprintf("%s~%s~%d", p.Route, p.Filter, p.Stored.Seq)
}

// release and record are called only in the keeper's turn.
func (c *cuts) release(ctx context.Context, stream string, positions []inbox.Position) error {
	c.mu.Lock()
	cut := c.ranges[stream]
	c.mu.Unlock()
	cut.released = slices.DeleteFunc(slices.Clone(cut.released), func(key string) bool { return strings.HasPrefix(key, positions[0].Route+"~") })
	for _, p := range positions {
		cut.released = append(cut.released, releaseKey(p))
	}
	if err := c.save(ctx, stream, cut); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ranges[stream] = cut
	return nil
}

func (c *cuts) isReleased(stream string, p inbox.Position) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return p.Absent && slices.Contains(c.ranges[stream].released, releaseKey(p))
}

// harmless returns how many of the n sequences above after held nothing for a reader.
func (c *cuts) harmless(reader string, stream transport.Position, after, n uint64) uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	cut := c.ranges[stream.Stream]
	missed := slices.ContainsFunc(cut.missed, func(route string) bool { return strings.Contains(reader, "~"+route+"~") })
	if missed || !sameTime(cut.created, stream.Created) {
		return 0
	}
	from := max(after, cut.after)
	return max(min(after+n, cut.last), from) - from
}
