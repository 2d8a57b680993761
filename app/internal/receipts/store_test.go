package receipts

import (
	"strings"
	"testing"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/store"
)

func TestTheOldestReceiptsGiveWay(t *testing.T) {
	testdb.Each(t, func(t *testing.T, engine string) {
		const size = 50_000
		const fit = maxBytes / size
		receipt := Receipt{Node: "n", Route: "r", State: inbox.Dead, Error: strings.Repeat("x", size)}
		err := testdb.New(t, engine).Update(t.Context(), func(d store.Data) error {
			for n := range uint64(fit + 20) {
				if err := put(d.Keys(), ids.ID{N: n}, receipt); err != nil {
					return err
				}
			}
			for n, want := range map[uint64]int{0: 0, 19: 0, 22: 1, fit + 19: 1} {
				if got, err := read(d.Keys(), ids.Span{First: ids.ID{N: n}, Count: 1}); err != nil || len(got[0]) != want {
					t.Errorf("message %d has the receipts %v, want %d: %v", n, got, want, err)
				}
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	})
}
