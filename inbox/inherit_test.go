package inbox_test

import (
	"compress/gzip"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/wire"
)

// inherit opens a copy of the archived store, beside the stream that it has read.
// It returns what the journal has gained since.
func (n *node) inherit() (stream *scripted, gained func(want ...string)) {
	n.t.Helper()
	archive, err := os.Open("../testdata/inbox-1." + n.engine + ".gz")
	n.ok(err)
	defer archive.Close()
	unpacked, err := gzip.NewReader(archive)
	n.ok(err)
	data, err := io.ReadAll(unpacked)
	n.ok(err)
	n.ok(os.WriteFile(filepath.Join(n.dir, "inbox.db"), data, 0o600))
	stream = n.script()
	publishInherited(stream)
	n.open().noteReceipts().addInheritedRoutes()
	before := n.journal()
	n.run()
	return stream, func(want ...string) {
		n.t.Helper()
		n.wroteInAnyOrder(slices.Concat(before, want))
	}
}

func (n *node) finished(route string, total uint64) {
	n.t.Helper()
	n.until(route, func(s inbox.RouteStatus) bool { return s.Done+s.Duplicates == total })
}

func TestInheritedIDsStaySeen(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		_, gained := n.inherit()
		n.ok(n.Rewind(t.Context(), "fields", inbox.RewindOptions{}))
		n.finished("fields", 14)
		gained()
	})
}

func TestInheritedIDsAreFoundUnderOtherSpellings(t *testing.T) {
	onEngines(t, func(_ *testing.T, n *node) {
		stream, gained := n.inherit()
		stream.publish(payloads("fields", `{"id":44}`, `{"id":4.3e1}`, `{"id":"43"}`, `{"id":"`+strings.ToLower(uuidA)+`"}`, `{"id":"`+uuidB+`"}`,
			`{"id":45}`, `{"id":"`+uuidC+`"}`)...)
		stream.publish(cloudEvent("again", "1", "/a"), cloudEvent("a2", "2", "/a"), cloudEvent("b2", "2", "/b"),
			on("cloud", msg("3", "ce-id", "3")), cloudEvent("a3", "3", "/a"))
		n.finished("fields", 14)
		n.finished("cloud", 6)
		gained(`fields {"id":45}`, `fields {"id":"`+uuidC+`"}`, "cloud a2", "cloud b2", "cloud 3", "cloud a3")
	})
}

func TestInheritedVersionsAndKeysKeepTheirEffect(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		stream, gained := n.inherit()
		lower := strings.ToLower(uuidA)
		stream.publish(payloads("newest", `{"k":"`+lower+`","v":4}`, `{"k":"`+uuidA+`","v":5}`, `{"k":7,"v":5}`, `{"k":7.0,"v":0}`,
			`{"k":7,"v":6}`, `{"k":7.0,"v":6}`)...)
		stream.publish(payloads("strict", `{"k":"`+lower+`","v":2}`, `{"k":8,"v":4}`)...)
		stream.publish(on("r", keyed("behind", strings.ToLower(uuidC))))
		n.finished("newest", 8)
		n.until("strict", func(s inbox.RouteStatus) bool { return s.Done == 3 && s.Waiting == 2 })
		n.reach(counts{done: 1, dead: 2, pending: 1, waiting: 1})

		for range 2 {
			n.ok(n.StepOver(t.Context(), "strict", "", n.until("strict", func(s inbox.RouteStatus) bool { return len(s.MissingVersions) == 1 }).MissingVersions[0].Key))
		}
		n.finished("strict", 5)
		n.ok(n.RetryDead(t.Context(), "strict", 4))
		n.finished("strict", 6)
		again := on("strict", asking(1))
		again.Data = []byte(`{"id":9}`)
		stream.publish(again)
		n.finished("strict", 7)
		gained(`newest {"k":7,"v":6}`, `strict {"k":"`+lower+`","v":2}`, `strict {"k":"`+uuidA+`","v":3}`,
			`strict {"k":8.0,"v":2}`, `strict {"k":8,"v":4}`, `strict {"id":9.0,"k":"b","v":1.0}`, "1 done")
	})
}

func TestInheritedDeadLettersAnswerRepeatsAndGiveWay(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		n.cfg.Quota = 80_000
		stream, gained := n.inherit()
		large := strings.Repeat("y", 20_000)
		stream.publish(on("r", asking(1, wire.Event, uuidC)), on("r", asking(2, wire.Event, "applied")), on("r", msg(large)))
		if s := n.reach(counts{done: 2, duplicates: 2, dead: 1}); s.Evicted != 1 {
			t.Errorf("%d were evicted, want 1", s.Evicted)
		}
		n.ok(n.RetryDead(t.Context(), "r", 1))
		n.reach(counts{done: 3, duplicates: 2})
		stream.publish(on("r", asking(3, wire.Event, uuidC)))
		n.reach(counts{done: 3, duplicates: 3})
		gained("1 dead", "2 done", "r "+large, "r dead", "1 done", "3 done")
	})
}
