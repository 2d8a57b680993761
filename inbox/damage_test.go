package inbox_test

import (
	"bytes"
	"context"
	"database/sql"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

// damage flips a bit, behind the store's back, in each value that pick picks.
// A record of a log has no key.
func (n *node) damage(pick func(key, value []byte) bool) {
	n.t.Helper()
	n.damageAt(func(key, value []byte) int { return map[bool]int{true: len(value)}[pick(key, value)] - 1 })
}

// damageAt flips it in the byte that place returns, unless that is negative.
func (n *node) damageAt(place func(key, value []byte) int) {
	n.t.Helper()
	var hits int
	flip := func(value []byte, at int) []byte {
		hits++
		value = bytes.Clone(value)
		value[at] ^= 1
		return value
	}
	n.ok(n.db.Update(context.Background(), func(t tx) error {
		if t, ok := t.(*bbolt.Tx); ok {
			for name, keyed := range map[string]bool{"edgepost_keys": true, "edgepost_log_256": false} {
				bucket, changed := t.Bucket([]byte(name)), map[string][]byte{}
				n.ok(bucket.ForEach(func(k, v []byte) error {
					if at := place(map[bool][]byte{true: k}[keyed], v); at >= 0 {
						changed[string(k)] = flip(v, at)
					}
					return nil
				}))
				for k, v := range changed {
					n.ok(bucket.Put([]byte(k), v))
				}
			}
			return nil
		}
		rows, err := t.(*sql.Tx).Query(`SELECT key, 0, value FROM edgepost_keys UNION ALL SELECT NULL, id, record FROM edgepost_log WHERE id >> 48 = -256`)
		n.ok(err)
		defer rows.Close()
		var changes [][]any
		for rows.Next() {
			var key, value []byte
			var id int64
			n.ok(rows.Scan(&key, &id, &value))
			if at := place(key, value); at >= 0 {
				changes = append(changes, []any{flip(value, at), key, id})
			}
		}
		for _, c := range changes {
			_, err := t.(*sql.Tx).Exec(`UPDATE edgepost_keys SET value = ?1 WHERE key = ?2; UPDATE edgepost_log SET record = ?1 WHERE id = ?3`, c...)
			n.ok(err)
		}
		return rows.Err()
	}))
	if hits == 0 {
		n.t.Fatalf("there was nothing to damage")
	}
}

// lose deletes the keys that pick picks.
func (n *node) lose(pick func(key, value []byte) bool) {
	n.t.Helper()
	n.ok(n.db.Update(context.Background(), func(t tx) error {
		data, err := n.db.Data(t)
		n.ok(err)
		var keys [][]byte
		for e, err := range data.Keys().Scan([]byte{0}, []byte{0xff}) {
			n.ok(err)
			if pick(e.Key, e.Value) {
				keys = append(keys, bytes.Clone(e.Key))
			}
		}
		if len(keys) == 0 {
			n.t.Fatalf("there was nothing to lose")
		}
		for _, key := range keys {
			n.ok(data.Keys().Delete(key))
		}
		return nil
	}))
}

func TestNewRouteInheritsNothingFromOneWhoseNameWasLost(t *testing.T) {
	onEngines(t, func(_ *testing.T, n *node) {
		n.script().publish(numbered(1))
		n.ok(n.open().Handle(route(func(r *inbox.Route) { r.Name = "old" }), n.record))
		n.run()
		n.until("old", func(s inbox.RouteStatus) bool { return s.Done == 1 })
		n.stop()
		n.lose(func(key, _ []byte) bool { return bytes.HasSuffix(key, []byte("old")) })
		n.ok(n.open().Handle(route(), n.record))
		n.run()
		n.reach(counts{done: 1})
	})
}

func TestDamagedMessagesAreSetAsideAndTheRestFlow(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		n.ok(n.open().Register(route(local)))
		n.deliver(keyed("rotten head", "a"), keyed("a2", "a"), keyed("rotten waiter", "a"), keyed("a4", "a"))
		n.claim(0, "rotten head")
		n.deliver(msg("rotten fresh"), msg("b"))
		n.damage(func(key, value []byte) bool { return key == nil && bytes.Contains(value, []byte("rotten")) })
		if all, err := n.List(t.Context(), "r", inbox.ListOptions{}); err != nil || len(all) != 6 {
			t.Fatalf("the listing is %+v, %v", all, err)
		}

		n.ok(n.open().Handle(route(local), n.record))
		n.run()
		if s := n.reach(counts{done: 3, dead: 3}); s.Damaged != 3 {
			t.Errorf("%d are damaged, want 3", s.Damaged)
		}
		n.wrote("a2", "a4", "b")
		for _, e := range n.deadLetters() {
			if shown, err := n.Lookup(t.Context(), "r", e.Seq); err != nil || !bytes.Contains(shown.Data, []byte("rotten")) || !strings.Contains(shown.Errors[0], "damaged") {
				t.Errorf("the dead letter is %+v, %v", shown, err)
			}
			n.is(n.RetryDead(t.Context(), "r", e.Seq), store.ErrCorrupt)
			n.ok(n.DropDead(t.Context(), "r", e.Seq))
		}
		n.reach(counts{done: 3})
	})
}

func TestDamagedBookkeepingLosesNoMessage(t *testing.T) {
	// Records with these tags are damaged, or lost as in a salvage.
	for _, name := range []string{"damaged r", "damaged p", "damaged ms", "damaged hqla", "lost r", "lost q", "lost l", "lost h", "lost rpqlh"} {
		how, tags, _ := strings.Cut(name, " ")
		t.Run(name, func(t *testing.T) {
			onEngines(t, func(_ *testing.T, n *node) {
				stream, r := n.script(), route(strict)
				step := func(i int) transport.Message { return numbered(i, wire.Key, "a", wire.Version, numbers(i)[i-1]) }
				n.ok(n.open().Register(r))
				n.run()
				stream.publish(step(1), step(2), step(3))
				n.reach(counts{pending: 3})
				n.ok(n.done(n.claim(0, "1")[0].Lease))
				n.claim(0, "2")
				stream.publish(step(4))
				n.reach(counts{done: 1, processing: 1, pending: 2, waiting: 2})
				n.stop()
				map[string]func(func(_, _ []byte) bool){"damaged": n.damage, "lost": n.lose}[how](func(key, _ []byte) bool {
					return key != nil && key[0] == layout.Inbox && strings.IndexByte(tags, key[1]) >= 0
				})

				n.ok(n.open().Handle(r, n.record))
				n.run()
				stream.publish(step(5))
				n.eventually(func() string { return map[bool]string{true: "messages are left"}[len(n.journal()) < 4] })
				n.until("r", func(s inbox.RouteStatus) bool { return s.Pending+s.Processing+s.Dead == 0 && s.Bytes == s.MemoryBytes })
				n.wrote("2", "3", "4", "5")
			})
		})
	}
}

// This test is not parallel, since it measures the heap.
func TestMessagesBehindOneKeyTakeNoMemoryAndDoNotStopFetching(t *testing.T) {
	const total = 10_000
	heap := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	n := newNode(t, "bolt")
	stream := n.script()
	for i := range total {
		stream.publish(versioned("a", i+2))
	}
	var last uint64
	n.ok(n.open().Handle(route(strict, func(r *inbox.Route) { r.MaxBacklog = 1000 }), func(_ context.Context, _ tx, m inbox.Message) error {
		last++
		if m.Version != last {
			t.Errorf("version %d came as number %d", m.Version, last)
		}
		return nil
	}))
	before := heap()
	n.run()
	n.reach(counts{pending: total, waiting: total})
	n.eventually(func() string {
		// The engine holds on to its last transaction, so give it an empty one.
		n.is(n.db.Update(t.Context(), func(tx) error { return errBoom }), errBoom)
		if grown := heap() - before; grown > 200_000 {
			return fmt.Sprintf("%d waiting messages take %d bytes of heap", total, grown)
		}
		return ""
	})
	var listed int
	for opts := (inbox.ListOptions{Limit: 5000}); ; {
		page, err := n.List(t.Context(), "r", opts)
		n.ok(err)
		if len(page) == 0 {
			break
		}
		listed, opts.After = listed+len(page), page[len(page)-1].Seq
	}
	if listed != total {
		t.Errorf("the pages list %d messages, want %d", listed, total)
	}
	stream.publish(versioned("a", 1))
	n.reach(counts{done: total + 1})
}
