package recipes

import (
	"context"
	"database/sql"
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/apptest"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/store/sqlite"
)

type recipe interface {
	Sell(ctx context.Context, sku string) error
	Handle(ctx context.Context, tx *sql.Tx, m inbox.Message) error
}

func check(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func openStore(t *testing.T) (db *sqlite.DB, path string) {
	path = filepath.Join(t.TempDir(), "shop.db")
	db, err := sqlite.Open(path, sqlite.Options{})
	check(t, err, nil)
	t.Cleanup(func() { check(t, db.Close(), nil) })
	return db, path
}

func TestRowsAndMessagesCommitTogetherOrNotAtAll(t *testing.T) {
	for name, start := range map[string]func(*sqlite.DB, *Node) (recipe, error){
		"GORM": func(db *sqlite.DB, node *Node) (recipe, error) { return NewGORM(db, node) },
		"sqlx": func(db *sqlite.DB, node *Node) (recipe, error) { return NewSQLX(db, node) },
		"sqlc": func(db *sqlite.DB, node *Node) (recipe, error) { return NewSQLC(db, node) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, _ := openStore(t)
			rig := apptest.New(t, db, app.Config{})
			r, err := start(db, rig.Node)
			check(t, err, nil)
			route := inbox.Route{Name: "sales", Subject: "elsewhere.*", MaxAttempts: 1}
			check(t, rig.Node.Handle(route, func(ctx context.Context, tx *sql.Tx, m inbox.Message) error {
				if err := r.Handle(ctx, tx, m); err != nil || string(m.Data) != "undone" {
					return err
				}
				return errors.New("the handler fails after its write")
			}), nil)

			check(t, r.Sell(t.Context(), "tea"), nil)
			check(t, r.Sell(t.Context(), strings.Repeat("x", 2<<20)), store.ErrTooLarge)
			rig.Deliver(outbox.Message{Subject: "elsewhere.sold", Data: []byte("undone")})
			rig.Duplicate(rig.Deliver(outbox.Message{Subject: "elsewhere.sold", Data: []byte("milk")}))

			if sent := rig.Sent(); len(sent) != 1 || string(sent[0].Data) != "tea" {
				t.Errorf("the node sent %.100v", sent)
			}
			var skus string
			check(t, db.SQL().QueryRow(`SELECT group_concat(sku ORDER BY id) FROM sales`).Scan(&skus), nil)
			if skus != "tea,milk" {
				t.Errorf("the table holds %.100q", skus)
			}
		})
	}
}
