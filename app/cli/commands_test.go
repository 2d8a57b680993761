package cli

import (
	"bytes"
	"context"
	"database/sql"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/testkit/proxy"
	"github.com/edgepost/edgepost/internal/testkit/testlog"
	"github.com/edgepost/edgepost/transport"
)

func TestPublishNamesTheLineItCannotTakeAndCommitsThoseBefore(t *testing.T) {
	onBothEngines(t, func(t *testing.T, n *node) {
		n.start("--hub", "none", "--max-message-size", "1kB", "--quota", "200kB")
		said := n.fails("line 4: message too large", "publish", "a", "--file", n.file("f", "\ufeffone\r\n\r\ntwo\r\n"+strings.Repeat("x", 1000)+"\r\nlater"))
		if !strings.Contains(said, "Committed 2 messages before it") || n.status().Outbox.Pending != 2 {
			t.Errorf("with %d pending, it said %s", n.status().Outbox.Pending, said)
		}
		said = n.fails("full", "publish", "a", "--file", n.file("f", strings.Repeat(strings.Repeat("x", 500)+"\n", 600)))
		fitted := n.status().Outbox.Pending - 2
		if !strings.Contains(said, fmt.Sprintf("line %d:", fitted+1)) || !strings.Contains(said, fmt.Sprintf("Committed %d messages", fitted)) {
			t.Errorf("%d fitted, and it said %s", fitted, said)
		}
		n.fails("wildcard", "publish", "a.*", "x")
	})
}

func TestALineFromASlowPipeIsCommittedAtOnce(t *testing.T) {
	t.Parallel()
	n := newNode(t, "bolt")
	n.start("--hub", "none")
	r, w := io.Pipe()
	said := make(chan string, 1)
	go func() {
		_, stdout, stderr := command(r, "publish", "a", "--file", "-", "--data", n.data)
		said <- stdout + stderr
	}()
	for want := uint64(1); want <= 2; want++ {
		fmt.Fprintln(w, want)
		n.await("the line", func(s api.Status) bool { return s.Outbox.Pending == want })
	}
	w.Close()
	if got := <-said; got != "Committed 2 messages.\n" {
		t.Errorf("it said %q", got)
	}
}

func TestAnInterruptEndsAPublishThatWaitsOnAPipe(t *testing.T) {
	t.Parallel()
	n := newNode(t, "bolt")
	n.start("--hub", "none")
	r, w := io.Pipe()
	defer w.Close()
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	var said testlog.Buffer
	status := make(chan int, 1)
	go func() { status <- Run(ctx, []string{"publish", "a", "--file", "-", "--data", n.data}, r, &said, &said) }()
	fmt.Fprintln(w, "first")
	n.await("the line", func(s api.Status) bool { return s.Outbox.Pending == 1 })
	interrupt()
	eventually(t, "the command to end", func() bool { return len(status) > 0 })
	if got := <-status; got != exitFailed || said.Count("interrupted, with 1 message committed") != 1 {
		t.Errorf("with status %d, it said %s", got, &said)
	}
}

func TestTailShowsTheLastTenAsTextAndFollowsThroughAnOutage(t *testing.T) {
	t.Parallel()
	n := newNode(t, "sqlite")
	link := proxy.Start(t, natstest.Start(t, natstest.Options{}).URL())
	n.start("--node", "n1", "--hub", link.URL())
	n.says("12", "publish", "a", "--file", n.file("f", strings.ReplaceAll("1 2 3 4 5 6 7 8 9 10 11 12", " ", "\n")))
	n.says("", "flush")
	tail := spawn(t, "tail", "--data", n.data)
	eventually(t, "the last message", func() bool { return strings.Contains(tail.stdout.String(), "a  12\n") })
	link.Cut()
	n.says("ep.", "publish", "b", "\x1b[2J\n\u202e\xff", "--header", "Trace: t-1")
	eventually(t, "the new message", func() bool { return strings.Contains(tail.stdout.String(), "up.n1.b") })
	tail.stop()

	var got []string
	for line := range strings.Lines(tail.stdout.String()) {
		got = append(got, strings.Fields(line)[2])
	}
	if want := `[3 4 5 6 7 8 9 10 11 12 \x1b[2J\n\u202e\xff]`; fmt.Sprint(got) != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if m := decoded[api.Tailed](n, "tail", "b", "--count", "1"); string(m.Bytes()) != "\x1b[2J\n\u202e\xff" || m.Headers["Trace"] != "t-1" {
		t.Errorf("got %+v", m)
	}
	n.fails("empty part", "tail", "a..b")
}

func TestAnOperatorPausesParksRetriesAndReplays(t *testing.T) {
	onBothEngines(t, func(t *testing.T, n *node) {
		hub := natstest.Start(t, natstest.Options{})
		n.start("--hub", hub.URL())
		n.says("paused", "outbox", "pause")
		late, never := n.says("ep.", "publish", "a", "late", "--key", "k"), n.says("ep.", "publish", "a", "never")
		first := n.says("ep.", "publish", "a", "first", "--idempotency-key", "once")
		n.says(first, "publish", "a", "first", "--idempotency-key", "once")
		n.says("sending is paused", "status")
		n.says(never, "outbox", "ls", "--state", "pending", "--since", "1h")
		n.says("Parked", "outbox", "park", late)
		n.says("Parked", "outbox", "park", never)
		n.says("", "outbox", "resume")
		n.says("2 dead letters", "flush")
		n.says(never, "dead", "ls", "--direction", "out")
		n.says("late", "dead", "show", late)
		n.says("Dropped", "dead", "drop", never)
		n.says("pending again", "dead", "retry", late)
		n.fails("is dropped", "dead", "show", never)
		n.says("", "flush")
		n.says("Queued 1 message ", "outbox", "replay", "--first", first, "--last", first)
		n.says("", "flush")

		var got []string
		for _, m := range hub.Messages("UP") {
			got = append(got, string(m.Data))
		}
		if fmt.Sprint(got) != "[first late first]" {
			t.Errorf("the stream holds %v", got)
		}
	})
}

func TestRoutesFromTheFileGuardAndCanBeOperated(t *testing.T) {
	onBothEngines(t, func(t *testing.T, n *node) {
		hub := natstest.Start(t, natstest.Options{})
		n.start("--node", "n1", "--hub", hub.URL(), "--config", n.file("edgepost.toml", `
			[[route]]
			name = "prices"
			subject = "prices"
			event-field = "id"
			key-field = "sku"
			version-field = "rev"
			versions = "strict"`))
		eventually(t, "the stream", func() bool { _, err := hub.JetStream().Stream(t.Context(), "DOWN"); return err == nil })
		for _, data := range []string{`{"id":"e1","sku":"x","rev":2}`, `{"id":"e1","sku":"x","rev":2}`, "not JSON\x1b"} {
			hub.Publish(transport.Message{Subject: "down.all.prices", Data: []byte(data)})
		}
		n.await("all three", func(s api.Status) bool { r := s.Inbox["prices"]; return r.Pending+r.Dead+r.Duplicates == 3 })
		for _, m := range n.claim("prices") {
			if m.ID == "e1" {
				t.Fatalf("version 2 came before version 1: %+v", m)
			}
		}
		n.says("waits for version 1 of key x", "status")
		n.says("e1", "inbox", "ls")
		n.says("goes on", "inbox", "step-over", "prices", "x")
		if got := n.claim("prices"); len(got) != 1 || got[0].ID != "e1" || got[0].Version != 2 {
			t.Fatalf("claimed %+v", got)
		}
		n.says(`not JSON\x1b`, "dead", "show", decoded[[]api.DeadLetter](n, "dead", "ls")[0].Ref)
		n.says("reads its stream again", "inbox", "rewind")
		n.await("the repeats", func(s api.Status) bool { return s.Inbox["prices"].Duplicates >= 3 })
		n.fails("typo", "inbox", "ls", "typo")
	})
}

func TestAProgramSendsAndReceivesThroughItsOwnSQLiteFile(t *testing.T) {
	t.Parallel()
	n, hub := newNode(t, "sqlite"), natstest.Start(t, natstest.Options{})
	path := filepath.Join(n.dir, "shop.db")
	db, err := sql.Open("sqlite", path+"?_pragma=busy_timeout(30000)")
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	if _, err := db.Exec(expect(t, 0, "", "schema") + `INSERT INTO edgepost_send(subject, data) VALUES ('orders', 'up')`); err != nil {
		t.Fatal(err)
	}
	n.start("--node", "n1", "--hub", hub.URL(), "--db", path, "--receive", "sql")
	eventually(t, "the row to be sent", func() bool { return hub.Count("UP") == 1 })
	eventually(t, "the stream", func() bool { _, err := hub.JetStream().Stream(t.Context(), "DOWN"); return err == nil })
	hub.Publish(transport.Message{Subject: "down.n1.prices", Data: []byte("down")})
	eventually(t, "a row to be received", func() bool {
		var row string
		return db.QueryRow(`SELECT route || subject || data FROM edgepost_receive`).Scan(&row) == nil && row == "defaultpricesdown"
	})
	n.stop()
}

func TestStateIsSetReadListedAndRemoved(t *testing.T) {
	onBothEngines(t, func(t *testing.T, n *node) {
		n.start("--hub", "none")
		n.says("Set stock/1", "state", "set", "stock/1", `{"left": 12345678901234567890}`, "--if-version", "0")
		n.fails("version", "state", "set", "stock/1", "1", "--if-version", "0")
		n.says("", "state", "set", "stock/2", "a \u009b b", "--string")
		n.says("", "state", "set", "other", "1")
		n.says(`{"left":12345678901234567890}`, "state", "get", "stock/1")
		n.says(`"a \u009b b"`, "state", "get", "stock/2")
		if all, some := decoded[[]api.Entry](n, "state", "ls", "stock/"), decoded[[]api.Entry](n, "state", "ls", "--limit", "1"); len(all) != 2 || len(some) != 1 {
			t.Errorf("listed %v and %v", all, some)
		}
		n.says("", "state", "rm", "stock/1")
		n.fails("not found", "state", "get", "stock/1")
	})
}

func TestAListRunsOverSeveralPages(t *testing.T) {
	t.Parallel()
	n := newNode(t, "bolt")
	n.start("--hub", "none")
	n.says("", "publish", "a", "--file", n.file("f", strings.Repeat("x\n", api.MaxPage+5)))
	if got := decoded[[]api.Record](n, "outbox", "ls", "--limit", "0"); len(got) != api.MaxPage+5 || !strings.HasSuffix(got[len(got)-1].ID, ".1005") {
		t.Errorf("listed %d", len(got))
	}
}

func TestAStoreIsCaredForWithAndWithoutItsNode(t *testing.T) {
	onBothEngines(t, func(t *testing.T, n *node) {
		at := func(name string) string { return filepath.Join(n.dir, name) }
		n.start("--hub", "none")
		n.says("", "publish", "a", "--file", n.file("f", "one\nthe-victim\nthree"))
		n.says("intact: 3 records", "check")
		n.says("Saved", "backup", at("live.db"))
		n.fails("exists", "backup", at("live.db"))
		n.fails("locked", "compact")
		n.fails("locked", "salvage")
		n.stop()

		n.says("Saved", "backup", at("stopped.db"))
		n.says("Compacted", "compact")
		for _, name := range []string{"live.db", "stopped.db", "data/edgepost.db"} {
			expect(t, 0, "intact: 3 records", "check", "--db", at(name))
		}

		file, err := os.ReadFile(at("live.db"))
		if err != nil {
			t.Fatal(err)
		}
		damaged := n.file("damaged.db", string(bytes.ReplaceAll(file, []byte("the-victim"), []byte("the-damage"))))
		expect(t, 1, "corrupt", "check", "--db", damaged)
		expect(t, 0, "Copied 2 records", "salvage", "--db", damaged)
		expect(t, 0, "intact: 2 records", "check", "--db", damaged+".salvaged")

		const page = 4096
		for i := bytes.Index(file, []byte("the-victim")); i >= 0; i = bytes.Index(file, []byte("the-victim")) {
			copy(file[i/page*page:], bytes.Repeat([]byte{0xff}, page))
		}
		ruined := n.file("ruined.db", string(file))
		expect(t, 1, "corrupt", "check", "--db", ruined)
		n.start("--hub", "none", "--db", ruined, "--auto-salvage")
		expect(t, 0, "intact", "check", "--db", ruined)
	})
}
