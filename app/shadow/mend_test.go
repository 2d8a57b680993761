package shadow_test

import (
	"context"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/store"
)

// records returns the stored records whose keys start with prefix.
func (m *machine) records(prefix string) map[string]string {
	found := map[string]string{}
	must(m.world.t, m.db.View(m.world.t.Context(), func(tx store.Data) error {
		for e, err := range intx.Under(tx.Keys(), []byte(prefix)) {
			if err != nil {
				return err
			}
			found[string(e.Key)] = string(e.Value)
		}
		return nil
	}))
	return found
}

// lose deletes records behind the shadow's back, as a salvage does.
func (m *machine) lose(prefix string) {
	lost := m.records(prefix)
	if len(lost) == 0 {
		m.world.t.Fatalf("no key starts with %q", prefix)
	}
	m.update(func(_ context.Context, tx store.Data) error {
		for key := range lost {
			must(m.world.t, tx.Keys().Delete([]byte(key)))
		}
		return nil
	})
}

func TestValuesThatASalvageDroppedFromAReplicaComeAgain(t *testing.T) {
	eachEngine(t, func(_ *testing.T, w *world) {
		hub, n1, both := w.start("hub"), w.start("n1"), values{"a": "1", "b": "1"}
		hub.desire("all", both)
		n1.report(both)
		n1.awaitDesired(both)
		hub.awaitReported("n1", both)
		n1.lose("dc\x00a")
		hub.lose("dcn1\x00b")
		n1.stop()
		hub.stop()
		hub.start()
		n1.start().awaitDesired(both)
		hub.awaitReported("n1", both)
	})
}

func TestAHubThatLostItsIndexStillBringsNodesUpToDate(t *testing.T) {
	eachEngine(t, func(_ *testing.T, w *world) {
		hub, n1 := w.start("hub"), w.start("n1")
		hub.join("west", "n1")
		hub.desire("west", values{"a": "1", "b": "1"})
		n1.awaitDesired(values{"a": "1", "b": "1"})
		n1.stop()
		hub.desire("west", values{"a": "2", "b": "null"})
		hub.lose("dox")
		hub.stop()
		hub.start()
		n1.start().awaitDesired(values{"a": "2"})
	})
}

func TestADamagedValueIsNamedAndNotTakenFromTheNodes(t *testing.T) {
	eachEngine(t, func(t *testing.T, w *world) {
		hub, n1 := w.start("hub"), w.start("n1")
		hub.desire("all", values{"price": "1"})
		hub.desire("n1", values{"price": "2"})
		n1.awaitDesired(values{"price": "2"})
		hub.update(func(_ context.Context, tx store.Data) error {
			return tx.Keys().Put([]byte("dovn1\x00price"), []byte{0xff})
		})
		hub.desire("all", values{"price": "3"})
		wait.Until(t, "the hub names the value", func() bool {
			return strings.Contains(hub.status().Desired.Stalled, `the value of key "price" for n1 is corrupt: set it again`)
		})
		n1.awaitDesired(values{"price": "2"})
		hub.desire("n1", values{"price": "4"})
		n1.awaitDesired(values{"price": "4"})
	})
}
