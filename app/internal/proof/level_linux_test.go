package proof

import (
	"flag"
	"maps"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/edgepost/edgepost/internal/testkit/proxy"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/outbox"
)

var rounds = flag.Int("rounds", 12, "rounds of filling and draining, at least 8, over which use must level off")

// A gauge is something that must not grow with the traffic that has passed.
type gauge struct {
	read func(*process) int64
	// limit is how high it may end, given its peak in the first quarter.
	limit func(early int64) int64
}

func plus(slack int64) func(int64) int64 { return func(early int64) int64 { return early + slack } }

func fileSize(suffix string) func(*process) int64 {
	return func(p *process) int64 {
		info, err := os.Stat(p.storePath() + suffix)
		if os.IsNotExist(err) {
			return 0
		}
		must(p.t, err)
		return info.Size()
	}
}

var gauges = map[string]gauge{
	"heap":       {func(p *process) int64 { return p.ask("measure").Heap }, plus(2 << 20)},
	"goroutines": {func(p *process) int64 { return p.ask("measure").Goroutines }, plus(8)},
	"descriptors": {func(p *process) int64 {
		open, err := os.ReadDir(p.proc("fd"))
		must(p.t, err)
		return int64(len(open))
	}, plus(8)},
	// bbolt grows a file by doubling it. Steady growth would give four times.
	"store": {fileSize(""), func(early int64) int64 { return max(2*early, 2<<20) }},
	"WAL":   {fileSize("-wal"), plus(8 << 20)},
}

func TestMemoryDescriptorsAndFilesLevelOff(t *testing.T) {
	testdb.Each(t, func(t *testing.T, engine string) {
		hub := newProcess(t, spec{Part: broker})
		url := hub.listen()
		link := proxy.Start(t, url)
		tr := newTrade(t, spec{Engine: engine, URL: link.URL(), NoSync: true, Padding: 4000, Outbox: outbox.Config{SyncWait: -1, HistorySize: 32e3}})
		hub.start()
		tr.start()

		readings := map[*process]map[string][]int64{tr.sender: {}, tr.receiver: {}}
		var lastCut time.Time
		for range max(*rounds, 8) {
			tr.sender.ask("pause")
			tr.load(150)
			tr.sender.ask("finish")
			// A link that breaks more often than this backs off further each time.
			if time.Since(lastCut) > 12*time.Second {
				link.Cut()
				lastCut = time.Now()
			}
			tr.sender.ask("resume")
			tr.drain()
			for p, taken := range readings {
				for name, g := range gauges {
					taken[name] = append(taken[name], g.read(p))
				}
			}
		}
		for p, taken := range readings {
			for _, name := range slices.Sorted(maps.Keys(taken)) {
				all := taken[name]
				// The median leaves out a reading that caught work under way.
				quarter := len(all) / 4
				early, late := slices.Max(all[:quarter]), slices.Sorted(slices.Values(all[len(all)-quarter:]))[quarter/2]
				t.Logf("the %s's %s: at most %d in the first quarter, typically %d in the last, at most %d in all", p.Part, name, early, late, slices.Max(all))
				if late > gauges[name].limit(early) {
					t.Errorf("the %s's %s does not level off: %v", p.Part, name, all)
				}
			}
		}
		must(t, tr.verdict(url))
	})
}
