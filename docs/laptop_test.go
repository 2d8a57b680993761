package docs_test

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/edgepost/edgepost/internal/testkit/wait"
)

// A laptop is a new user's: an empty folder, edgepost on the path, and ports
// of its own in place of the default ones.
type laptop struct {
	t          *testing.T
	dir, bin   string
	http, nats *port
	env        []string
	// swaps are pairs: what the manual says, and what is run in its place.
	swaps []string
	// stopLatest interrupts the server that started last, and waits for its end.
	stopLatest func()
}

func newLaptop(t *testing.T) *laptop {
	if runtime.GOOS == "windows" {
		t.Skip("the manual's commands are for a POSIX shell")
	}
	l := &laptop{t: t, dir: t.TempDir(), bin: t.TempDir(), http: newPort(t), nats: newPort(t)}
	check(t, os.Symlink(must(os.Executable()), filepath.Join(l.bin, "edgepost")))
	l.write(".curlrc", "silent\nshow-error\nfail-with-body\n")
	l.env = []string{
		"PATH=" + l.bin + ":" + os.Getenv("PATH") + ":/usr/sbin", "HOME=" + l.dir, "TMPDIR=" + l.dir, "GORACE=atexit_sleep_ms=0",
		// A command that finds no node on the store calls this address.
		"EDGEPOST_LISTEN=" + l.http.addr,
	}
	l.swaps = []string{
		"127.0.0.1:7420", l.http.addr, "localhost:7420", l.http.addr,
		"127.0.0.1:4222", l.nats.addr, "hub:4222", l.nats.addr,
	}
	return l
}

func (l *laptop) write(name, text string) {
	check(l.t, os.WriteFile(filepath.Join(l.dir, name), []byte(text), 0o600))
}

var (
	address = regexp.MustCompile(`[\w.-]*:\d{3,5}\b|://[^/\s'",]+|\blocalhost\b`)
	// serves matches a command that takes a terminal until it is interrupted.
	serves = regexp.MustCompile(`^(?:\w+=\S+ )*(edgepost run|edgepost hub|go run)\b`)
	// linksElsewhere matches one that starts no NATS server.
	linksElsewhere = regexp.MustCompile(` --(hub|join|nats) `)
)

// local makes the swaps, and refuses text that names any other address.
func (l *laptop) local(text string) string {
	l.t.Helper()
	text = strings.NewReplacer(l.swaps...).Replace(text)
	for _, found := range address.FindAllString(text, -1) {
		found = strings.TrimPrefix(found, "://")
		own := false
		for pair := range slices.Chunk(l.swaps, 2) {
			own = own || slices.Contains(strings.Fields(pair[1]), found)
		}
		if !own {
			l.t.Fatalf("%s is not this test's own address, in:\n%s", found, text)
		}
	}
	return text
}

// follow does what a reader does with a block. A server gets a terminal of its
// own, and the next command waits until it is ready. The other commands must
// succeed, and follow returns what they print.
func (l *laptop) follow(commands string) (out string) {
	l.t.Helper()
	script := ""
	for line := range strings.Lines(commands) {
		switch line = strings.TrimSpace(line); {
		case line == "" || line[0] == '#' || exemptCommands[line] != "":
		case slices.Contains(strings.Fields(line), "&"):
			l.t.Fatalf("%q races with the next command: give it a terminal of its own", line)
		case serves.MatchString(line):
			out += l.sh(script)
			script = ""
			l.serve(line)
		default:
			script += line + "\n"
		}
	}
	return out + l.sh(script)
}

func (l *laptop) try(script string) (stdout, stderr string, err error) {
	l.t.Helper()
	var log strings.Builder
	cmd := exec.CommandContext(wait.Context(l.t), "sh", "-euc", l.local(script))
	cmd.Dir, cmd.Env, cmd.Stderr, cmd.WaitDelay = l.dir, l.env, &log, 10*time.Second
	out, err := cmd.Output()
	return string(out), log.String(), err
}

func (l *laptop) sh(script string) string {
	l.t.Helper()
	if script == "" {
		return ""
	}
	stdout, stderr, err := l.try(script)
	if err != nil {
		l.t.Fatalf("%v, from:\n%s\n%s%s", err, script, stdout, stderr)
	}
	return stdout
}

// refused returns what a command says as it fails.
func (l *laptop) refused(command string) string {
	l.t.Helper()
	stdout, stderr, err := l.try(command)
	if err == nil {
		l.t.Fatalf("%s succeeded: %s", command, stdout)
	}
	return stderr
}

// serve starts a server on free ports, and leads the laptop's to them.
func (l *laptop) serve(command string) {
	l.t.Helper()
	env := []string{"EDGEPOST_LISTEN=127.0.0.1:0"}
	if !linksElsewhere.MatchString(command) {
		env = append(env, "EDGEPOST_NATS_LISTEN=127.0.0.1:0")
	}
	ready := `\bready\b.*\n`
	if strings.Contains(command, "--mqtt-topics") {
		ready = `(?s)\bready\b.*subscribed to MQTT`
	}
	log := l.start(command, ready, env...)
	for _, addr := range find(`msg="the .* takes .*" url=nats://(\S+)`, log) {
		l.nats.leadTo("tcp", addr)
	}
	if serves.FindStringSubmatch(command)[1] == "edgepost run" {
		l.http.leadTo("tcp", find(`msg=ready .* addr=(\S+)`, log)[0])
	}
}

// start returns a command's log once that matches ready. At the end of the
// test the command is interrupted, and must exit with 0.
func (l *laptop) start(command, ready string, env ...string) (log string) {
	l.t.Helper()
	file := must(os.CreateTemp(l.bin, "log"))
	defer file.Close()
	logged := func() string { return string(must(os.ReadFile(file.Name()))) }

	// Servers stop in the reverse order, so that no node calls a port that its hub has given up.
	ctx, interrupt := context.WithCancel(context.WithoutCancel(l.t.Context()))
	cmd := exec.CommandContext(ctx, "sh", "-c", "exec env "+l.local(command))
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = l.dir, slices.Concat(l.env, env), file, file
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(os.Interrupt) }, wait.Patience
	check(l.t, cmd.Start())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_ = cmd.Wait() // the state says how it ended
	}()
	stop := func() {
		interrupt()
		<-ended
	}
	l.stopLatest = stop
	l.t.Cleanup(func() {
		stop()
		if l.t.Failed() || !cmd.ProcessState.Success() {
			l.t.Errorf("%s: %s\n%s", command, cmd.ProcessState, logged())
		}
	})
	isReady := regexp.MustCompile(ready)
	wait.Until(l.t, command+" is ready", func() bool {
		select {
		case <-ended:
			l.t.Fatalf("%s has ended", command)
		default:
		}
		log = logged()
		return isReady.MatchString(log)
	})
	return log
}

// call asks the node, and returns the answer whatever its status.
func (l *laptop) call(method, path, body string) (string, error) {
	req := must(http.NewRequestWithContext(wait.Context(l.t), method, "http://"+l.http.addr+path, strings.NewReader(body)))
	req.Header.Set("Content-Type", "application/json")
	req.Close = true
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return "", err
	}
	answer, err := io.ReadAll(resp.Body)
	return string(answer), cmp.Or(err, resp.Body.Close())
}

func (l *laptop) post(path, body string) string {
	l.t.Helper()
	answer, err := l.call(http.MethodPost, path, body)
	check(l.t, err)
	return answer
}
