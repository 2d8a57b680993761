package main

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/edgepost/edgepost/internal/testkit/proxy"
)

// daemon is a running "edgepost run".
type daemon struct {
	t      *trial
	cmd    *exec.Cmd
	socket string
	exited chan error
}

// spawn starts the binary, and keeps the user's own settings from it.
func (t *trial) spawn(stdin io.Reader, args ...string) *exec.Cmd {
	cmd := exec.Command(t.order.Settings.Binary, args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "EDGEPOST_") })
	cmd.Stdin, cmd.Stderr = stdin, os.Stderr
	t.mu.Lock()
	err := cmd.Start()
	if err == nil {
		t.children = append(t.children, cmd.Process)
	}
	t.mu.Unlock()
	t.check(err)
	return cmd
}

// startDaemon returns when the node answers. A trial's daemons share one store.
func startDaemon(t *trial, engine string, flags ...string) *daemon {
	d := &daemon{t: t, socket: filepath.Join(t.order.Dir, "api"), exited: make(chan error, 1)}
	d.cmd = t.spawn(nil, append([]string{
		"run", "--data", filepath.Join(t.order.Dir, "data"), "--engine", engine, "--node", nodeName, "--listen", "unix:" + d.socket,
	}, flags...)...)
	go func() { d.exited <- d.cmd.Wait() }()
	client := http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", d.socket) },
	}}
	until(func() bool {
		if len(d.exited) > 0 {
			t.Fatalf("edgepost run ended early: %v", <-d.exited)
		}
		answer, err := client.Get("http://localhost/healthz")
		if err != nil {
			return false
		}
		defer answer.Body.Close()
		return answer.StatusCode == http.StatusOK
	})
	return d
}

func (d *daemon) command(stdin io.Reader, args ...string) {
	d.t.check(d.t.spawn(stdin, slices.Insert(args, 1, "--addr", "unix:"+d.socket)...).Wait())
}

func (d *daemon) publish(n int) {
	lines, pipe := io.Pipe()
	go func() {
		w := bufio.NewWriterSize(pipe, 64<<10)
		for i := range n {
			_, _ = w.Write(d.t.payloads.at(i)) // Flush reports it.
			_ = w.WriteByte('\n')
		}
		pipe.CloseWithError(w.Flush())
	}()
	d.command(lines, "publish", subject, "--file", "-")
}

func (d *daemon) stop() {
	d.t.check(d.cmd.Process.Signal(syscall.SIGTERM))
	d.t.check(<-d.exited)
}

// peakMemory returns the most anonymous memory that the node held during work, in MB.
func (d *daemon) peakMemory(work func()) (peak float64) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	for tick := time.Tick(20 * time.Millisecond); ; {
		peak = max(peak, d.t.procBytes(d.cmd.Process.Pid, "status", "RssAnon")/1e6)
		select {
		case <-tick:
		case <-done:
			return peak
		}
	}
}

// measureBacklog fills a node that has no hub, stops it, and starts it with one.
func measureBacklog(engine string, backlog int) func(*trial) {
	return func(t *trial) {
		n := t.count(backlog)
		// With two minutes of IDs to hold, it is the hub that would slow down.
		hub := startHub(t, 2*time.Second)

		d := startDaemon(t, engine, "--quota", "4GB", "--hub", "none")
		began := time.Now()
		t.figures[fillingMB] = d.peakMemory(func() { d.publish(n) })
		t.figures[commitRate] = float64(n) / time.Since(began).Seconds()
		d.stop()

		began = time.Now()
		d = startDaemon(t, engine, "--quota", "4GB", "--hub", hub.server.URL())
		t.figures[readySeconds] = time.Since(began).Seconds()
		t.figures[drainingMB] = d.peakMemory(func() { d.command(nil, "flush") })
		t.figures[drainRate] = float64(n) / time.Since(began).Seconds()
		d.stop()
		hub.expectSample(n)
		t.figures[messages] = float64(n)
	}
}

const (
	// idleSettling lets a node's readers slow down: they renew their requests
	// after 45 and 135 seconds, and ever more seldom from then on.
	idleSettling = 140 * time.Second
	// idleWatch is the period of a node's reports. It also holds one renewal
	// by each reader, which is more than its share, so a day comes out high.
	idleWatch = 5 * time.Minute
)

// measureIdle watches a node that has sent a message and has no more.
func measureIdle(engine string) func(*trial) {
	return func(t *trial) {
		hub := startHub(t, 0)
		link := proxy.Start(t, hub.server.URL())
		// Or the write that confirms the message would fall into the watch.
		d := startDaemon(t, engine, "--hub", link.URL(), "--sync-wait", "1s")
		d.publish(1)
		d.command(nil, "flush")
		time.Sleep(max(t.lasting(idleSettling), 3*time.Second))

		pid, watch := d.cmd.Process.Pid, max(t.lasting(idleWatch), time.Second)
		written, cpu, traffic := t.procBytes(pid, "io", "write_bytes"), t.cpuTime(pid), link.Bytes()
		if written == 0 {
			t.Fatalf("writes to %s are not counted: give -dir a folder on a disk", t.order.Dir)
		}
		time.Sleep(watch)
		t.figures[watchedSeconds] = watch.Seconds()
		t.figures[diskBytes] = t.procBytes(pid, "io", "write_bytes") - written
		t.figures[cpuPercent] = 100 * (t.cpuTime(pid) - cpu).Seconds() / watch.Seconds()
		t.figures[idleBytes] = float64(link.Bytes() - traffic)
		if watch >= idleWatch { // A shorter watch misses what comes every few minutes.
			t.figures[dailyMB] = t.figures[idleBytes] / 1e6 * (24 * time.Hour).Seconds() / watch.Seconds()
		}

		// A node that had lost its link would be quiet too.
		t.expect("connections", link.Connections(), 1)
		d.command(nil, "publish", subject, "--", string(t.payloads.at(1)))
		d.command(nil, "flush")
		d.stop()
		hub.expectInOrder(2)
	}
}
