package desired

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/edgepost/edgepost/app/shadow"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/backup"
	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/store"
)

func TestEachRouteGetsAMessageForEachOfItsKeysThatChanges(t *testing.T) {
	eachEngine(t, func(f *fleet) {
		all, prices := newConsumer("all", ">"), newConsumer("prices", "price.*")
		f.start(all, prices)
		f.desire(pairs(`price.tea=250 price/jam=400 _edgepost.*="open"`))
		got := f.expect(all, pairs(`price.tea=250 price/jam=400 _edgepost.*="open"`), 3)
		if got[0].Subject != "%5Fedgepost.%2A" || got[1].Subject != "price.tea" || got[0].ID == got[1].ID {
			f.Errorf("the messages are %+v", got)
		}
		f.expect(prices, pairs("price.tea=250 price/jam=400"), 2)

		f.desire(pairs("price.tea=280 price/jam=400"))
		f.expect(all, pairs("price.tea=280 price/jam=400"), 2)
		f.expect(prices, pairs("price.tea=280 price/jam=400"), 1)
		if s := must(f.node.node.Status(f.Context())); s.Outbox.Pending > 0 || f.server.Count("UP") > 0 {
			f.Errorf("something went over the link: %+v", s.Outbox)
		}
	})
}

func TestARouteGetsAllValuesOnlyIfItIsNewWasAwayOrHasChanged(t *testing.T) {
	eachEngine(t, func(f *fleet) {
		c := newConsumer("r", ">")
		f.start()
		f.desire(pairs("a.1=1 a.2=2 b.1=3"))
		f.start(c)
		f.expect(c, pairs("a.1=1 a.2=2 b.1=3"), 3)

		f.start(c)
		f.desire(pairs("a.1=1 a.2=2 b.1=4"))
		f.expect(c, pairs("a.1=1 a.2=2 b.1=4"), 1)

		f.start()
		f.desire(pairs("a.1=1 b.1=4"))
		wait.Until(f, "the node has noted that the route is away", func() bool {
			err := f.node.db.View(f.Context(), func(tx store.Data) error { _, err := tx.Keys().Get([]byte(setupPrefix + "r")); return err })
			return errors.Is(err, store.ErrNotFound)
		})
		f.start(c)
		f.expect(c, pairs("a.1=1 b.1=4"), 3) // One is the removal that it has missed.

		c.route.Destination = "elsewhere"
		f.start(c)
		f.expect(c, pairs("a.1=1 b.1=4"), 2)

		c.route.Filter = "a.*"
		f.start(c)
		f.expect(c, pairs("a.1=1 b.1=4"), 1) // A key that it no longer takes is not removed.
	})
}

func TestARouteGetsAllValuesAgainOnRequestAndAfterARestore(t *testing.T) {
	eachEngine(t, func(f *fleet) {
		c, values := newConsumer("r", ">"), pairs("a=1 b=2")
		f.start(c)
		f.desire(values)
		f.expect(c, values, 2)
		f.ok(f.feeds.Resenders()["r"](f.Context()))
		f.expect(c, values, 2)

		// This node stops before it has acted on the request.
		p := f.reopen()
		f.ok(New(p.node, p.values, []Route{c.route}).Resenders()["r"](f.Context()))
		f.run(p)
		f.start(c)
		f.expect(c, values, 2)

		f.node.stop()
		db := must(testdb.Open(f.engine, f.path))
		f.ok(db.Update(f.Context(), func(tx store.Data) error { return tx.Keys().Put(backup.Key, backup.Mark{}.Encode()) }))
		f.ok(db.Close())
		f.node = nil
		f.start(c)
		f.expect(c, values, 2)
	})
}

func TestOnlyTheLastRoutesThatHaveGoneKeepTheirCopies(t *testing.T) {
	testdb.Each(t, func(t *testing.T, engine string) {
		db := testdb.New(t, engine)
		runWith := func(name string) {
			err := db.Update(t.Context(), func(tx store.Data) error {
				c, _, err := openCopy(tx.Keys(), Route{Name: name})
				for i := range batchKeys + 1 {
					err = errors.Join(err, c.set(tx.Keys(), fmt.Sprint(i), []byte("1")))
				}
				return err
			})
			if err := errors.Join(err, retireOthers[store.Data](t.Context(), db, []string{name})); err != nil {
				t.Fatal(err)
			}
		}
		for name := range strings.FieldsSeq("z y x z c b a") {
			runWith(name)
		}
		records := map[string]int{}
		err := db.View(t.Context(), func(tx store.Data) error {
			for e, err := range intx.Under(tx.Keys(), []byte{layout.Desired}) {
				if err != nil {
					return err
				}
				records[string(e.Key[2])]++
			}
			return nil
		})
		const whole = batchKeys + 2
		if want := map[string]int{"x": whole, "z": whole, "c": whole, "b": whole, "a": whole}; err != nil || !maps.Equal(records, want) {
			t.Errorf("the routes have the records %v, %v", records, err)
		}
	})
}

func TestAChangeThatARouteMissedIsMadeUpAtTheNextStart(t *testing.T) {
	eachEngine(t, func(f *fleet) {
		c := newConsumer("r", ">")
		f.start(c)
		f.desire(pairs("a=1 b=2 c=3"))
		f.expect(c, pairs("a=1 b=2 c=3"), 3)

		// This node stores a change and stops, as one does that is killed at that moment.
		f.run(f.reopen())
		f.desire(pairs("a=1 b=5 d=4"))
		f.start(c)
		f.expect(c, pairs("a=1 b=5 d=4"), 3)
	})
}

func TestAStuckRouteHoldsBackNoValueSaysSoAndCatchesUpWithTheLatest(t *testing.T) {
	eachEngine(t, func(f *fleet) {
		var up atomic.Bool
		c := newConsumer("r", ">")
		c.backlog, c.answer = 2, func(inbox.Message) error {
			if up.Load() {
				return nil
			}
			return inbox.Unavailable(errors.New("down"))
		}
		f.start(c)
		f.desire(pairs("a=1 b=1 c=1"))
		wait.Until(f, "the node warns", func() bool {
			return strings.Contains(fmt.Sprint(f.feeds.Warnings(f.Context())), "route r is full: its backlog is at the limit of 2")
		})
		f.desire(pairs("a=1 b=1 c=2 brief=1"))
		f.desire(pairs("a=1 b=1 c=3"))
		up.Store(true)
		f.expect(c, pairs("a=1 b=1 c=3"), 3)
		wait.Until(f, "the warning has gone", func() bool { return len(f.feeds.Warnings(f.Context())) == 0 })
		if n := f.log.Count("desired values wait"); n != 1 {
			f.Errorf("the log has %d warnings", n)
		}
	})
}

func TestANewValueTakesThePlaceOfItsKeysDeadLetter(t *testing.T) {
	eachEngine(t, func(f *fleet) {
		c := newConsumer("r", ">")
		c.answer = func(m inbox.Message) error {
			if string(m.Data) == "-1" {
				return inbox.Permanent(errors.New("negative"))
			}
			return nil
		}
		dead := func() uint64 { return must(f.node.node.Status(f.Context())).Inbox["r"].Dead }
		f.start(c)
		f.desire(pairs("a=-1"))
		wait.Until(f, "it is a dead letter", func() bool { return dead() == 1 })
		f.desire(pairs("a=1"))
		f.expect(c, pairs("a=1"), 1)
		if dead() != 0 {
			f.Error("the old value can still be retried")
		}
	})
}

func TestAChangeTooLargeToListIsFoundByASweep(t *testing.T) {
	eachEngine(t, func(f *fleet) {
		c, values := newConsumer("r", ">"), map[string]string{}
		f.start(c)
		f.desire(pairs("first=1"))
		f.expect(c, pairs("first=1"), 1)
		f.feeds.feeds[0].hints.limitTo(10)

		for i := range 2*batchKeys + 50 {
			values[fmt.Sprintf("k%04d", i)] = "1"
		}
		f.desire(values)
		f.expect(c, values, len(values)+1)

		// Now the copy has more than a page of keys between two of the values.
		few := pairs("k0000=1 k1049=2 z=3")
		f.desire(few)
		f.expect(c, few, len(values))
	})
}

func (h *hints) limitTo(keys int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.limit = keys
}

func TestAFeedThatFindsNothingNewWritesNothing(t *testing.T) {
	eachEngine(t, func(f *fleet) {
		c := newConsumer("r", ">")
		f.start(c)
		f.desire(pairs("a=1"))
		f.expect(c, pairs("a=1"), 1)

		p := f.reopen()
		f.ok(p.node.Inbox().Register(inbox.Route{Name: "r", Subject: ">", Direct: true}))
		feed, before := New(p.node, p.values, []Route{c.route}).feeds[0], p.db.Commits()
		feed.hints.add([]shadow.Change{{Key: "a"}, {Key: "never"}})
		f.ok(errors.Join(retireOthers[store.Data](f.Context(), p.db, []string{"r"}), feed.step(f.Context())))
		if !feed.caughtUp() || p.db.Commits() != before {
			f.Errorf("it made %d commits, and has the keys %q left", p.db.Commits()-before, feed.queue)
		}
	})
}

func FuzzEachKeyHasASubjectOfItsOwn(f *testing.F) {
	for _, key := range []string{"price.tea", "a b.*.>", "$SYS", "_edgepost", "..", "%", "%2E", strings.Repeat(" ", 256)} {
		f.Add(key)
	}
	f.Fuzz(func(t *testing.T, key string) {
		s := subjectOf(key)
		parts := strings.Split(s, ".")
		if err := subject.Check(s); len(key) <= 256 && (err != nil || subject.Reserved(parts[0])) {
			t.Errorf("%q has the subject %q: %v", key, s, err)
		}
		for i, part := range parts {
			parts[i], _ = url.PathUnescape(part) // A lone % is an empty part.
		}
		if back := strings.Join(parts, "."); back != key {
			t.Errorf("%q comes back as %q", key, back)
		}
	})
}
