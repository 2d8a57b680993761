package shadow_test

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"math"
	"strconv"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/shadow"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/store"
)

func TestABreachOfALimitIsRefusedWithNothingChanged(t *testing.T) {
	eachEngine(t, func(t *testing.T, w *world) {
		hub := w.machine("hub")
		hub.cfg.Quota = 1000
		hub.start().desire("all", values{"a": "1"})
		before := hub.records("d")
		for _, c := range []struct {
			target, key, value string
			want               error
			says               string
		}{
			{"all", "", "1", store.ErrInvalid, "it is empty"},
			{"all", strings.Repeat("k", 257), "1", store.ErrInvalid, "257 bytes, and the limit is 256"},
			{"all", "a\nb", "1", store.ErrInvalid, "control character"},
			{"all", "\xff", "1", store.ErrInvalid, "not UTF-8"},
			{"all", "k", `{"a":1`, store.ErrInvalid, `key "k": it is not JSON`},
			{"all", "k", "", store.ErrInvalid, `key "k": it is not JSON`},
			{"all", "k", "\"\xff\"", store.ErrInvalid, "UTF-8"},
			{"all", "k", strings.Repeat("[", 20000), store.ErrInvalid, "depth"},
			{"all", "k", `"` + strings.Repeat("v", 64<<10-1) + `"`, store.ErrTooLarge, "65537 bytes, and the limit is 65536"},
			{"all", "k", `"` + strings.Repeat("v", 1000) + `"`, store.ErrFull, "the quota is 1000; remove some, or raise shadow-quota"},
			{"n1.*", "k", "1", store.ErrInvalid, "target"},
		} {
			hub.update(func(ctx context.Context, tx store.Data) error {
				err := hub.shadow.Replace(ctx, tx, c.target, values{"b": "2", c.key: c.value}.raw())
				if !errors.Is(err, c.want) || !strings.Contains(err.Error(), c.says) {
					t.Errorf("key %.20q with %.20q gave %v", c.key, c.value, err)
				}
				return nil
			})
		}
		if after := hub.records("d"); !maps.Equal(after, before) {
			t.Errorf("the store went from %q to %q", before, after)
		}
	})
}

func TestASetWithTooManyKeysIsRefused(t *testing.T) {
	t.Parallel()
	db := testdb.New(t, "bolt")
	node, err := app.New[store.Data](db, nil, app.Config{Name: "hub", Role: app.RoleHub})
	must(t, err)
	s, err := shadow.New(node)
	must(t, err)
	set := map[string]json.RawMessage{}
	for i := range 250_001 {
		set[strconv.Itoa(i)] = json.RawMessage("1")
	}
	err = db.Update(t.Context(), func(tx store.Data) error { return s.DesireAll(t.Context(), tx, "all", set) })
	if !errors.Is(err, store.ErrTooLarge) || !strings.Contains(err.Error(), "250001 keys, and the limit is 250000") {
		t.Error(err)
	}
}

func TestValuesCanBeRemovedAndShrunkUnderALoweredQuota(t *testing.T) {
	eachEngine(t, func(_ *testing.T, w *world) {
		hub := w.start("hub")
		hub.desire("all", values{"a": "1000", "b": "1000", "c": "1000"})
		hub.stop()
		hub.cfg.Quota = 10
		hub.start().desire("all", values{"a": "1", "b": "null"})
		hub.join("west", "n1")
		w.start("n1").awaitDesired(values{"a": "1", "c": "1000"})
	})
}

func TestTheLargestValueAndAnyGoValueArrive(t *testing.T) {
	eachEngine(t, func(t *testing.T, w *world) {
		hub, n1 := w.start("hub"), w.start("n1")
		want := values{"text": `"<open>"`, "bytes": `{"a":[1,2]}`, "number": "18446744073709551615", "struct": `{"Cents":250}`}
		var large strings.Builder
		for _, value := range noise(1500) {
			large.WriteString(strings.Trim(value, `"`))
		}
		text := large.String()[:64<<10-2]
		want["large"] = `"` + text + `"`
		hub.update(func(ctx context.Context, tx store.Data) (err error) {
			for key, value := range map[string]any{
				"text": "<open>", "bytes": []byte(`{ "a": [1, 2] }`), "number": uint64(math.MaxUint64), "struct": struct{ Cents int }{250}, "large": text,
			} {
				err = errors.Join(err, hub.shadow.Desire(ctx, tx, "all", key, value))
			}
			return err
		})
		n1.awaitDesired(want)
		n1.update(func(_ context.Context, tx store.Data) error {
			value, err := n1.shadow.Desired(tx, "text")
			if _, absent := n1.shadow.Desired(tx, "absent"); string(value) != want["text"] || !errors.Is(absent, store.ErrNotFound) {
				t.Errorf("the node has %s, and for no key %v", value, absent)
			}
			return err
		})
	})
}

func TestEachEndRefusesTheCallsOfTheOther(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "bolt")
	hub, n1 := w.start("hub"), w.start("n1")
	_, foreign := n1.page(shadow.Query{Node: "n2"})
	_, nameless := hub.page(shadow.Query{})
	_, drift := n1.shadow.Drift(t.Context())
	plain, err := app.New[store.Data](testdb.New(t, "bolt"), nil, app.Config{Name: "plain"})
	must(t, err)
	_, noRole := shadow.New(plain)
	for i, err := range []error{
		foreign, nameless, drift, noRole,
		n1.try(func(ctx context.Context, tx store.Data) error { return n1.shadow.Desire(ctx, tx, "all", "a", 1) }),
		hub.try(func(ctx context.Context, tx store.Data) error { return hub.shadow.Report(ctx, tx, "a", 1) }),
	} {
		if !errors.Is(err, store.ErrInvalid) {
			t.Errorf("call %d gave %v", i, err)
		}
	}
	if _, err := shadow.New(hub.node); !errors.Is(err, store.ErrLocked) {
		t.Errorf("a second shadow gave %v", err)
	}
}
