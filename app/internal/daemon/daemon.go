// Package daemon assembles a running node from its settings: the store, the
// link, the node, and the ways in by HTTP, SQL and MQTT. It knows no command
// line.
package daemon

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/oklog/run"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/internal/enrol"
	"github.com/edgepost/edgepost/app/internal/joinfile"
	"github.com/edgepost/edgepost/app/internal/settings"
	"github.com/edgepost/edgepost/app/internal/storefile"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/store/bolt"
	"github.com/edgepost/edgepost/store/sqlite"
	"github.com/edgepost/edgepost/transport"
)

// Run serves until ctx ends, and returns nil within five seconds of that.
// Meanwhile SIGHUP reloads certificates and the join file.
func Run(ctx context.Context, s *settings.Settings, role Role, log *slog.Logger) error {
	// This comes first, since a large store takes long to open.
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)

	role.Settle(s)
	file, err := storefile.Find(s)
	if err != nil {
		return err
	}
	if file.Engine != storefile.SQLite && slices.ContainsFunc(role.routes(s), deliversToSQL) {
		return s.Blame("receive", fmt.Errorf("the table edgepost_receive needs the sqlite engine, and this store's is %s", file.Engine))
	}
	b := base{settings: s, role: role, file: file, log: log, reloader: &reloader{log: log, hangups: hangups}}
	if err := b.readJoin(); err != nil {
		return err
	}
	if err := os.MkdirAll(string(s.Data), 0o700); err != nil {
		return fmt.Errorf("create the data folder: %w", err)
	}
	if file.Engine == storefile.Bolt {
		db, err := bolt.Open(file.Path, bolt.Options{AutoSalvage: s.AutoSalvage, Logger: log})
		if err != nil {
			return withRemedy(err, file)
		}
		return serve(ctx, b, db, nil)
	}
	db, err := sqlite.Open(file.Path, sqlite.Options{AutoSalvage: s.AutoSalvage, Logger: log})
	if err != nil {
		return withRemedy(err, file)
	}
	return serve(ctx, b, db, func(d *daemon[*sql.Tx]) error { return addTables(ctx, d, db) })
}

func withRemedy(err error, file storefile.File) error {
	if errors.Is(err, store.ErrCorrupt) {
		return fmt.Errorf("%w\nIf it is this node's store, \"edgepost salvage --db %s NEW-FILE\" saves what is readable", err, file.Path)
	}
	return err
}

// database is what both engines offer.
type database[Tx any] interface {
	store.DB[Tx]
	Backup(ctx context.Context, path string) error
	Check(ctx context.Context) (store.Report, error)
	Close() error
}

// base is the part of a daemon that is the same on both engines.
type base struct {
	settings *settings.Settings
	role     Role
	file     storefile.File
	log      *slog.Logger

	name string
	// link is nil if the node holds its messages.
	link transport.Link
	// join is set on an enrolled node, and hub on a hub.
	join *joinfile.File
	hub  *enrol.Hub
	// setFloor is the inbox's.
	setFloor func(transport.Position) error
	// note and warners are for the status.
	note    string
	warners []warner
	// collectors add to the node's own metrics.
	collectors []prometheus.Collector
	reloader   *reloader

	// parts run side by side, and closers afterwards, the last one first.
	parts   []func(context.Context) error
	closers []func() error
}

type daemon[Tx any] struct {
	base
	db   database[Tx]
	node *app.Node[Tx]
	// toSQL adds a route that delivers to the SQL table.
	toSQL func(inbox.Route) error
}

// serve takes db over. addOwn, if set, adds what only that engine has.
func serve[Tx any](ctx context.Context, b base, db database[Tx], addOwn func(*daemon[Tx]) error) error {
	d := &daemon[Tx]{base: b, db: db}
	d.closers = append(d.closers, db.Close)
	err := d.assemble(ctx, addOwn)
	if err == nil {
		err = d.runParts(ctx)
	} else if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		err = nil // told to stop before it was ready
	}
	for _, closer := range slices.Backward(d.closers) {
		err = errors.Join(err, closer())
	}
	if err == nil {
		d.log.Info("stopped")
	}
	return err
}

func (d *daemon[Tx]) assemble(ctx context.Context, addOwn func(*daemon[Tx]) error) (err error) {
	// The lock comes before any port, so that a second node on this store is
	// told the real cause. Closing the store gives it up.
	if _, err := d.db.Lock("daemon"); err != nil {
		return err
	}
	if d.name, err = RememberName(ctx, d.db, d.settings.Node, d.role.name, d.log); err != nil {
		return err
	}
	if d.role.place == app.RoleHub {
		err = d.addHubLink(ctx)
	} else {
		err = d.addLink()
	}
	if err != nil {
		return err
	}
	if err := d.addNode(); err != nil {
		return err
	}
	if addOwn != nil {
		if err := addOwn(d); err != nil {
			return err
		}
	}
	for _, add := range []func() error{d.addRoutes, d.addMQTT, d.addReloader, d.addHTTP, d.addSystemd} {
		if err := add(); err != nil {
			return err
		}
	}
	return nil
}

func (d *daemon[Tx]) addNode() (err error) {
	s := d.settings
	in := inbox.Config{Quota: int64(s.InboxQuota)}
	if d.join != nil {
		in.Floor = d.join.Position()
	}
	d.node, err = app.New(d.db, d.link, app.Config{
		Name: d.name, Logger: d.log, Role: d.role.place, UpPrefix: s.UpPrefix, DownPrefix: s.DownPrefix,
		Outbox: s.Outbox(), Inbox: in,
	})
	if err != nil {
		return withRemedy(err, d.file)
	}
	d.parts, d.setFloor = append(d.parts, d.node.Run), d.node.Inbox().SetFloor
	return nil
}

func (d *daemon[Tx]) addRoutes() error {
	for _, route := range d.role.routes(d.settings) {
		add := d.node.Inbox().Register
		if deliversToSQL(route) {
			add = d.toSQL
		}
		if err := add(route.Inbox()); err != nil {
			return err
		}
	}
	return nil
}

// runParts ends all parts when one does.
func (b *base) runParts(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var g run.Group
	for _, part := range b.parts {
		g.Add(func() error { return part(ctx) }, func(error) { cancel() })
	}
	return g.Run()
}
