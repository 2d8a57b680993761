package inbox_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/outbox"
)

var errBadRow = errors.New("the row is not a number")

// flakyWarehouse is down at first, and then takes rows up to one that is bad.
type flakyWarehouse struct{ up bool }

func (w *flakyWarehouse) Insert(_ context.Context, batch []inbox.Message) (stored int, err error) {
	if !w.up {
		w.up = true
		return 0, errors.New("connection refused")
	}
	for i, m := range batch {
		if string(m.Data) == "n/a" {
			return i, errBadRow
		}
		fmt.Printf("%s, at attempt %d\n", m.Data, m.Attempt)
	}
	return len(batch), nil
}

// An outage costs no attempt, and a bad row does not take its batch with it.
func ExampleInbox_HandleBatch() {
	node, warehouse := openShop(``), &flakyWarehouse{}
	defer node.close()

	err := node.HandleBatch(inbox.Route{Name: "export", Subject: "readings"},
		func(ctx context.Context, batch []inbox.Message) error {
			stored, err := warehouse.Insert(ctx, batch)
			switch {
			case errors.Is(err, errBadRow):
				return inbox.FailedAt(stored, inbox.Permanent(err))
			case err != nil:
				return inbox.FailedAt(stored, inbox.Unavailable(err))
			}
			return nil
		})
	check(err)

	node.play(inbox.Route{Name: "export", Subject: "readings"},
		outbox.Message{Data: []byte("4.2")}, outbox.Message{Data: []byte("n/a")}, outbox.Message{Data: []byte("4.4")},
	)
	// Output:
	// 4.2, at attempt 1
	// 4.4, at attempt 1
}
