package bridgetest

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/testlog"
	"github.com/edgepost/edgepost/outbox"
)

// lineServer takes lines of an ID and a payload, and answers each with ok or no.
type lineServer struct {
	dropsRepeats bool

	mu      sync.Mutex
	effects []Effect
	refused string
}

func (s *lineServer) serve(conn net.Conn) {
	defer conn.Close()
	for lines := bufio.NewScanner(conn); lines.Scan(); {
		id, data, _ := strings.Cut(lines.Text(), " ")
		fmt.Fprintln(conn, s.take(Effect{ID: id, Data: data}))
	}
}

func (s *lineServer) take(e Effect) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e.Data == s.refused {
		return "no"
	}
	if !s.dropsRepeats || !slices.Contains(s.effects, e) {
		s.effects = append(s.effects, e)
	}
	return "ok"
}

func (s *lineServer) refuse(data string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refused = data
}

// lineDestination is sound but for its fault.
type lineDestination struct {
	addr, fault string
	// run differs after each start.
	run string
}

const linePassword = "hunter2"

var errLineRefused = errors.New("refused")

func (*lineDestination) Connect(context.Context) error { return nil }
func (*lineDestination) Close() error                  { return nil }

func (d *lineDestination) Deliver(ctx context.Context, batch []inbox.Message) error {
	if d.fault == "reverses a batch" {
		batch = slices.Clone(batch)
		slices.Reverse(batch)
	}
	conn, err := net.Dial("tcp", d.addr)
	if err != nil {
		return inbox.Unavailable(err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	for i, m := range batch {
		if err := d.send(conn, m); err != nil {
			return d.failed(conn, batch, i, err)
		}
	}
	return nil
}

func (d *lineDestination) send(conn net.Conn, m inbox.Message) error {
	id := m.IdempotencyKey
	switch d.fault {
	case "makes new IDs after a start":
		id += d.run
	case "has one ID for all":
		id = "same"
	}
	fmt.Fprintf(conn, "%s %s\n", id, m.Data)
	answer, err := bufio.NewReader(conn).ReadString('\n')
	if answer == "no\n" {
		return errLineRefused
	}
	return err
}

func (d *lineDestination) failed(conn net.Conn, batch []inbox.Message, i int, err error) error {
	refused := errors.Is(err, errLineRefused)
	switch d.fault {
	case "shows its password":
		err = fmt.Errorf("%s: %w", linePassword, err)
	case "ignores failures":
		return nil
	case "blames the message":
		refused = true
	case "blames the server":
		refused = false
	case "blames the first message":
		i = 0
	case "sends past a refusal":
		for _, m := range batch[i+1:] {
			_ = d.send(conn, m)
		}
	}
	if !refused {
		err = inbox.Unavailable(err)
	}
	return inbox.FailedAt(i, err)
}

func lineTarget(t *testing.T, promise Promise, fault string) Target {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	s := &lineServer{dropsRepeats: promise == Once && fault != "repeats"}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go s.serve(conn)
		}
	}()
	return Target{
		Addr: listener.Addr().String(), Promise: promise, Secrets: []string{linePassword},
		Open: func(addr string) (bridge.Destination, error) {
			return &lineDestination{addr: addr, fault: fault, run: rand.Text()}, nil
		},
		Effects: func() []Effect {
			s.mu.Lock()
			defer s.mu.Unlock()
			return slices.Clone(s.effects)
		},
		Refuse: func(m *outbox.Message) func() {
			s.refuse(string(m.Data))
			return func() { s.refuse("") }
		},
	}
}

func TestASoundDestinationPasses(t *testing.T) {
	t.Parallel()
	Destination(t, func(t *testing.T) Target { return lineTarget(t, Once, "") })
}

// complaints keeps a case's failures from the test that expects them.
type complaints struct {
	testing.TB
	text *testlog.Buffer
}

func (c complaints) Errorf(format string, args ...any) { fmt.Fprintf(c.text, format, args...) }

func (c complaints) Fatalf(format string, args ...any) {
	c.Errorf(format, args...)
	runtime.Goexit()
}

func TestEachFaultOfADestinationIsFound(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		fault     string
		promise   Promise
		run       func(*delivery)
		complaint string
	}{
		{"reverses a batch", AtLeastOnce, deliverInOrder, "out of order"},
		{"has one ID for all", StableID, deliverInOrder, "share the ID"},
		{"repeats", Once, killAtEachStep, "took effect twice"},
		{"repeats", Once, loseEachReply, "took effect twice"},
		{"makes new IDs after a start", StableID, killAtEachStep, "changed its ID"},
		{"ignores failures", AtLeastOnce, loseEachReply, "other messages took effect"},
		{"ignores failures", AtLeastOnce, laterOutage, "did not wait"},
		{"ignores failures", AtLeastOnce, refuseWithoutKey, "got 0 dead"},
		{"blames the message", Once, loseEachReply, "no fault of its own"},
		{"blames the message", Once, outageFromTheStart, "did not wait"},
		{"blames the server", Once, refuseWithKey, "got 0 dead"},
		{"blames the first message", Once, refuseWithKey, "as the one dead letter"},
		{"sends past a refusal", Once, refuseWithKey, "other messages took effect"},
		{"shows its password", Once, laterOutage, "the secret"},
	} {
		t.Run(c.fault, func(t *testing.T) {
			t.Parallel()
			var text testlog.Buffer
			t.Cleanup(func() {
				if text.Count(c.complaint) == 0 {
					t.Errorf("the suite said %q, want %q", text.String(), c.complaint)
				}
			})
			d := newDelivery(complaints{t, &text}, lineTarget(t, c.promise, c.fault))
			d.lag = 0
			var running sync.WaitGroup
			running.Go(func() { c.run(d) })
			running.Wait()
		})
	}
}
