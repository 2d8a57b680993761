package intake

import (
	"errors"
	"log/slog"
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
			refusal, err = Enqueue(t.Context(), node, tx, outbox.Message{Subject: "a", Data: make([]byte, 20_000)})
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
