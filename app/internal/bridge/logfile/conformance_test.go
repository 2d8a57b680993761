package logfile

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/app/internal/bridge/bridgetest"
	"github.com/edgepost/edgepost/outbox"
)

func TestItKeepsTheRulesOfAllSources(t *testing.T) {
	t.Parallel()
	bridgetest.Source(t, func(t *testing.T) bridgetest.Origin {
		r := &rig{t: t, dir: filepath.Join(t.TempDir(), "card")}
		r.must(os.Mkdir(r.dir, 0o700))
		r.add("pump.csv", "n;state\r\n")
		lines := 1
		return bridgetest.Origin{
			Open: func() (bridge.Source, error) {
				return New(Options{Pattern: r.path("*.csv"), Subject: "log.{file}", Format: "csv", MaxRow: bridgetest.SourceMaxMessage})
			},
			Add: func(values []string) {
				text := ""
				for _, v := range values {
					text += v + ";on\r\n"
				}
				r.add("pump.csv", text)
				lines += len(values)
			},
			Value: func(m outbox.Message) string {
				var row struct{ N string }
				r.must(json.Unmarshal(m.Data, &row))
				return row.N
			},
			AddBad: func() string {
				r.add("pump.csv", "1;2;3\r\n")
				lines++
				return fmt.Sprintf("pump.csv:%d", lines)
			},
			Interrupt: func() func() {
				r.must(os.Rename(r.dir, r.dir+"-away"))
				return func() { r.must(os.Rename(r.dir+"-away", r.dir)) }
			},
			Poll: shortestPause,
		}
	})
}
