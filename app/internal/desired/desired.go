// Package desired gives routes a message for each desired value that changes. It knows
// no settings, and nothing of how a route delivers.
//
// Each route has a copy in the store: a digest of each value that it was given. A key
// gets a message when its value differs from that copy, and the message commits with the
// new digest. So the transaction that changes values writes nothing here, and a route that
// is stuck neither holds values back nor piles up changes.
//
// Which keys to compare is known only in memory. At a start, and after a change too large
// to list, a sweep compares them all. Each route has one goroutine.
package desired

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/internal/intake"
	"github.com/edgepost/edgepost/app/shadow"
	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/store"
)

// Route names a route of the node's inbox that is Direct.
type Route struct {
	Name string
	// Filter picks keys by their subjects.
	Filter string
	// Destination is any text that changes with where the route delivers. When it or
	// Filter does, the route gets all values again.
	Destination string
}

// Feeds serves the routes of one node.
type Feeds[Tx any] struct {
	db    store.DB[Tx]
	feeds []*feed[Tx]
}

// New is called before the node runs. Call it even with no routes, so that one which
// comes back later is known to have been away.
func New[Tx any](node *app.Node[Tx], values *shadow.Shadow[Tx], routes []Route) *Feeds[Tx] {
	all := &Feeds[Tx]{db: node.DB()}
	for _, r := range routes {
		f := &feed[Tx]{
			route: r, db: node.DB(), inbox: node.Inbox(), values: values, log: node.Config().Logger.With("route", r.Name),
			hints: newHints(r.Filter), lastID: ids.ID{Series: ids.NewSeries()},
		}
		values.OnChange(func(_ context.Context, _ Tx, changes []shadow.Change) error {
			f.hints.add(changes)
			return nil
		})
		all.feeds = append(all.feeds, f)
	}
	return all
}

// Run feeds the routes until ctx ends, and then returns nil. It ends early only if the
// database is closed.
func (all *Feeds[Tx]) Run(ctx context.Context) error {
	g, ctx := errgroup.WithContext(ctx)
	var names []string
	for _, f := range all.feeds {
		names = append(names, f.route.Name)
		g.Go(func() error { return f.run(ctx) })
	}
	// The node's status tells of a failing store.
	for failures := 1; retireOthers(ctx, all.db, names) != nil && ctx.Err() == nil; failures++ {
		backoff.Sleep(ctx, intake.RetryDelay(failures))
	}
	<-ctx.Done()
	return g.Wait()
}

// Resenders has a call for each route, by name, which gives it all its values again. Once
// that has returned, a stop does not undo it.
func (all *Feeds[Tx]) Resenders() map[string]func(context.Context) error {
	calls := map[string]func(context.Context) error{}
	for _, f := range all.feeds {
		calls[f.route.Name] = f.resend
	}
	return calls
}

// Warnings has a sentence for each route that changed values cannot get into.
func (all *Feeds[Tx]) Warnings(context.Context) (warnings []string) {
	for _, f := range all.feeds {
		if cause := f.stalled.Load(); cause != nil {
			warnings = append(warnings, fmt.Sprintf("Desired values wait for route %s: %v", f.route.Name, *cause))
		}
	}
	return warnings
}

// subjectOf keeps a key's dots, so that a filter can pick keys by their parts.
func subjectOf(key string) string {
	parts := strings.Split(key, ".")
	for i, part := range parts {
		parts[i] = subject.Part(part, i == 0)
	}
	return strings.Join(parts, ".")
}

// takes also lets a filter's dots stand for slashes, or no wildcard could pick keys such as price/tea.
func takes(filter, key string) bool {
	return filter == ">" || subject.Match(filter, subjectOf(key)) || subject.Match(filter, subjectOf(strings.ReplaceAll(key, "/", ".")))
}

// errNoChange rolls back a transaction, because even an empty commit writes.
var errNoChange = errors.New("nothing changed")

// update runs fn in a transaction, which it commits only if fn reports a change.
func update[Tx any](ctx context.Context, db store.DB[Tx], fn func(Tx, store.Keys) (changed bool, err error)) error {
	err := db.Update(ctx, func(tx Tx) error {
		data, err := db.Data(tx)
		if err != nil {
			return err
		}
		changed, err := fn(tx, data.Keys())
		if err == nil && !changed {
			return errNoChange
		}
		return err
	})
	if errors.Is(err, errNoChange) {
		return nil
	}
	return err
}
