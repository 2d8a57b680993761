package app_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/store"
)

// unlinkedHub is a hub that has no link and does not run.
func unlinkedHub(t *testing.T, db testdb.DB, cfg app.Config) *node {
	cfg.Name, cfg.Role, cfg.Logger = "hub", app.RoleHub, slog.New(slog.NewTextHandler(t.Output(), nil))
	hub, err := app.New[store.Data](db, nil, cfg)
	must(t, err)
	return &node{Node: hub, t: t, db: db}
}

// commit commits what fn wrote even if fn fails, and returns fn's error.
func (n *node) commit(fn func(ctx context.Context, tx store.Data) error) (refusal error) {
	n.t.Helper()
	must(n.t, n.db.Update(n.t.Context(), func(tx store.Data) error {
		refusal = fn(n.t.Context(), tx)
		return nil
	}))
	return refusal
}

func (n *node) addToGroup(group string, nodes ...string) error {
	return n.commit(func(ctx context.Context, tx store.Data) error { return n.AddToGroup(ctx, tx, group, nodes...) })
}

func (n *node) removeFromGroup(group string, nodes ...string) error {
	return n.commit(func(ctx context.Context, tx store.Data) error { return n.RemoveFromGroup(ctx, tx, group, nodes...) })
}

func (n *node) removeGroup(group string) error {
	return n.commit(func(ctx context.Context, tx store.Data) error { return n.RemoveGroup(ctx, tx, group) })
}

func (n *node) groups() (all map[string][]string) {
	n.t.Helper()
	must(n.t, n.db.View(n.t.Context(), func(tx store.Data) (err error) {
		all, err = n.Groups(tx)
		return err
	}))
	return all
}

func TestOnlyRealChangesOfAGroupAreToldOf(t *testing.T) {
	testdb.Each(t, func(t *testing.T, engine string) {
		hub := unlinkedHub(t, testdb.New(t, engine), app.Config{})
		var told []string
		hub.OnGroupChange(func(_ context.Context, tx store.Data, c app.GroupChange) error {
			members, err := hub.GroupMembers(tx, c.Group)
			told = append(told, fmt.Sprint(c, members, errors.Is(err, store.ErrNotFound)))
			return nil
		})
		must(t, hub.addToGroup("north", "n2", "n1", "n2"))
		must(t, hub.addToGroup("north", "n1"))
		must(t, hub.addToGroup("north", "n1", "n3"))
		must(t, hub.addToGroup("north-east"))
		must(t, hub.addToGroup("north-east"))
		must(t, hub.removeFromGroup("north", "n2", "n9"))
		must(t, hub.removeFromGroup("north", "n2"))
		if got, want := hub.groups(), (map[string][]string{"north": {"n1", "n3"}, "north-east": {}}); !reflect.DeepEqual(got, want) {
			t.Errorf("the groups are %v", got)
		}
		must(t, hub.removeGroup("north"))
		want := []string{
			"{north [n1 n2] [] false} [n1 n2] false", "{north [n3] [] false} [n1 n2 n3] false", "{north-east [] [] false} [] false",
			"{north [] [n2] false} [n1 n3] false", "{north [] [n1 n3] true} [] true",
		}
		if !reflect.DeepEqual(told, want) {
			t.Errorf("told of\n%s", strings.Join(told, "\n"))
		}
	})
}

func TestARefusedChangeOfAGroupNamesItsCauseAndLeavesNoTrace(t *testing.T) {
	testdb.Each(t, func(t *testing.T, engine string) {
		hub := unlinkedHub(t, testdb.New(t, engine), app.Config{})
		must(t, hub.addToGroup("north", "n1"))
		for _, c := range []struct {
			err, kind error
			says      string
		}{
			{hub.addToGroup("all", "n1"), store.ErrInvalid, "every node"},
			{hub.addToGroup("a.b", "n1"), store.ErrInvalid, "group name"},
			{hub.addToGroup("south", "n2", "n 3"), store.ErrInvalid, "node name"},
			{hub.addToGroup("south", "n2", "all"), store.ErrInvalid, "every node"},
			{hub.addToGroup("south", "n2", "north"), store.ErrConflict, "north is the name of a group"},
			{hub.addToGroup("south", "south"), store.ErrConflict, "south is the name of a group"},
			{hub.addToGroup("n1", "n2"), store.ErrConflict, "a node in group north"},
			{hub.removeFromGroup("south", "n1"), store.ErrNotFound, "south"},
			{hub.removeGroup("south"), store.ErrNotFound, "south"},
		} {
			if !errors.Is(c.err, c.kind) || !strings.Contains(c.err.Error(), c.says) {
				t.Errorf("got %v, want %v with %q", c.err, c.kind, c.says)
			}
		}
		if got := hub.groups(); !reflect.DeepEqual(got, map[string][]string{"north": {"n1"}}) {
			t.Errorf("the groups are %v", got)
		}
	})
}

func numbered(prefix string, count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprintf("%s%05d", prefix, i))
	}
	return names
}

func TestOnlyAHubHasGroups(t *testing.T) {
	t.Parallel()
	db := testdb.New(t, "bolt")
	n1, err := app.New[store.Data](db, nil, app.Config{Name: "n1", Role: app.RoleNode})
	must(t, err)
	if err := (&node{Node: n1, t: t, db: db}).addToGroup("north", "n2"); !errors.Is(err, store.ErrInvalid) {
		t.Errorf("a group on a node gives %v", err)
	}
}
