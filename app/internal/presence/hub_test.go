package presence

import (
	"context"
	"log/slog"
	"testing"

	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/store"
)

// overtaken is a store in which another write gets in ahead of the next one.
type overtaken struct {
	testdb.DB
	by func()
}

func (db *overtaken) Update(ctx context.Context, fn func(store.Data) error) error {
	if by := db.by; by != nil {
		db.by = nil
		by()
	}
	return db.DB.Update(ctx, fn)
}

func TestSavingReportsBringsNoForgottenNodeBack(t *testing.T) {
	testdb.Each(t, func(t *testing.T, engine string) {
		db := &overtaken{DB: testdb.New(t, engine)}
		hub := NewHub[store.Data](db, nil, wire.Fleet{}, slog.Default())
		if err := hub.Load(); err != nil {
			t.Fatal(err)
		}
		hub.roster.hear("gone", []byte("{}"))
		hub.roster.hear("kept", []byte("{}"))
		db.by = func() {
			if err := hub.Forget(t.Context(), "gone"); err != nil {
				t.Error(err)
			}
		}
		hub.save(t.Context())
		if err := hub.Load(); err != nil {
			t.Fatal(err)
		}
		if members := hub.Members(); len(members) != 1 || members[0].Name != "kept" {
			t.Errorf("the store has %+v", members)
		}
	})
}
