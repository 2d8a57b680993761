package pgtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/edgepost/edgepost/internal/testkit/testprog"
	"github.com/edgepost/edgepost/internal/testkit/wait"
)

// ErrNotInstalled is wrapped by an error that says what to install.
var ErrNotInstalled = errors.New("is not installed")

// nobody is the ID of that user, and of its group.
const nobody = 65534

// program is a server's process, with a directory and an address that outlast it.
type program struct {
	path, dir, address string
	args               []string
	claim              io.Closer

	// process is nil while the program is stopped. exited is closed when it has ended.
	process *os.Process
	exited  chan struct{}
}

func newProgram(name, debianPackage string) (*program, error) {
	path, found := find(name)
	if !found {
		return nil, fmt.Errorf("%s %w: apt-get install %s", name, ErrNotInstalled, debianPackage)
	}
	address, claim, err := testprog.Reserve()
	if err != nil {
		return nil, err
	}
	p := &program{path: path, address: address, claim: claim}
	p.dir, err = os.MkdirTemp("", "pgtest")
	if err == nil {
		err = handOver(p.dir)
	}
	if err != nil {
		p.remove()
		return nil, err
	}
	return p, nil
}

// find also looks where Debian keeps servers, and prefers the last version there.
func find(name string) (path string, found bool) {
	versions, _ := filepath.Glob("/usr/lib/postgresql/*/bin/" + name)
	slices.Reverse(versions)
	for _, candidate := range append([]string{name, "/usr/sbin/" + name}, versions...) {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, true
		}
	}
	return "", false
}

// handOver gives a file to the user who runs the programs.
func handOver(path string) error {
	if os.Geteuid() != 0 {
		return nil
	}
	return os.Chown(path, nobody, nobody)
}

func (p *program) writeFile(name string, content []byte) (path string, err error) {
	path = filepath.Join(p.dir, name)
	err = os.WriteFile(path, content, 0o600)
	if err != nil {
		return "", err
	}
	return path, handOver(path)
}

func (p *program) command(path string, args ...string) *exec.Cmd {
	cmd := exec.Command(path, args...)
	cmd.Dir, cmd.SysProcAttr = p.dir, attributes()
	return cmd
}

func (p *program) url(database string) string {
	return "postgres://postgres@" + p.address + "/" + database
}

// start returns once the program answers a query.
func (p *program) start() error {
	log, err := os.Create(filepath.Join(p.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := p.command(p.path, p.args...)
	cmd.Stdout, cmd.Stderr = log, log
	err = cmd.Start()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), wait.Patience)
	defer cancel()
	exited := make(chan struct{})
	p.process, p.exited = cmd.Process, exited
	go func() {
		_ = cmd.Wait() // Its log says more than its status.
		cancel()
		close(exited)
	}()
	for ctx.Err() == nil {
		err = execute(ctx, p.url("postgres"), "SELECT")
		if err == nil {
			return nil
		}
		time.Sleep(10 * time.Millisecond)
	}
	said, _ := os.ReadFile(log.Name())
	return fmt.Errorf("%s did not start: %w\n%s", p.path, errors.Join(err, ctx.Err()), said)
}

func (p *program) stop(signal os.Signal) {
	if p.process == nil {
		return
	}
	_ = p.process.Signal(signal) // It may have ended by itself.
	<-p.exited
	p.process = nil
}

func (p *program) remove() {
	p.stop(syscall.SIGQUIT)
	p.claim.Close()
	os.RemoveAll(p.dir)
}
