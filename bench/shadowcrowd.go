package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"go.etcd.io/bbolt"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/shadow"
)

// measureChangeForAll times commands and changes in turn, each from its commit at
// the hub until every node's handler has it.
func measureChangeForAll(engine string, nodes int) func(*trial) {
	return func(t *trial) {
		c, n := &crowd{fleet: startFleet(t, engine, loopback)}, t.count(nodes)
		var changes atomic.Int64
		c.gather(n, func(node *app.Node[*bbolt.Tx]) {
			s, err := shadow.New(node)
			t.check(err)
			s.OnChange(func(_ context.Context, _ *bbolt.Tx, changed []shadow.Change) error {
				changes.Add(int64(len(changed)))
				return nil
			})
		})
		const rounds = 6
		hub := c.fleet.hub
		var commandTimes, changeTimes []float64
		var token string
		for round := 1; round <= rounds; round++ {
			reach := func(handled *atomic.Int64, send func()) float64 {
				time.Sleep(t.lasting(3 * time.Second)) // The nodes still commit and confirm what came before.
				return t.timed(func() {
					send()
					until(func() bool { return int(handled.Load()) >= round*n })
				})
			}
			token = rand.Text()
			value := fmt.Appendf(nil, "%q", token)
			commandTimes = append(commandTimes, reach(&c.commands, func() { hub.post("publish/all."+subject, t.payloads.at(round)) }))
			changeTimes = append(changeTimes, reach(&changes, func() { hub.desireForAll(values{"setting": value}) }))
		}
		// The first round also waits for nodes that are still starting.
		t.figures[changeSeconds], t.figures[commandSeconds] = quantile(changeTimes[1:], 0.5), quantile(commandTimes[1:], 0.5)
		t.figures[linkedNodes] = float64(n)
		t.expect("commands handled", int(c.commands.Load()), rounds*n)
		t.expect("changes handled", int(changes.Load()), rounds*n)
		t.expect("connections", int(c.handshakes.Load()), n)
		var status struct {
			Shadow struct{ Desired struct{ Bytes float64 } }
		}
		hub.get("status", &status)
		t.figures[quotaBytes] = status.Shadow.Desired.Bytes
		hub.stop()
		t.figures[copiesStored] = float64(t.copiesIn(filepath.Join(t.order.Dir, "hub"), token))
	}
}

// copiesIn counts text in all files of a stopped hub, which must hold it. The
// store is compacted first, since its free pages keep old copies.
func (t *trial) copiesIn(data, text string) (copies int) {
	t.check(execute(t.edgepost("compact", "--data", data)))
	t.check(filepath.WalkDir(data, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		content, err := os.ReadFile(path)
		copies += bytes.Count(content, []byte(text))
		return err
	}))
	if copies == 0 {
		t.Fatalf("the value is not to be found in %s", data)
	}
	return copies
}
