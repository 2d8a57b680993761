package main

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"
)

// residentMB includes the pages of the program and of files that it maps.
const residentMB figure = "MB resident at most"

func largeMemoryRow() row {
	return row{
		name: "large-memory", title: "A hub whose two routes read 300 messages of 1 MB from four nodes", binary: true, once: true,
		columns:    []figure{residentMB, peakMB, restingMB},
		contenders: onEach(ours, measureLargeMemory),
		targets:    []target{{"MB resident at most", value(ours, residentMB), under, 200}},
	}
}

// measureLargeMemory has nodes send their backlogs at once, while the hub's
// routes are claimed as fast as they fill.
func measureLargeMemory(engine string) func(*trial) {
	return func(t *trial) {
		const nodes, size = 4, 1_000_000
		routes, each := []string{"a", "b"}, max(t.count(300)/nodes, 1)
		var config string
		for _, name := range routes {
			config += "[[route]]\nname = '" + name + "'\nsubject = '>'\n"
		}
		f := startFleet(t, engine, loopback, "--config", t.file([]byte(config)))
		payload, noise := make([]byte, size), rand.NewChaCha8([32]byte{})
		var senders []*daemon
		for i := range nodes {
			name := fmt.Sprint("node", i)
			node := launchIn(t, name, "run", engine, "--join", f.enrol(name))
			node.post("outbox/pause", nil)
			for range each {
				_, _ = noise.Read(payload) // cannot fail
				node.post("publish/"+subject, payload)
			}
			senders = append(senders, node)
		}
		t.figures[peakMB] = f.hub.peakMemory(func() {
			for _, node := range senders {
				node.post("outbox/resume", nil)
			}
			var claiming sync.WaitGroup
			for _, name := range routes {
				claiming.Go(func() { t.expect("bytes claimed", claimPayloads(f.hub, name, nodes*each), nodes*each*size) })
			}
			claiming.Wait()
			time.Sleep(t.lasting(5 * time.Second))
		})
		t.figures[restingMB] = f.hub.memory()
		t.figures[residentMB] = t.procBytes(f.hub.cmd.Process.Pid, "status", "VmHWM") / 1e6
	}
}

// claimPayloads takes n binary messages, as many at once as it gets, and adds up their sizes.
func claimPayloads(d *daemon, route string, n int) (size int) {
	for n > 0 {
		var claimed struct {
			Messages []struct {
				Lease string
				Data  []byte `json:"data_base64"`
			}
		}
		d.t.check(json.Unmarshal(d.post("inbox/"+route+"/claim?max=1000&wait=10s", nil), &claimed))
		var tx transaction
		for _, m := range claimed.Messages {
			tx.Done, size, n = append(tx.Done, m.Lease), size+len(m.Data), n-1
		}
		if len(tx.Done) > 0 {
			d.commit(tx)
		}
	}
	return size
}
