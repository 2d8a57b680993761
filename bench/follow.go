package main

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"
)

const fileMB figure = "MB of the file"

func followRows() []row {
	return []row{{
		name: "follow", title: "A file of 1 GB goes into the outbox", binary: true, once: true, lasts: 10 * time.Minute,
		columns:    []figure{rate, peakMB, fileMB, messages},
		contenders: slices.Concat(onEach(ours, measureFollow), onEach("publish-E", measurePublishFile)),
		targets: []target{
			{"rate against `publish --file`", ratio(rate, ours, "publish-E"), atLeast, 0.7},
			{"MB of anonymous memory", value(ours, peakMB), under, 64},
		},
	}, {
		name: "resting", title: "A node with no destination and no source, idle and linked", binary: true,
		columns:    []figure{restingMB, residentMB},
		contenders: slices.Concat(onEach(ours, measureResting), onEach(released, measureResting)),
		targets: []target{
			{"anonymous memory against the release", ratio(restingMB, ours, released), atMost, 1.1},
			{"resident memory against the release", ratio(residentMB, ours, released), atMost, 1.1},
		},
	}}
}

// writeLog writes a file of 1 GB, and counts its lines.
func writeLog(t *trial) (path string, lines int) {
	path = filepath.Join(t.TempDir(), "pump.log")
	file, err := os.Create(path)
	t.check(err)
	w, size := bufio.NewWriterSize(file, 1<<20), 0
	for ; size < t.count(1e9); lines++ {
		n, _ := w.Write(append(t.payloads.at(lines), '\n')) // Flush reports it.
		size += n
	}
	t.check(w.Flush())
	t.check(file.Sync())
	t.check(file.Close())
	t.figures[fileMB], t.figures[messages] = float64(size)/1e6, float64(lines)
	return path, lines
}

// measureIntake times a node from its start, while fill has it take so many lines.
func measureIntake(t *trial, engine string, lines int, fill func(*daemon), flags ...string) {
	began := time.Now()
	d := startDaemon(t, engine, append(flags, "--quota", "4GB", "--hub", "none")...)
	t.figures[peakMB] = d.peakMemory(func() { fill(d) })
	t.figures[rate] = float64(lines) / time.Since(began).Seconds()
	t.expect("messages in the outbox", d.kept(), lines)
}

func measureFollow(engine string) func(*trial) {
	return func(t *trial) {
		path, lines := writeLog(t)
		config := fmt.Appendf(nil, "[[source]]\nname = 'log'\nfrom = %q\nsubject = %q\n", path, subject)
		measureIntake(t, engine, lines, func(d *daemon) {
			d.await(func(s status) bool { return s.Sources["log"].Taken >= lines })
		}, "--config", t.file(config))
	}
}

func measurePublishFile(engine string) func(*trial) {
	return func(t *trial) {
		path, lines := writeLog(t)
		measureIntake(t, engine, lines, func(d *daemon) { d.command(nil, "publish", subject, "--file", path) })
	}
}

func measureResting(engine string) func(*trial) {
	return func(t *trial) {
		d := startDaemon(t, engine, "--hub", startHub(t, 0).server.URL())
		d.publish(1)
		d.command(nil, "flush")
		time.Sleep(t.lasting(5 * time.Second))
		t.figures[restingMB] = d.memory()
		t.figures[residentMB] = t.procBytes(d.cmd.Process.Pid, "status", "VmHWM") / 1e6
	}
}
