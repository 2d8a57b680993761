package app

import (
	"context"
	"testing"

	"github.com/edgepost/edgepost/internal/testkit/testdb"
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
		hub, err := New[store.Data](db, nil, Config{Name: "hub", Role: RoleHub})
		if err != nil {
			t.Fatal(err)
		}
		hub.roster.hear("gone", []byte("{}"))
		hub.roster.hear("kept", []byte("{}"))
		db.by = func() {
			if err := hub.Forget(t.Context(), "gone"); err != nil {
				t.Error(err)
			}
		}
		hub.saveRoster(t.Context())
		if err := hub.loadRoster(); err != nil {
			t.Fatal(err)
		}
		if members := hub.Fleet(); len(members) != 1 || members[0].Name != "kept" {
			t.Errorf("the store has %+v", members)
		}
	})
}
