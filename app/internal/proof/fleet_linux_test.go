package proof

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"flag"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/internal/enrol"
	"github.com/edgepost/edgepost/app/internal/joinfile"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/history"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/transport/jetstream"
)

var (
	nodes       = flag.Int("nodes", 50, "nodes in the fleet")
	nodeBacklog = flag.Int("node-backlog", 20, "messages that each node of the fleet comes back with")
)

// paysForAPack is enough small messages for a pack on a compressed stream.
const paysForAPack = 130

// lastMark ends the name of a node's last message, which the hub answers with
// the node's command.
const lastMark = ".last"

func isLast(name string) bool { return strings.HasSuffix(name, lastMark) }

// A fleetNode runs in the test's own process.
type fleetNode struct {
	program
	joinfile.File
	link   *jetstream.Link
	writes []history.Write
}

// goOffline leaves the node with a backlog, in a store that is opened afresh.
func (n *fleetNode) goOffline(ctx context.Context, engine, path string, backlog int) error {
	p, err := openProgram(engine, path, true)
	if err != nil {
		return err
	}
	err = p.join(nil, app.Config{Name: n.Node, Role: app.RoleNode, Logger: quiet}, nil)
	for i := 0; i < backlog && err == nil; i++ {
		w := history.Write{Name: fmt.Sprint(n.Node, ".", i), Outcome: history.Acknowledged, Lane: history.Lane{Sender: n.Node}}
		if i == backlog-1 {
			w.Name += lastMark
		}
		w.ID, err = p.write(ctx, write{name: w.Name, padding: 100})
		n.writes = append(n.writes, w)
	}
	if err := errors.Join(err, p.Close()); err != nil {
		return err
	}
	if p, err = openProgram(engine, path, true); err == nil {
		n.program = p
	}
	return err
}

func (n *fleetNode) close() {
	if n.link != nil {
		n.link.Close()
	}
	if n.program != nil {
		n.Close()
	}
}

func offlineFleet(t *testing.T, joins []joinfile.File, backlog int) (all []*fleetNode) {
	dir, turns, errs := t.TempDir(), make(chan struct{}, 16), make([]error, len(joins))
	var filling sync.WaitGroup
	for i, join := range joins {
		n, engine := &fleetNode{File: join}, "bolt"
		if i%5 == 0 { // with SQLite for all, one process would run out of descriptors
			engine = "sqlite"
		}
		all = append(all, n)
		t.Cleanup(n.close)
		turns <- struct{}{}
		filling.Go(func() {
			errs[i] = n.goOffline(t.Context(), engine, filepath.Join(dir, n.Node), backlog)
			<-turns
		})
	}
	filling.Wait()
	must(t, cmp.Or(errs...))
	return all
}

// comeBack runs the node until ctx ends, and calls commanded from its handler.
func (n *fleetNode) comeBack(ctx context.Context, packed bool, commanded func()) (err error) {
	var opts jetstream.Options
	if err := n.Apply(&opts); err != nil {
		return err
	}
	if packed {
		opts.Pack = n.Packing(n.Node)
	}
	n.link, err = jetstream.Dial(n.URLs[0], opts)
	if err != nil {
		return err
	}
	cfg := app.Config{Name: n.Node, Role: app.RoleNode, Logger: quiet, Inbox: inbox.Config{Floor: n.Position()}}
	if err := n.join(n.link, cfg, func(string) bool { commanded(); return false }); err != nil {
		return err
	}
	return n.Run(ctx)
}

func TestAFleetThatComesBackAtOnceDrainsAndGetsItsCommands(t *testing.T) {
	t.Parallel()
	plainAndPacked(t, func(t *testing.T, packed bool) {
		hub := newProcess(t, spec{Part: fleetHub, Engine: "sqlite", Nodes: *nodes, Packed: packed})
		hub.listen()
		launched := time.Now()
		hub.start()
		ready := hub.awaitReady()
		idle, enrolment := hub.peakMemory(), time.Since(launched)

		backlog := *nodeBacklog
		if packed {
			backlog = max(backlog, paysForAPack)
		}
		all := offlineFleet(t, ready.Joins, backlog)
		t.Logf("enrolment took %v, and filling the stores %v", enrolment, time.Since(launched)-enrolment)

		began, commanded := time.Now(), make(chan time.Duration, len(all))
		stop := wait.Run(t, func(ctx context.Context) error {
			var running sync.WaitGroup
			for _, n := range all {
				running.Go(func() {
					if err := n.comeBack(ctx, packed, sync.OnceFunc(func() { commanded <- time.Since(began) })); err != nil {
						t.Errorf("%s: %v", n.Node, err)
					}
				})
			}
			running.Wait()
			return nil
		})
		var times []time.Duration
		for range all {
			select {
			case took := <-commanded:
				times = append(times, took.Round(10*time.Millisecond))
			case <-time.After(2 * wait.Patience):
				t.Fatalf("%d of %d nodes are starved; the hub: %+v", len(all)-len(times), len(all), *hub.status())
			}
		}
		slices.Sort(times)
		t.Logf("%d nodes with %d messages each had their commands after %v (first), %v (median) and %v (last); the hub's memory rose from %d to %d MB",
			len(all), backlog, times[0], times[len(times)/2], times[len(times)-1], idle/1e6, hub.peakMemory()/1e6)

		for _, n := range all {
			wait.Until(t, n.Node+" has drained", func() bool {
				s, err := n.Status(t.Context())
				must(t, err)
				return s.Outbox.Pending == 0 && s.Inbox[route].Done > 0
			})
		}
		stop()
		hub.wantPacks()
		judgeFleet(t, hub, ready.Operator, all)
	})
}

func asOperator(operator enrol.Credential) []nats.Option {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(operator.CA))
	return []nats.Option{nats.Secure(&tls.Config{RootCAs: roots}), nats.UserInfo(operator.User, operator.Password)}
}

func judgeFleet(t *testing.T, hub *process, operator enrol.Credential, all []*fleetNode) {
	stream := func(name string) map[string][]history.Arrival {
		found := arrivals(t, operator.URLs[0], name, asOperator(operator)...)
		return map[string][]history.Arrival{name: found}
	}
	up := history.History{Streams: stream("UP")}
	up.Receivers = map[string]history.Receiver{"hub": {Effects: hub.ask("take").Rows.Effects, InOrder: true}}
	down := history.History{Streams: stream("DOWN"), Receivers: map[string]history.Receiver{}}
	for _, n := range all {
		rows, err := n.take(t.Context())
		must(t, err)
		up.Writes, up.State = append(up.Writes, n.writes...), append(up.State, rows.State...)
		down.Receivers[n.Node] = history.Receiver{Effects: rows.Effects}
	}
	for _, w := range up.Writes {
		if isLast(w.Name) {
			down.Writes = append(down.Writes, history.Write{Name: w.Name, Outcome: history.Acknowledged, Stateless: true, To: w.Lane.Sender})
		}
	}
	must(t, history.Check(up))
	must(t, history.Check(down))
}
