package shadow_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/edgepost/edgepost/app/shadow"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/store"
)

func TestANodeHasItsOwnValueElseItsFirstGroupsElseThatOfAll(t *testing.T) {
	eachEngine(t, func(t *testing.T, w *world) {
		hub, n1, n2 := w.start("hub"), w.start("n1"), w.start("n2")
		hub.desire("all", values{"a": "1", "b": "1", "c": "1", "d": "1"})
		hub.desire("west", values{"a": "2", "b": "2", "c": "2", "w": "2"})
		hub.desire("coast", values{"a": "3", "b": "3"})
		hub.desire("n1", values{"a": "4"})
		hub.join("west", "n1")
		hub.join("coast", "n1")
		n1.awaitDesired(values{"a": "4", "b": "3", "c": "2", "d": "1", "w": "2"})
		n2.awaitDesired(values{"a": "1", "b": "1", "c": "1", "d": "1"})
		page, err := hub.page(shadow.Query{Node: "n1"})
		must(t, err)
		if want := map[string]string{"a": "n1", "b": "coast", "c": "west", "d": "all", "w": "west"}; !maps.Equal(page.From, want) {
			t.Errorf("the values come from %v", page.From)
		}

		hub.desire("n1", values{"a": "null"})
		hub.update(func(ctx context.Context, tx store.Data) error { return hub.node.RemoveFromGroup(ctx, tx, "west", "n1") })
		n1.awaitDesired(values{"a": "3", "b": "3", "c": "1", "d": "1"})

		hub.update(func(ctx context.Context, tx store.Data) error { return hub.node.RemoveGroup(ctx, tx, "coast") })
		n1.awaitDesired(values{"a": "1", "b": "1", "c": "1", "d": "1"})
		hub.update(func(_ context.Context, tx store.Data) error {
			targets, err := hub.shadow.Targets(tx)
			if want := []shadow.Target{{"all", 4, 4 * 66}, {"west", 4, 4 * 66}}; !reflect.DeepEqual(targets, want) {
				t.Errorf("the targets are %v", targets)
			}
			return err
		})
	})
}

func TestGroupsThatChangedWhileTheHubHadNoShadowCount(t *testing.T) {
	eachEngine(t, func(_ *testing.T, w *world) {
		hub, n1 := w.start("hub"), w.start("n1")
		hub.desire("west", values{"w": "1"})
		hub.desire("east", values{"e": "1"})
		hub.join("west", "n1")
		n1.awaitDesired(values{"w": "1"})
		hub.stop()
		hub.open()()
		hub.join("east", "n1")
		hub.update(func(ctx context.Context, tx store.Data) error { return hub.node.RemoveFromGroup(ctx, tx, "west", "n1") })
		hub.stop()
		hub.start()
		n1.awaitDesired(values{"e": "1"})
	})
}

func TestANodeThatWasOffGetsOnlyTheLatestOfWhatChanged(t *testing.T) {
	eachEngine(t, func(t *testing.T, w *world) {
		hub, n1, want := w.start("hub"), w.start("n1"), noise(1000)
		hub.desire("all", want)
		n1.awaitDesired(want)
		n1.stop()
		n1.takeHeard()
		hub.update(func(ctx context.Context, tx store.Data) (err error) {
			for i := range 1000 {
				err = errors.Join(err, hub.shadow.Desire(ctx, tx, "all", "level", i))
			}
			return errors.Join(err, hub.shadow.Desire(ctx, tx, "all", "sku.00007", nil), hub.shadow.Desire(ctx, tx, "west", "tea", 3))
		})
		hub.join("west", "n1")
		before := n1.proxy.Bytes()
		want["level"], want["tea"] = "999", "3"
		delete(want, "sku.00007")
		n1.start().awaitDesired(want)
		if heard := n1.takeHeard(); !reflect.DeepEqual(heard, []values{{"level": "999", "tea": "3", "sku.00007": ""}}) {
			t.Errorf("the handler heard %v", heard)
		}
		if bytes := n1.proxy.Bytes() - before; bytes > 3000 {
			t.Errorf("the connection and three changes took %d bytes", bytes)
		}
	})
}

func TestALargeSetResumesAfterARestartAndShowsOnlyWhenWhole(t *testing.T) {
	eachEngine(t, func(t *testing.T, w *world) {
		const packed = 4000 * 26
		hub, n1, want := w.start("hub"), w.machine("n1"), noise(4000)
		hub.desire("all", want)
		n1.proxy.CutDownAfter(packed * 3 / 4)
		n1.onChange = func(context.Context, store.Data, []shadow.Change) error { return errors.New("not before the restart") }
		n1.start()
		wait.Until(t, "most has come", func() bool { return n1.proxy.Bytes() > packed*3/4 && n1.status().Desired.Waiting })
		n1.proxy.Refuse()
		if got, _ := n1.read(""); len(got) != 0 {
			t.Fatalf("the node shows %d values", len(got))
		}
		n1.stop()
		hub.stop()

		change := values{"sku.00001": "1", "sku.00002": "null", "sku.03999": "2"}
		hub.start().desire("all", change)
		maps.Copy(want, change)
		delete(want, "sku.00002")
		before := n1.proxy.Bytes()
		n1.proxy.Accept()
		n1.onChange = nil
		n1.start().awaitDesired(want)
		if heard := n1.takeHeard(); len(heard) != 1 || !maps.Equal(heard[0], want) {
			t.Errorf("the handler was called %d times", len(heard))
		}
		if bytes := n1.proxy.Bytes() - before; bytes > packed*2/3 {
			t.Errorf("the rest took %d bytes, of %d", bytes, packed)
		}
	})
}

func TestARestoredHubIsNotObeyedByItsNumbers(t *testing.T) {
	eachEngine(t, func(_ *testing.T, w *world) {
		hub, n1, n2 := w.start("hub"), w.start("n1"), w.start("n2")
		hub.desire("all", values{"kept": "1", "changed": "1"})
		n1.report(values{"kept": "1", "removed": "1"})
		hub.awaitReported("n1", values{"kept": "1", "removed": "1"})
		backup := hub.backup()
		hub.desire("all", values{"changed": "2", "added": "2"})
		n1.report(values{"removed": "null", "added": "2"})
		n1.awaitDesired(values{"kept": "1", "changed": "2", "added": "2"})
		n2.awaitDesired(values{"kept": "1", "changed": "2", "added": "2"})
		hub.awaitReported("n1", values{"kept": "1", "added": "2"})
		hub.stop()
		n2.stop()

		hub.path = backup
		hub.start()
		n1.awaitDesired(values{"kept": "1", "changed": "1"})
		hub.awaitReported("n1", values{"kept": "1", "added": "2"})
		// The hub gives out again the numbers that n2 has.
		hub.desire("all", values{"x": "3", "y": "3"})
		n2.start().awaitDesired(values{"kept": "1", "changed": "1", "x": "3", "y": "3"})
	})
}

func TestARestoredOrReflashedNodeHealsBothHalves(t *testing.T) {
	eachEngine(t, func(_ *testing.T, w *world) {
		hub, n1 := w.start("hub"), w.start("n1")
		hub.desire("all", values{"a": "1", "b": "1"})
		n1.report(values{"r": "1"})
		n1.awaitDesired(values{"a": "1", "b": "1"})
		backup := n1.backup()
		hub.desire("all", values{"b": "null"})
		n1.report(values{"s": "2"})
		hub.awaitReported("n1", values{"r": "1", "s": "2"})
		n1.stop()

		n1.path = backup
		n1.start().report(values{"t": "3"})
		n1.awaitDesired(values{"a": "1"})
		hub.awaitReported("n1", values{"r": "1", "t": "3"})
		n1.stop()

		w.start("n1").awaitDesired(values{"a": "1"})
		hub.awaitReported("n1", values{})
	})
}

func TestANodeLosesKeysWhoseTombstonesTheHubHasDropped(t *testing.T) {
	eachEngine(t, func(t *testing.T, w *world) {
		hub, n1 := w.machine("hub"), w.start("n1")
		hub.cfg.Quota = 4000
		hub.start().desire("all", values{"kept": "1", "gone": "1"})
		n1.awaitDesired(values{"kept": "1", "gone": "1"})
		n1.stop()
		hub.desire("all", values{"gone": "null"})
		hub.update(func(ctx context.Context, tx store.Data) (err error) {
			for i := range 200 {
				key := fmt.Sprint("passing", i)
				err = errors.Join(err, hub.shadow.Desire(ctx, tx, "all", key, i), hub.shadow.Desire(ctx, tx, "all", key, nil))
			}
			return err
		})
		n1.start().awaitDesired(values{"kept": "1"})
		if stored := hub.records("do"); len(stored) > 30 {
			t.Errorf("one value takes %d records", len(stored))
		}
	})
}

func TestAHandlerThatFailsHoldsTheValuesBackAndBothEndsSayWhy(t *testing.T) {
	eachEngine(t, func(t *testing.T, w *world) {
		hub, n1 := w.start("hub"), w.machine("n1")
		var broken atomic.Bool
		broken.Store(true)
		n1.onChange = func(ctx context.Context, tx store.Data, changes []shadow.Change) error {
			must(t, n1.shadow.Report(ctx, tx, changes[0].Key, changes[0].Value))
			if broken.Load() {
				panic("no such table")
			}
			return nil
		}
		n1.start()
		hub.desire("all", values{"a": "1"})
		const cause = "the node cannot store them: a handler of changes panicked: no such table"
		hub.awaitDrift(`[{"node":"n1","lags":true,"stalled":"` + cause + `"}]`)
		wait.Until(t, "the node says why", func() bool { return n1.status().Desired.Stalled == cause })
		if desired, reported := n1.read(""); len(desired)+len(reported) != 0 || hub.status().Desired.Stalled != "node n1: "+cause {
			t.Errorf("the node has %v and %v, and the hub says %+v", desired, reported, hub.status())
		}
		broken.Store(false)
		hub.awaitReported("n1", values{"a": "1"})
		hub.awaitDrift("null")
	})
}

func TestValuesOverANodesQuotaAreNotSentUntilTheyFit(t *testing.T) {
	eachEngine(t, func(t *testing.T, w *world) {
		hub, n1 := w.start("hub"), w.machine("n1")
		n1.cfg.Quota = 3 * 66
		hub.desire("all", values{"a": "1", "b": "1", "c": "1"})
		hub.desire("n1", values{"a": "2"})
		n1.start().awaitDesired(values{"a": "2", "b": "1", "c": "1"})
		hub.desire("all", values{"d": "1"})
		wait.Until(t, "both ends say why", func() bool {
			const cause = "the desired values take 264 bytes, and the node has room for 198"
			return strings.HasPrefix(n1.status().Desired.Stalled, cause) && strings.Contains(hub.status().Desired.Stalled, cause)
		})
		hub.desire("all", values{"b": "null"})
		n1.awaitDesired(values{"a": "2", "c": "1", "d": "1"})
		wait.Until(t, "neither says so", func() bool { return n1.status().Desired.Stalled+hub.status().Desired.Stalled == "" })
	})
}

func TestReportsWaitWhileTheOutboxIsPaused(t *testing.T) {
	eachEngine(t, func(t *testing.T, w *world) {
		hub, n1 := w.start("hub"), w.start("n1")
		must(t, n1.node.Outbox().Pause(t.Context()))
		n1.report(values{"r": "1"})
		for _, value := range []string{"1", "2"} {
			hub.desire("all", values{"a": value})
			n1.awaitDesired(values{"a": value})
		}
		if _, reported := hub.read("n1"); len(reported) != 0 || !n1.status().Reported.Waiting {
			t.Errorf("the hub has %v, and the node says %+v", reported, n1.status())
		}
		must(t, n1.node.Outbox().Resume(t.Context()))
		hub.awaitReported("n1", values{"r": "1"})
		wait.Until(t, "the node knows", func() bool { return !n1.status().Reported.Waiting })
	})
}

func TestTheDriftNamesNodesThatLagDisagreeOrTakeNoValues(t *testing.T) {
	eachEngine(t, func(_ *testing.T, w *world) {
		hub, n1, off := w.start("hub"), w.start("n1"), w.start("off")
		w.machine("old").open()()
		hub.desire("all", values{"rate": "2.50", "mode": `{"a":1,"b":"é"}`, "id": "9007199254740993"})
		hub.desire("off", values{"rate": "7"})
		n1.report(values{"rate": "25e-1", "mode": `{"b":"\u00e9","a":1.0}`, "id": "9007199254740992", "other": "1"})
		const (
			disagrees = `{"node":"n1","differing":1,"differences":[{"key":"id","desired":9007199254740993,"reported":9007199254740992}]}`
			old       = `{"node":"old","lags":true,"unsupported":true}`
		)
		hub.awaitDrift(`[`+disagrees+`,{"node":"new","lags":true},`+old+`]`, "new")
		off.stop()

		hub.desire("all", values{"id": "null"})
		hub.awaitDrift(`[{"node":"off","lags":true},` + old + `]`)
		off.start()
		hub.awaitDrift(`[` + old + `]`)
		off.stop()
		// The node's own value hides this change, and the hub remembers how far it got.
		hub.desire("all", values{"rate": "null"})
		hub.stop()
		hub.start().awaitDrift(`[` + old + `]`)
	})
}

func TestTheDriftCountsEachDifferenceInALongList(t *testing.T) {
	eachEngine(t, func(t *testing.T, w *world) {
		hub, n1, desired, reported := w.start("hub"), w.start("n1"), values{}, values{}
		differing := 0
		for i := range 2500 {
			key := fmt.Sprintf("k%04d", i)
			if i%7 != 6 {
				desired[key] = "1"
			}
			if i < 700 || i%5 == 0 { // close together, and then far apart
				reported[key] = fmt.Sprint(i % 2)
			}
			if desired[key] == "1" && reported[key] == "0" {
				differing++
			}
		}
		hub.desire("all", desired)
		n1.report(reported)
		hub.awaitReported("n1", reported)
		drift, err := hub.shadow.Drift(t.Context())
		must(t, err)
		if len(drift) != 1 || drift[0].Differing != differing || len(drift[0].Differences) != 20 || drift[0].Differences[0].Key != "k0000" {
			t.Errorf("%d keys differ, and the drift is %+v", differing, drift)
		}
	})
}

func TestAForgottenNodeReportsAllAgain(t *testing.T) {
	eachEngine(t, func(t *testing.T, w *world) {
		hub, n1 := w.start("hub"), w.start("n1")
		n1.report(values{"r": "1"})
		hub.awaitReported("n1", values{"r": "1"})
		n1.stop()
		hub.update(func(ctx context.Context, tx store.Data) error { return hub.shadow.Forget(ctx, tx, "n1") })
		if left := hub.records("d"); len(left) != 0 {
			t.Errorf("the hub keeps %q", left)
		}
		n1.start()
		hub.awaitReported("n1", values{"r": "1"})
	})
}

func TestWaitEndsWithAChangeOfEitherHalfOfThatNode(t *testing.T) {
	eachEngine(t, func(t *testing.T, w *world) {
		hub, n1 := w.start("hub"), w.start("n1")
		for i, change := range []func(){func() { hub.desire("n1", values{"a": "1"}) }, func() { n1.report(values{"a": "1"}) }} {
			ended := make(chan error)
			for m, node := range map[*machine]string{hub: "n1", n1: ""} {
				page, err := m.page(shadow.Query{Node: node})
				must(t, err)
				hub.desire("n2", values{"a": fmt.Sprint(i)})
				if again, _ := m.page(shadow.Query{Node: node}); again.Revision != page.Revision {
					t.Errorf("another node's value took the revision from %s to %s", page.Revision, again.Revision)
				}
				go func() { ended <- m.shadow.Wait(wait.Context(t), node, page.Revision) }()
			}
			change()
			must(t, errors.Join(<-ended, <-ended))
		}
	})
}

func TestPagesHoldEachKeyOfBothHalvesOnce(t *testing.T) {
	eachEngine(t, func(t *testing.T, w *world) {
		hub, n1 := w.start("hub"), w.start("n1")
		hub.desire("all", values{"a": "0", "p.1": "1", "p.2": "1", "p.3": "1", "p.7": "1", "p.9": "1", "z": "0"})
		hub.desire("all", values{"p.2": "null"})
		hub.desire("n1", values{"p.1": "2", "p.4": "2", "p.5": "2"})
		reported := values{"p.0": "3", "p.1": "3", "p.11": "3", "p.12": "3", "p.8": "3", "q": "0"}
		n1.report(reported)
		hub.awaitReported("n1", reported)
		hub.awaitDrift(`[{"node":"n1","differing":1,"differences":[{"key":"p.1","desired":2,"reported":3}]}]`)
		for m, node := range map[*machine]string{hub: "n1", n1: ""} {
			var text []byte
			for q := (shadow.Query{Node: node, Prefix: "p.", Limit: 2}); ; {
				page, err := m.page(q)
				must(t, err)
				halves, _ := json.Marshal([]map[string]json.RawMessage{page.Desired, page.Reported})
				text, q.After = append(text, halves...), page.Next
				if page.Next == "" {
					break
				}
			}
			const want = `[{"p.1":2},{"p.0":3,"p.1":3}][{},{"p.11":3,"p.12":3}][{"p.3":1,"p.4":2},{}][{"p.5":2,"p.7":1},{}][{"p.9":1},{"p.8":3}]`
			if string(text) != want {
				t.Errorf("%s has the pages %s", m.name, text)
			}
		}
	})
}
