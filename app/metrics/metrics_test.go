package metrics

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/prometheus/common/expfmt"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store/bolt"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// scrape returns the samples as lines of text, once they have passed
// Prometheus's own checks.
func scrape(t *testing.T, c prometheus.Collector) (lines []string) {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	must(t, registry.Register(c))
	families, err := registry.Gather()
	must(t, err)
	if problems, err := promlint.NewWithMetricFamilies(families).Lint(); err != nil || len(problems) > 0 {
		t.Errorf("lint: %v, %v", problems, err)
	}
	var text strings.Builder
	for _, f := range families {
		_, err := expfmt.MetricFamilyToText(&text, f)
		must(t, err)
	}
	return slices.DeleteFunc(strings.Split(text.String(), "\n"), func(l string) bool { return l == "" || l[0] == '#' })
}

func want(t *testing.T, lines []string, samples ...string) {
	t.Helper()
	for _, sample := range samples {
		if !slices.Contains(lines, "edgepost_"+sample) {
			t.Errorf("edgepost_%s is not among\n%s", sample, strings.Join(lines, "\n"))
		}
	}
}

func TestMetricsFollowTheNodeAndTrafficAddsNoSeries(t *testing.T) {
	t.Parallel()
	db, err := bolt.Open(filepath.Join(t.TempDir(), "node.db"), bolt.Options{})
	must(t, err)
	defer db.Close()
	node, err := app.New(db, nil, app.Config{Name: "till", Logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	must(t, node.Inbox().Register(inbox.Route{Name: "audit", Subject: "a.*", Local: true}))
	c := NewCollector(node)
	before := scrape(t, c)

	var id string
	for i := range 5 {
		id, err = node.Publish(t.Context(), outbox.Message{Subject: fmt.Sprint("a.", i), Key: fmt.Sprint(i)})
		must(t, err)
	}
	must(t, node.Outbox().Park(t.Context(), id))
	after := scrape(t, c)
	want(t, after, "store_up 1", "link_up 0", `outbox_pending{lane="default"} 4`, `outbox_dead{lane="default"} 1`, `inbox_pending{route="audit"} 5`)
	if len(after) != len(before) {
		t.Errorf("%d series became %d", len(before), len(after))
	}

	must(t, db.Close())
	if lines := scrape(t, c); !slices.Equal(lines, []string{"edgepost_store_up 0"}) {
		t.Errorf("with the store closed: %q", lines)
	}
}

func TestTheCountOfSentMessagesNeverStepsBack(t *testing.T) {
	t.Parallel()
	lanes := []outbox.LaneStatus{{Name: "a"}}
	c := &collector{status: func(context.Context) (app.Status, error) { return app.Status{Outbox: outbox.Status{Lanes: lanes}}, nil }}
	for _, step := range [][2]uint64{{100, 100}, {97, 100}, {101, 101}} {
		lanes[0].Sent = step[0]
		want(t, scrape(t, c), fmt.Sprint(`outbox_sent_total{lane="a"} `, step[1]))
	}
}

var hub = &collector{
	status: func(context.Context) (app.Status, error) {
		return app.Status{
			Role: app.RoleHub, Outbox: outbox.Status{Lanes: make([]outbox.LaneStatus, 1)}, Inbox: map[string]inbox.RouteStatus{"r": {}},
			Streams: []app.Stream{{Name: "UP"}},
		}, nil
	},
	fleet: func() []app.Member {
		return []app.Member{
			{Name: "a", Online: true, Report: app.Report{Pending: 3, OldestSeconds: 9, Dropped: 7}},
			{Name: "b", Report: app.Report{Pending: 5, OldestSeconds: 4, Missing: 2}},
			{Name: "c", Report: app.Report{Dead: 6}},
		}
	},
}

func TestAHubAddsItsFleetUp(t *testing.T) {
	t.Parallel()
	want(t, scrape(t, hub), `fleet_nodes{state="online"} 1`, `fleet_nodes{state="offline"} 2`,
		"fleet_pending 8", "fleet_oldest_seconds 9", "fleet_dropped 7", "fleet_missing 2", "fleet_dead 6")
}

func TestTheManualHasEveryMetricAndTheRulesUseNoOther(t *testing.T) {
	t.Parallel()
	names := func(text string) []string {
		return slices.Compact(slices.Sorted(slices.Values(regexp.MustCompile(`edgepost_\w+`).FindAllString(text, -1))))
	}
	served := names(strings.Join(scrape(t, hub), "\n"))
	manual, err := os.ReadFile("../../docs/reference/metrics.md")
	must(t, err)
	library, _, _ := strings.Cut(string(manual), "### The binary's own") // the binary's tests hold the rest
	if listed := names(library); !slices.Equal(listed, served) {
		t.Errorf("the manual lists\n%s\nand these are served:\n%s", listed, served)
	}
	rules, err := os.ReadFile("alerts.yaml")
	must(t, err)
	want(t, names(string(rules)), "store_up")
	for _, name := range names(string(rules)) {
		if !slices.Contains(names(string(manual)), name) {
			t.Errorf("a rule uses %s, which is not served", name)
		}
	}
}
