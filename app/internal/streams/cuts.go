package streams

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/internal/streamctl"
	"github.com/edgepost/edgepost/internal/wake"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

// saveTimeout keeps a store that is stalled from holding up a cut.
const saveTimeout = time.Second

// cuts remembers what was cut off each stream. A route with a narrow filter
// finds those sequences gone, and would count them as messages that it missed.
type cuts struct {
	save func(ctx context.Context, key, value []byte) error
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
}

func loadCuts[Tx any](db store.DB[Tx]) (*cuts, error) {
	c := &cuts{read: make(chan struct{}, 1), ranges: map[string]cutRange{}}
	c.save = func(ctx context.Context, key, value []byte) error {
		return db.Batch(ctx, intx.Keys(db, func(keys store.Keys) error { return keys.Put(key, value) }))
	}
	return c, db.View(context.Background(), intx.Keys(db, func(keys store.Keys) error {
		for e, err := range intx.Under(keys, []byte{layout.Streams}) {
			if err != nil {
				return err
			}
			r := record.Read(e.Value)
			cut := cutRange{created: time.Unix(0, r.Int()), after: r.Uint(), last: r.Uint(), missed: strings.Fields(r.Text())}
			if !e.Damaged && r.Err() == nil {
				c.ranges[string(e.Key[1:])] = cut
			}
		}
		return nil
	}))
}

// record notes that the stream is about to be cut up to front. It returns the
// routes that this is the first cut to pass over.
func (c *cuts) record(ctx context.Context, info streamctl.Info, front uint64, rs *readers) (newlyMissed []string) {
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
			cut.missed, newlyMissed = append(cut.missed, route), append(newlyMissed, route)
		}
	}
	cut.last = front - 1
	c.ranges[info.Name] = cut
	c.mu.Unlock()

	var w record.Writer
	w.Int(cut.created.UnixNano())
	w.Uint(cut.after)
	w.Uint(cut.last)
	w.Text(strings.Join(cut.missed, " "))
	ctx, cancel := context.WithTimeout(ctx, saveTimeout)
	defer cancel()
	// On a full disk the cut matters more. Without the record, a count may be too high after a restart.
	_ = c.save(ctx, append([]byte{layout.Streams}, info.Name...), w)
	return newlyMissed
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

// RoutesLink returns the link for the node's inbox. On it, no sequence that was
// freed counts as removed.
func (k *Keeper) RoutesLink() transport.Link { return routesLink{k.opts.Link, k.cuts} }

type routesLink struct {
	link transport.Link
	cuts *cuts
}

func (l routesLink) State() transport.State { return l.link.State() }

func (l routesLink) Session(ctx context.Context) (transport.Session, error) {
	s, err := l.link.Session(ctx)
	if err != nil {
		return nil, err
	}
	return routesSession{s, l.cuts}, nil
}

type routesSession struct {
	session transport.Session
	cuts    *cuts
}

func (s routesSession) Read(ctx context.Context, q transport.Query, accept func(transport.Batch) error) error {
	var before transport.Position
	return s.session.Read(ctx, q, func(b transport.Batch) error {
		if b.Removed > 0 {
			after := max(before.Seq, before.Scanned)
			if before.Stream == "" { // The first batch lies right behind what was removed.
				after = b.Position.Seq - b.Removed
			}
			b.Removed -= s.cuts.harmless(q.Name, b.Position, after, b.Removed)
		}
		before = b.Position
		if len(b.Messages) > 0 {
			defer wake.Up(s.cuts.read)
		}
		return accept(b)
	})
}

func (s routesSession) Done() <-chan struct{} { return s.session.Done() }

func (s routesSession) Stream(ctx context.Context, subject string) (transport.Stream, error) {
	return s.session.Stream(ctx, subject)
}

func (s routesSession) Send(ctx context.Context, stream string, src transport.Source) (uint64, error) {
	return s.session.Send(ctx, stream, src)
}

func (s routesSession) Anchor(ctx context.Context, stream string, seq uint64) (transport.Anchor, error) {
	return s.session.Anchor(ctx, stream, seq)
}

func (s routesSession) Holds(ctx context.Context, a transport.Anchor) (bool, error) {
	return s.session.Holds(ctx, a)
}
