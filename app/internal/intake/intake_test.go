package intake

import (
	"errors"
	"log/slog"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
)

func TestTheStartOfAMessageIsNeverSentAsTheWhole(t *testing.T) {
	testdb.Each(t, func(t *testing.T, engine string) {
		db := testdb.New(t, engine)
		node, err := app.New[store.Data](db, nil, app.Config{Name: "n1", Logger: slog.New(slog.DiscardHandler), Outbox: outbox.Config{Quota: 10_000}})
		if err != nil {
			t.Fatal(err)
		}
		var refusal error
		err = db.Update(t.Context(), func(tx store.Data) (err error) {
			refusal, err = Enqueue(t.Context(), node, tx, new(Copies), outbox.Message{Subject: "a", Data: make([]byte, 20_000)})
			return err
		})
		if err != nil || !errors.Is(refusal, store.ErrTooLarge) {
			t.Fatalf("got the refusal %v, and %v", refusal, err)
		}
		if retried, refused, err := node.Outbox().RetryAllDead(t.Context()); retried != 0 || refused != 1 || err != nil {
			t.Errorf("%d were retried and %d refused: %v", retried, refused, err)
		}
	})
}

func TestABatchToAGroupIsCommittedInStepsOfBoundedSize(t *testing.T) {
	db := testdb.New(t, "bolt")
	hub, err := app.New[store.Data](db, nil, app.Config{Name: "hub", Role: app.RoleHub})
	if err != nil {
		t.Fatal(err)
	}
	if err := db.Update(t.Context(), func(tx store.Data) error {
		return hub.AddToGroup(t.Context(), tx, "g", strings.Split("0123456789", "")...)
	}); err != nil {
		t.Fatal(err)
	}
	m := outbox.Message{Subject: "g.a", Data: make([]byte, MaxCopyBytes/20)}
	n, err := Commit(t.Context(), db, 5, func(tx store.Data, limit int) (int, error) {
		var copies Copies
		for i := range limit {
			if refusal, err := Enqueue(t.Context(), hub, tx, &copies, m); refusal != nil || err != nil {
				return i, errors.Join(refusal, err)
			}
		}
		return limit, nil
	})
	status, _ := hub.Outbox().Status(t.Context())
	if n != 2 || err != nil || status.Pending != 20 || status.Dead != 0 {
		t.Errorf("%d messages were committed, as %d copies and %d dead letters: %v", n, status.Pending, status.Dead, err)
	}
}
