package examples_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/edgepost/edgepost/internal/testkit/kafkatest"
)

var buildKafka = builder("./kafka/warehouse", "./kafka/produce")

func TestOrderEventsFromKafkaApplyOnceThroughDuplicatesRetriesADeadLetterAndAReplay(t *testing.T) {
	t.Parallel()
	buildKafka(t)
	cluster := kafkatest.Fake(t, kfake.SeedTopics(3, "orders"))
	produce := func(events string) { run(t, events, filepath.Join(bin, "produce"), "-broker", cluster.Brokers[0]) }
	n := startLocal(t, t.TempDir(), "kafka/edgepost.toml", "kafka://127.0.0.1:9092", cluster.URL())
	n.command("state", "set", "stock/tea", "5")
	events := slices.Collect(strings.Lines(string(must(os.ReadFile("kafka/events.jsonl")))))
	produce(strings.Join(events[:3], "")) // e1 twice, and version 3 before version 2
	warehouse := newService(t, "warehouse", "-node", "http://"+n.node.address)
	warehouse.start("")
	n.awaitCounts("by-event", counts{done: 2, duplicates: 1})
	n.awaitCounts("by-version", counts{done: 1, duplicates: 1, held: 1})
	n.expectState(`journal/A ["e1","e3"]`, `order/A ["placed"]`, `stock/tea 3`)

	// e4 is version 1 under a new ID, B wants more tea than is left, and nobody has heard of C's jam.
	// The consumer and its node are killed among these events.
	produce(strings.Join(events[3:], ""))
	until(t, "they are under way", func() bool { return len(warehouse.said("by-event: ")) > 2 })
	warehouse.kill()
	n.crash()
	warehouse.start("")
	n.awaitCounts("by-event", counts{done: 7, duplicates: 1})
	n.awaitCounts("by-version", counts{done: 3, duplicates: 2, held: 2, dead: 1})
	until(t, "order B is tried again", func() bool { return len(warehouse.said("by-version: e5 failed")) > 1 })
	journals := []string{`journal/A ["e1","e3","e2","e4"]`, `journal/B ["e5"]`, `journal/C ["e6","e7"]`}
	n.expectState(append(journals, `order/A ["placed","paid","shipped"]`, `stock/tea 3`)...)
	if dead := n.command("dead", "ls"); !strings.Contains(dead, "there is no product jam") {
		t.Fatalf("the dead letters are:\n%s", dead)
	}

	n.command("state", "set", "stock/tea", "10")
	n.command("state", "set", "stock/jam", "4")
	n.command("dead", "retry", "--all")
	n.awaitCounts("by-version", counts{done: 6, duplicates: 2})
	want := slices.Concat(journals, []string{
		`order/A ["placed","paid","shipped"]`, `order/B ["placed"]`, `order/C ["placed","paid"]`, `stock/jam 3`, `stock/tea 5`,
	})
	n.expectState(want...)

	// Under a new name the source reads the topic from its start, and all eight records are duplicates.
	n.configure(n.config, `name = "kafka"`, `name = "kafka-replay"`)
	n.crash()
	n.awaitCounts("by-event", counts{done: 7, duplicates: 1 + 8})
	n.awaitCounts("by-version", counts{done: 6, duplicates: 2 + 8})
	n.expectState(want...)
}

// expectState compares all of the node's state, as a key and its value on each line.
func (n *localNode) expectState(want ...string) {
	t := n.node.t
	t.Helper()
	var entries []struct {
		Key   string
		Value json.RawMessage
	}
	if err := json.Unmarshal([]byte(n.command("state", "ls", "--json")), &entries); err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, e := range entries {
		got = append(got, e.Key+" "+string(must(json.Marshal(e.Value))))
	}
	same(t, strings.Join(got, "\n"), strings.Join(want, "\n"))
}
