package main

import (
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/internal/testkit/testprog"
)

// serverVariable holds a NATS server's configuration, and makes the process that server.
const serverVariable = "EDGEPOST_BENCH_SERVER"

func runServer(config string) error {
	var opts server.Options
	if err := opts.ProcessConfigString(config); err != nil {
		return err
	}
	s, err := server.NewServer(&opts)
	if err != nil {
		return err
	}
	s.Start()
	s.WaitForShutdown()
	return nil
}

// spawnServer starts a NATS server in a process of its own.
func spawnServer(t *trial, config string) (pid int) {
	self, err := os.Executable()
	t.check(err)
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), serverVariable+"="+config)
	t.spawn(cmd)
	return cmd.Process.Pid
}

// startHubApart is startHub in another process. A contender in this one then collects its
// garbage as often as the binary does, and not as seldom as beside a server's large heap.
func startHubApart(t *trial, duplicates time.Duration) (hub *broker, url string) {
	address := testprog.Address(t)
	spawnServer(t, fmt.Sprintf("listen: %q\njetstream { store_dir: %q }", address, t.TempDir()))
	url = "nats://" + address
	until(func() bool {
		nc, err := nats.Connect(url)
		nc.Close()
		return err == nil
	})
	hub = &broker{t: t, js: connect(t, url)}
	return hub.withStreams(duplicates), url
}
