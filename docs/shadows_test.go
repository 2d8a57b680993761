package docs_test

import (
	"context"
	"database/sql"
	"errors"
	"path/filepath"
	"testing"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/shadow"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/store/sqlite"
	"github.com/edgepost/edgepost/transport/embedded"
)

func desirePrices(ctx context.Context, db *sqlite.DB, hub *app.Node[*sql.Tx], keep func(*shadow.Shadow[*sql.Tx])) error {
	s, err := shadow.New(hub) // before hub.Run
	if err != nil {
		return err
	}
	keep(s)
	err = db.Update(ctx, func(tx *sql.Tx) error {
		return errors.Join(
			hub.AddToGroup(ctx, tx, "north", "till-7"),
			s.Desire(ctx, tx, "all", "price.tea", 250),
			s.Desire(ctx, tx, "north", "price.tea", 270),
		)
	})
	return err
}

func reportEachChange(node *app.Node[*sql.Tx]) error {
	s, err := shadow.New(node)
	if err != nil {
		return err
	}

	s.OnChange(func(ctx context.Context, tx *sql.Tx, changes []shadow.Change) error {
		for _, c := range changes { // c.Value is nil if the key was removed
			if err := s.Report(ctx, tx, c.Key, c.Value); err != nil {
				return err
			}
		}
		return nil
	})
	return nil
}

func TestATillReportsThePriceOfItsGroup(t *testing.T) {
	t.Parallel()
	link := must(embedded.Start(t.TempDir(), embedded.Options{}))
	t.Cleanup(func() { link.Close() })
	open := func(name string, role app.Role) (*sqlite.DB, *app.Node[*sql.Tx]) {
		db := must(sqlite.Open(filepath.Join(t.TempDir(), "store"), sqlite.Options{NoSync: true}))
		t.Cleanup(func() { db.Close() })
		return db, must(app.New(db, link, app.Config{Name: name, Role: role}))
	}
	db, hub := open("hub", app.RoleHub)
	_, till := open("till-7", app.RoleNode)
	var s *shadow.Shadow[*sql.Tx]
	check(t, desirePrices(t.Context(), db, hub, func(made *shadow.Shadow[*sql.Tx]) { s = made }))
	check(t, reportEachChange(till))
	wait.Run(t, hub.Run)
	wait.Run(t, till.Run)
	wait.Until(t, "the hub has the report", func() (has bool) {
		check(t, db.View(t.Context(), func(tx *sql.Tx) error {
			page, err := s.Read(tx, shadow.Query{Node: "till-7"})
			has = string(page.Reported["price.tea"]) == "270"
			return err
		}))
		return has
	})
}
