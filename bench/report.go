package main

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

func (r *runner) printSetting(load *payloads, took time.Duration) {
	cpu, _ := procField("/proc/cpuinfo", "model name")
	memory, _ := procField("/proc/meminfo", "MemTotal")
	kB, _ := strconv.ParseFloat(strings.TrimSuffix(memory, " kB"), 64)
	kernel, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	origin := "from a file"
	if r.settings.Payloads == "" {
		origin = "generated"
	}
	printHead("setting", "")
	printCells("machine", fmt.Sprintf("%d cores of %s, %.0f GiB, Linux %s, %s",
		runtime.NumCPU(), cmp.Or(cpu, runtime.GOARCH), kB/(1<<20), strings.TrimSpace(string(kernel)), fileSystem(r.dir)))
	printCells("software", versions())
	printCells("payloads", fmt.Sprintf("%s lines of %d bytes on average, %s", number(float64(len(load.lines))), load.meanSize(), origin))
	printCells("run", fmt.Sprintf("`-scale %g -runs %d`, in %v", r.settings.Scale, r.runs, took.Round(time.Second)))
	for _, family := range slices.Sorted(maps.Keys(r.missing)) {
		printCells("skipped", fmt.Sprintf("`%s`: %v", family, r.missing[family]))
	}
	if r.settings.Scale != 1 || r.settings.Profiles != "" {
		fmt.Println("\nThis run was scaled or profiled, so its verdicts are only a guide.")
	}
}

func versions() string {
	names := map[string]string{
		"github.com/nats-io/nats-server/v2": "nats-server", "github.com/riverqueue/river": "River",
		"go.etcd.io/bbolt": "bbolt", "modernc.org/sqlite": "modernc.org/sqlite",
	}
	list := []string{runtime.Version()}
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, dep := range build.Deps {
			if name, ok := names[dep.Path]; ok {
				list = append(list, name+" "+dep.Version)
			}
		}
	}
	return strings.Join(list, ", ")
}

func printVerdicts(rows []row, found results) {
	if !slices.ContainsFunc(rows, func(r row) bool { return len(r.targets) > 0 }) {
		return
	}
	fmt.Print("\n### Targets\n\n")
	printHead("row", "figure", "target", "SQLite", "bbolt")
	for _, row := range rows {
		for _, t := range row.targets {
			verdict := func(engine string) string {
				switch v := t.formula(found.lookup(row.name, engine)); {
				case math.IsNaN(v):
					return "not measured"
				case t.bound.holds(v, t.limit):
					return number(v) + ", met"
				default:
					return number(v) + ", **missed**"
				}
			}
			printCells("`"+row.name+"`", t.what, t.bound.words+" "+number(t.limit), verdict(onSQLite.name), verdict(onBolt.name))
		}
	}
}

func printRow(row row, found results) {
	fmt.Printf("\n### %s (`%s`)\n\n", row.title, row.name)
	if row.skipped != nil {
		fmt.Printf("Skipped: %v.\n", row.skipped)
		return
	}
	head := []string{""}
	for _, f := range row.columns {
		head = append(head, string(f))
	}
	printHead(head...)
	for _, c := range row.contenders {
		name, cells := caseName(row.name, c.name), []string{c.name}
		for _, f := range row.columns {
			cells = append(cells, number(found.median(name, f)))
		}
		if all := found.samples(name, row.columns[0]); len(all) > 1 {
			cells[1] += fmt.Sprintf(" (%s to %s)", number(slices.Min(all)), number(slices.Max(all)))
		}
		printCells(cells...)
	}
}

// printMonth prints the table of docs/guides/metered-link.md.
func printMonth(found results) {
	paces := []struct{ row, words string }{{"hour-1s", "a second"}, {"hour-60s", "a minute"}, {"hour-1h", "an hour"}}
	var lines [][]string
	for _, pace := range paces {
		get := found.lookup(pace.row, onSQLite.name)
		if !math.IsNaN(get(ours, monthlyMB)) {
			lines = append(lines, []string{pace.words, number(get(ours, monthlyMB)), number(get(ordinary, monthlyMB)), number(get(bridge, monthlyMB))})
		}
	}
	if len(lines) == 0 {
		return
	}
	fmt.Print("\n### MB of link in a month\n\n")
	printHead("One reading", "Enrolled node", "Node on an ordinary NATS server", "Mosquitto bridge")
	for _, line := range lines {
		printCells(line...)
	}
}

func printHead(cells ...string) {
	printCells(cells...)
	printCells(slices.Repeat([]string{"---"}, len(cells))...)
}

func printCells(cells ...string) { fmt.Println("| " + strings.Join(cells, " | ") + " |") }

// number gives three digits, or all those before the point.
func number(v float64) string {
	switch {
	case math.IsNaN(v):
		return "-"
	case v >= 100:
		return humanize.Comma(int64(math.Round(v)))
	default:
		return strconv.FormatFloat(v, 'g', 3, 64)
	}
}
