package cli

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/app/internal/api"
)

// payloads returns those of the node's outbound messages.
func (n *node) payloads() (all []string) {
	for _, m := range decoded[[]api.Record](n, "outbox", "ls") {
		all = append(all, string(decoded[api.Standing](n, "outbox", "show", m.ID).Bytes()))
	}
	return all
}

func TestAFileThatWouldBeMisreadCommitsNothingUntilItsFlagIsGiven(t *testing.T) {
	onBothEngines(t, func(t *testing.T, n *node) {
		n.start("--hub", "none", "--max-message-size", "10kB")
		// More lines than one request takes stand before each fault.
		good := strings.Repeat("{\"a\":1}\n", 2*batchLines)
		at := fmt.Sprintf("line %d: ", 2*batchLines+1)
		array, table, latin := "[\n  {\n    \"a\": 1\n  },\n  {\n    \"a\": 2\n  }\n]\n", "a;b\n1;\"x\ny\"\n", "caf\xe9\n"
		for text, want := range map[string]string{
			array: "--format json", table: "--format csv",
			"\xff\xd8\xff\xe0\x00\x10JFIF\n":                 "JPEG",
			good + `{"a":`:                                   at + "its JSON is cut off",
			good + "\x00\x00\x00\x00" + good:                 at + "the text has NUL bytes",
			good + strings.Repeat("x", 10_000) + "\n" + good: at + "message too large",
		} {
			if said := n.fails(want, "publish", "a", "--file", n.file("f", text)); !strings.Contains(said, "Nothing was committed.") {
				t.Errorf("it said %s", said)
			}
		}
		n.fails("--encoding", "publish", "a", "--file", n.file("f", "a,b\n1,"+latin), "--format", "csv")
		n.fails("folder", "publish", "a", "--file", n.dir)

		long := strings.Repeat("x", 9000)
		n.says("2 messages", "publish", "a", "--file", n.file("f", array), "--format", "json")
		n.says("1 message", "publish", "a", "--file", n.file("f", table), "--format", "csv")
		n.says("1 message", "publish", "a", "--file", n.file("f", latin), "--encoding", "latin1")
		n.says("1 message", "publish", "a", "--file", n.file("f", latin), "--encoding", "raw")
		n.says("1 message", "publish", "a", "--file", n.file("f", long+"\n"))
		if got, want := n.payloads(), []string{`{"a":1}`, `{"a":2}`, `{"a":"1","b":"x\ny"}`, "café", "caf\xe9", long}; !slices.Equal(got, want) {
			t.Errorf("the payloads are %.40q, want %.40q", got, want)
		}
	})
}

func TestAPipeStopsAtARowThatIsNotWholeAndSaysHowFarItGot(t *testing.T) {
	t.Parallel()
	n := newNode(t, "bolt")
	n.start("--hub", "none")
	status, _, said := command(strings.NewReader("{\"a\":1}\n{\"a\":2}\n{\"a\""), "publish", "a", "--file", "-", "--data", n.data)
	if status != exitFailed || !strings.Contains(said, "line 3: its JSON is cut off") || !strings.Contains(said, "Committed 2 messages before it") || len(n.payloads()) != 2 {
		t.Errorf("with status %d, it said %s", status, said)
	}
}

func TestStrayBytesInUTF8AreKeptAndToldOfOnce(t *testing.T) {
	t.Parallel()
	n := newNode(t, "bolt")
	n.start("--hub", "none")
	status, _, said := command(strings.NewReader("°C\n\xff\n\xfe\n"), "publish", "a", "--file", "-", "--data", n.data)
	if got := n.payloads(); status != exitDone || strings.Count(said, "warning") != 1 || !strings.Contains(said, "line 2") || !slices.Equal(got, []string{"°C", "\xff", "\xfe"}) {
		t.Errorf("with status %d, it published %q and said %s", status, got, said)
	}
}

func TestFlagsAboutAFileNeedOne(t *testing.T) {
	t.Parallel()
	data := t.TempDir()
	expect(t, exitUsage, "--file is empty", "publish", "a", "--file", "", "--data", data)
	expect(t, exitUsage, "--file, which is not given", "publish", "a", "x", "--format", "json", "--data", data)
}

func TestAHubWarnsOnceOfANameThatIsNotEnrolled(t *testing.T) {
	t.Parallel()
	hub := newNode(t, "bolt")
	hub.startAs("hub", "--nats-listen", "127.0.0.1:0")
	for _, c := range []struct {
		args     []string
		warnings int
	}{
		{[]string{"all.valve", "open"}, 0},
		{[]string{"n9.valve", "open"}, 1},
		{[]string{"n9.valve", "--file", hub.file("f", strings.Repeat("open\n", 2*batchLines))}, 1},
	} {
		status, stdout, stderr := command(nil, append([]string{"publish", "--data", hub.data}, c.args...)...)
		if status != exitDone || strings.Contains(stdout, "warning") || strings.Count(stderr, `warning: node "n9" is not enrolled`) != c.warnings || c.warnings == 0 && stderr != "" {
			t.Errorf("%q gave status %d, %q and %q", c.args, status, stdout, stderr)
		}
	}
}
