package examples_test

import (
	"cmp"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/internal/testkit/testprog"
)

var readingsFile = flag.String("readings", "", "a file of distinct lines to publish over MQTT, in place of made-up ones")

func TestMQTTReadingsAllReachTheStreamThoughTheNodeIsKilled(t *testing.T) {
	t.Parallel()
	var readings []string
	for i := range 2000 {
		readings = append(readings, fmt.Sprintf(`{"n":%d}`, i))
	}
	if *readingsFile != "" {
		readings = strings.Split(strings.TrimSpace(string(must(os.ReadFile(*readingsFile)))), "\n")
	}
	for _, engine := range []string{"sqlite", "bolt"} {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			pub, port := testprog.Path(t, "mosquitto_pub"), startMosquitto(t)
			publish := []string{"-h", "127.0.0.1", "-p", port, "-t", "office/room 1", "-q", "1"}
			// A retained message shows when the subscription stands.
			run(t, "", pub, append(publish, "-r", "-m", "hello")...)
			n := startNode(t, "--engine", engine, "--mqtt-broker", "mqtt://127.0.0.1:"+port, "--mqtt-topics", "office/#")
			n.expect("office.room%201 hello")

			publisher := exec.CommandContext(t.Context(), pub, append(publish, "-l")...)
			input := must(publisher.StdinPipe())
			if err := publisher.Start(); err != nil {
				t.Fatal(err)
			}
			for part := range slices.Chunk(readings, len(readings)/5+1) {
				before := n.hub.Count("UP")
				must(io.WriteString(input, strings.Join(part, "\n")+"\n"))
				until(t, "readings flow", func() bool { return n.hub.Count("UP") > before })
				n.kill()
				n.start()
			}
			if err := cmp.Or(input.Close(), publisher.Wait()); err != nil {
				t.Fatal(err)
			}

			var firsts []string
			until(t, "the last reading has come", func() bool {
				firsts = nil
				if n.hub.Count("UP") <= len(readings) {
					return false
				}
				seen := map[string]bool{}
				for _, m := range n.hub.Messages("UP") {
					if data := string(m.Data); !seen[data] {
						seen[data], firsts = true, append(firsts, data)
					}
				}
				return seen[readings[len(readings)-1]]
			})
			same(t, strings.Join(firsts[1:], "\n"), strings.Join(readings, "\n"))
			t.Logf("%d readings, %d repeats", len(readings), n.hub.Count("UP")-len(firsts))
		})
	}
}

func startMosquitto(t *testing.T) (port string) {
	address, config := testprog.Address(t), filepath.Join(t.TempDir(), "mosquitto.conf")
	_, port, _ = net.SplitHostPort(address)
	text := "listener " + port + " 127.0.0.1\nallow_anonymous true\nmax_queued_messages 0\nlog_type error\n"
	if err := os.WriteFile(config, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	start(t, testprog.Path(t, "mosquitto"), "-c", config)
	until(t, "mosquitto listens", func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	return port
}

// relay moves each received row to edgepost_send, until it has moved argv[2].
const relay = `
import sqlite3, sys, time
db = sqlite3.connect(sys.argv[1], timeout=50, isolation_level=None)
db.execute("PRAGMA synchronous = NORMAL")
left = int(sys.argv[2])
while left > 0:
    db.execute("BEGIN IMMEDIATE")
    for seq, data in db.execute("SELECT seq, data FROM edgepost_receive ORDER BY seq LIMIT 5").fetchall():
        db.execute("INSERT INTO edgepost_send (subject, data) VALUES ('echo', ?)", (data,))
        db.execute("DELETE FROM edgepost_receive WHERE seq = ?", (seq,))
        left -= 1
    db.execute("COMMIT")
    time.sleep(0.005)
`

func TestSQLRowsPassOnceAndInOrderThoughTheNodeIsKilled(t *testing.T) {
	t.Parallel()
	const rounds, each = 6, 300
	python, db := testprog.Path(t, "python3"), filepath.Join(t.TempDir(), "app.db")
	n := startNode(t, "--db", db, "--receive", "sql")
	start(t, python, "-c", relay, db, fmt.Sprint(rounds*each))
	var want []string
	for range rounds {
		before := len(want)
		for range each {
			n.deliver("n", fmt.Sprint(len(want)))
			want = append(want, fmt.Sprint("echo ", len(want)))
		}
		until(t, "rows flow", func() bool { return n.hub.Count("UP") > before })
		n.kill()
		n.start()
	}
	n.expect(want...)
	until(t, "all are done", func() bool { return n.status().Inbox["default"].Done == rounds*each })
}
