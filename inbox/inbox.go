// Package inbox applies inbound messages once. It owns routes, their memory of
// what they have seen, handlers, retries and dead letters. It knows no engine,
// no broker and no outbox.
//
// Most programs reach it through package app. The guards against repeats are
// set on a [Route], or used in a handler: [Message.Once] and
// [ErrAlreadyApplied].
package inbox

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/edgepost/edgepost/internal/clock"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

// Inbox holds the routes of one store, whose transactions have the type Tx.
// Its methods are safe for concurrent use.
type Inbox[Tx any] struct {
	*shared
	db        store.DB[Tx]
	link      transport.Link
	unlock    func()
	onSettle  hooks[Tx, Settlement]
	onReceipt hooks[Tx, Receipt]

	mu         sync.Mutex // guards what follows, and changes to routes
	run        *run
	nextNumber uint16
}

// shared is what all routes have in common.
type shared struct {
	cfg Config
	// floor starts as that of cfg, and is the one that holds.
	floor atomic.Pointer[transport.Position]
	// boot numbers the times that the inbox was opened and then written to.
	boot     uint64
	clock    clock.Running
	broker   brokerClock
	maxSpans uint64
	// routes is sorted by number, and replaced and never changed.
	routes atomic.Pointer[[]*route]
	// freed gets a signal when a route may have made room for a reader.
	freed chan struct{}
	// passed is set when a reader has a passage for the next write to store.
	passed atomic.Bool
	// stage is shared by running handlers, or had alone by one on trial again.
	stage  sync.RWMutex
	closed atomic.Bool
}

// route is a Route at work.
type route struct {
	Route
	*shared
	activity
	kind   kind
	number uint16
	// serve is the route's worker.
	serve func(context.Context, *route)
	// work gets a signal when a message may have become ready, and lent when
	// one was claimed, or has come to a strict route that takes claims.
	work, lent chan struct{}
	readers    []*reader
	warnings   warnings
	// callsOut counts the handlers and hooks that the route's transaction is in.
	callsOut atomic.Int32
	// settleSingly counts the transactions to come that settle one message each.
	settleSingly atomic.Int64
	// holdsStage is true while the route wants or has the stage alone.
	holdsStage atomic.Bool
}

var errClosed = fmt.Errorf("the inbox is %w", store.ErrClosed)

// New opens the inbox in db, and keeps other nodes out of it until
// [Inbox.Close]. With a nil link only local routes and stored messages move.
func New[Tx any](db store.DB[Tx], link transport.Link, cfg Config) (*Inbox[Tx], error) {
	cfg, err := cfg.checked()
	if err != nil {
		return nil, err
	}
	if db == nil {
		return nil, fmt.Errorf("%w: the inbox's database is nil", store.ErrInvalid)
	}
	in := &Inbox[Tx]{db: db, link: link}
	in.shared = &shared{cfg: cfg, maxSpans: defaultMaxSpans, freed: make(chan struct{}, 1)}
	in.floor.Store(&cfg.Floor)
	if in.unlock, err = db.Lock("inbox"); err != nil {
		return nil, fmt.Errorf("open the inbox: %w", err)
	}
	if err := in.resume(context.Background()); err != nil {
		in.unlock()
		return nil, fmt.Errorf("open the inbox: %w", err)
	}
	return in, nil
}

// resume finds the stored routes and where the running time left off, and
// mends what it can.
func (in *Inbox[Tx]) resume(ctx context.Context) error {
	var routes, unsound, behind []*route
	var now time.Duration
	err := in.view(ctx, func(data store.Data) (err error) {
		if routes, err = in.storedRoutes(data); err != nil {
			return err
		}
		for _, r := range routes {
			t := r.begin(data)
			if !t.sound() {
				unsound = append(unsound, r)
			}
			if t.behind {
				behind = append(behind, r)
			}
			if t.err != nil {
				return t.err
			}
			in.boot, now, in.nextNumber = max(in.boot, t.lastBoot), max(now, t.lastClock), r.number+1
		}
		// A new route must not inherit the memory of one whose name was lost.
		for ; in.nextNumber < maxRoutes; in.nextNumber++ {
			if t := in.newRoute(Route{}, in.nextNumber).begin(data); !t.inUse() {
				return t.err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	in.boot++
	in.clock = clock.Resume(now)
	in.routes.Store(&routes)
	in.mend(ctx, unsound, behind)
	return nil
}

func (in *Inbox[Tx]) mend(ctx context.Context, unsound, behind []*route) {
	for _, r := range unsound {
		err := in.update(ctx, r, func(t *txn) error {
			t.reindex()
			return nil
		})
		if err != nil { // Most of the route can go on, and the next start tries again.
			in.cfg.Logger.Error("a route's indexes are damaged, and could not be rebuilt", "route", r.Name, "error", err)
		} else {
			in.cfg.Logger.Warn("a route's indexes were damaged, and are rebuilt", "route", r.Name)
		}
	}
	for _, r := range behind {
		if err := in.catchUp(ctx, r); err != nil {
			in.cfg.Logger.Error("a route's stored messages could not be indexed; the next start tries again", "route", r.Name, "error", err)
		}
	}
}

func (s *shared) storedRoutes(data store.Data) ([]*route, error) {
	found := map[uint16]*route{}
	for _, tag := range []byte{tagLedger, tagName} {
		prefix := []byte{layout.Inbox, tag}
		for e, err := range data.Keys().Scan(prefix, layout.End(prefix)) {
			if err != nil {
				return nil, err
			}
			if len(e.Key) <= keyHead {
				continue
			}
			// The damage may be in the key, so a whole entry is believed first.
			if number := binary.BigEndian.Uint16(e.Key[len(prefix):]); number < maxRoutes && (found[number] == nil || !e.Damaged) {
				found[number] = s.newRoute(Route{Name: string(e.Key[keyHead:])}, number)
			}
		}
	}
	return slices.SortedFunc(maps.Values(found), func(a, b *route) int { return cmp.Compare(a.number, b.number) }), nil
}

func (s *shared) newRoute(settings Route, number uint16) *route {
	return &route{Route: settings, shared: s, number: number, work: make(chan struct{}, 1), lent: make(chan struct{}, 1), warnings: newWarnings()}
}

func (s *shared) all() []*route { return *s.routes.Load() }

func (s *shared) named(name string) (*route, error) {
	if s.closed.Load() {
		return nil, errClosed
	}
	for _, r := range s.all() {
		if r.Name == name {
			return r, nil
		}
	}
	return nil, fmt.Errorf("route %q was %w", name, store.ErrNotFound)
}

// Close lets another inbox open the store. Call it after Run has returned.
// Closing the database does as much.
func (in *Inbox[Tx]) Close() error {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.run != nil {
		return fmt.Errorf("%w: the inbox is running; end Run's context first", store.ErrConflict)
	}
	if !in.closed.Swap(true) {
		in.unlock()
	}
	return nil
}

// add registers a route. It writes nothing: the route's number is stored with
// its first ledger.
func (in *Inbox[Tx]) add(settings Route, k kind, hasHandler bool, serve func(context.Context, *route)) error {
	settings, err := settings.checked(k)
	if err != nil {
		return err
	}
	if !hasHandler {
		return fmt.Errorf("%w: route %s has a nil handler", store.ErrInvalid, settings.Name)
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.closed.Load() {
		return errClosed
	}
	routes := slices.Clone(in.all())
	i := slices.IndexFunc(routes, func(r *route) bool { return r.Name == settings.Name })
	var number uint16
	switch {
	case i >= 0 && routes[i].kind != unregistered:
		return fmt.Errorf("%w: there is a route named %s already", store.ErrConflict, settings.Name)
	case i >= 0:
		number = routes[i].number
	case in.nextNumber >= maxRoutes:
		return fmt.Errorf("%w: route %s is one more than the %d that a store can hold", store.ErrTooLarge, settings.Name, maxRoutes)
	default:
		i, number, routes = len(routes), in.nextNumber, append(routes, nil)
		in.nextNumber++
	}
	r := in.newRoute(settings, number)
	r.kind, r.serve = k, serve
	if !r.Local && in.link != nil {
		r.readers = newReaders(r)
	}
	routes[i] = r
	in.routes.Store(&routes)
	if in.run != nil {
		in.start(r)
	}
	return nil
}
