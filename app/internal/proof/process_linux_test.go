package proof

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/internal/testkit/wait"
)

// A process is a child, through all its lives.
type process struct {
	spec
	t *testing.T
	// port is what a hub listens on, and hear gets the events that answer
	// no request.
	port *os.File
	hear func(event)

	logPath        string
	cmd            *exec.Cmd
	in             io.Writer
	ready, answers chan event
	gone           chan struct{}
}

// newProcess does not start it. Its log is shown if the test fails.
func newProcess(t *testing.T, s spec) *process {
	if s.Dir == "" {
		s.Dir = t.TempDir()
	}
	p := &process{spec: s, t: t, hear: func(event) {}, logPath: filepath.Join(t.TempDir(), "log")}
	t.Cleanup(func() {
		p.kill()
		log, _ := os.ReadFile(p.logPath)
		if t.Failed() {
			t.Logf("the log of %s %s ends:\n%s", p.Part, p.Name, log[max(0, len(log)-3000):])
		}
	})
	return p
}

// listen gives a hub its port, and returns the URL.
func (p *process) listen() string {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(p.t, err)
	defer listener.Close()
	p.port, err = listener.File()
	must(p.t, err)
	p.t.Cleanup(func() { p.port.Close() })
	return "nats://" + listener.Addr().String()
}

// start does not wait until the child is ready.
func (p *process) start() {
	p.Life++
	text, err := json.Marshal(p.spec)
	must(p.t, err)
	log, err := os.OpenFile(p.logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	must(p.t, err)
	defer log.Close()
	self, err := os.Executable()
	must(p.t, err)

	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), specVariable+"="+string(text), "GORACE=halt_on_error=1")
	cmd.Stderr = log
	if p.port != nil {
		cmd.ExtraFiles = []*os.File{p.port}
	}
	p.in, err = cmd.StdinPipe()
	must(p.t, err)
	out, err := cmd.StdoutPipe()
	must(p.t, err)
	must(p.t, cmd.Start())
	p.cmd, p.ready, p.answers, p.gone = cmd, make(chan event, 1), make(chan event, 1), make(chan struct{})
	go p.readEvents(out)
}

func (p *process) readEvents(out io.Reader) {
	defer close(p.gone)
	for events := json.NewDecoder(out); ; {
		var e event
		if events.Decode(&e) != nil {
			return
		}
		switch e.Kind {
		case "ready":
			p.ready <- e
		case "answer":
			p.answers <- e
		default:
			p.hear(e)
		}
	}
}

// kill sends SIGKILL, and returns once all that the child said has been heard.
func (p *process) kill() {
	if p.cmd == nil {
		return
	}
	_ = p.cmd.Process.Kill() // a child that has ended shows below
	<-p.gone
	err := p.cmd.Wait()
	if p.cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGKILL {
		p.t.Errorf("the %s ended by itself in life %d: %v", p.Part, p.Life, err)
	}
	p.cmd = nil
}

// freeze sends SIGSTOP, and returns once no thread is left in a system call.
func (p *process) freeze() {
	must(p.t, p.cmd.Process.Signal(syscall.SIGSTOP))
	wait.Until(p.t, "the "+p.Part+" has stopped", func() bool {
		p.mustLive()
		threads, _ := filepath.Glob(p.proc("task/*/stat"))
		for _, path := range threads {
			if stat, err := os.ReadFile(path); err == nil && !bytes.Contains(stat, []byte(") T ")) {
				return false
			}
		}
		return true
	})
}

func (p *process) thaw() { must(p.t, p.cmd.Process.Signal(syscall.SIGCONT)) }

func (p *process) mustLive() {
	select {
	case <-p.gone:
		p.t.Fatalf("the %s has ended", p.Part)
	default:
	}
}

func (p *process) await(what string, from <-chan event) (e event) {
	p.t.Helper()
	select {
	case e = <-from:
	case <-p.gone:
		p.t.Fatalf("the %s ended before %s", p.Part, what)
	case <-time.After(2 * wait.Patience):
		p.t.Fatalf("the %s is silent before %s", p.Part, what)
	}
	return e
}

// awaitReady may be called once in each life.
func (p *process) awaitReady() event { return p.await("it was ready", p.ready) }

func (p *process) send(r request) { must(p.t, json.NewEncoder(p.in).Encode(r)) }

func (p *process) ask(verb string) event {
	p.t.Helper()
	p.send(request{Verb: verb})
	return p.await("it answered "+verb, p.answers)
}

func (p *process) status() *app.Status { return p.ask("status").Status }

func (p *process) proc(name string) string {
	return fmt.Sprintf("/proc/%d/%s", p.cmd.Process.Pid, name)
}

// peakMemory is the most that the child has had resident, in bytes.
func (p *process) peakMemory() int64 {
	status, err := os.ReadFile(p.proc("status"))
	must(p.t, err)
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	kB, err := strconv.ParseInt(strings.Fields(rest)[0], 10, 64)
	must(p.t, err)
	return kB << 10
}
