package inbox_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/store"
)

// The test binary runs as a node when these are set.
const (
	childDir    = "INBOX_TEST_DIR"
	childEngine = "INBOX_TEST_ENGINE"
	childKind   = "INBOX_TEST_KIND"
)

// childFailer ends the child, with a status that no kill gives.
type childFailer struct{}

func (childFailer) Helper() {}
func (childFailer) Fatalf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, format+"\n", args...)
	os.Exit(3)
}

// runChild handles routes r and other until nothing is left to do.
func runChild(dir string) {
	n := &node{t: childFailer{}, engine: os.Getenv(childEngine), dir: dir, cfg: inbox.Config{Name: "n1", Logger: quiet}}
	n.open()
	work := func(m inbox.Message) {
		switch {
		case string(m.Data) == "poison":
			self, err := os.FindProcess(os.Getpid())
			n.ok(errors.Join(err, self.Kill()))
			select {}
		case m.Subject == "s.slow":
			time.Sleep(10 * time.Millisecond)
		}
	}
	for _, r := range crashRoutes() {
		if os.Getenv(childKind) == "inside" {
			n.ok(n.Handle(r, func(ctx context.Context, tx tx, m inbox.Message) error {
				work(m)
				return n.record(ctx, tx, m)
			}))
			continue
		}
		if os.Getenv(childKind) == "batch" {
			n.ok(n.HandleBatch(r, func(ctx context.Context, batch []inbox.Message) error {
				for _, m := range batch {
					work(m)
				}
				return wholeBatches(n, n.recordOnce)(ctx, batch)
			}))
			continue
		}
		n.ok(n.HandleOutside(r, func(ctx context.Context, m inbox.Message) error {
			work(m)
			return n.db.Update(ctx, func(tx tx) error { return errors.Join(n.record(ctx, tx, m), n.Done(ctx, tx, m.Lease)) })
		}))
	}
	n.run()
	fmt.Println("running")
	for _, r := range crashRoutes() {
		n.until(r.Name, func(s inbox.RouteStatus) bool { return s.Pending+s.Processing == 0 })
	}
	n.shut()
	os.Exit(0)
}

// recordOnce stands for a service that knows a repeat by its idempotency key.
func (n *node) recordOnce(ctx context.Context, tx tx, m inbox.Message) error {
	data, err := n.db.Data(tx)
	if err != nil {
		return err
	}
	key := []byte("z" + m.IdempotencyKey)
	if _, err := data.Keys().Get(key); !errors.Is(err, store.ErrNotFound) {
		return err
	}
	return errors.Join(data.Keys().Put(key, nil), n.record(ctx, tx, m))
}

func crashRoutes() []inbox.Route {
	return []inbox.Route{
		{Name: "r", Subject: "s.*", Local: true, MaxAttempts: 1, Concurrency: 4},
		{Name: "other", Subject: "other", Local: true, MaxAttempts: 1, Concurrency: 4},
	}
}

// live runs the node as a process, and reports whether it finished. With a
// lifetime it is killed after that.
func (n *node) live(t *testing.T, kind string, lifetime time.Duration) (finished bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, os.Args[0])
	cmd.Env = append(os.Environ(), childDir+"="+n.dir, childEngine+"="+n.engine, childKind+"="+kind, "GORACE=atexit_sleep_ms=0")
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	n.ok(err)
	n.ok(cmd.Start())
	if _, err := stdout.Read(make([]byte, 1)); err == nil && lifetime > 0 {
		defer time.AfterFunc(lifetime, func() { _ = cmd.Process.Kill() }).Stop()
	}
	err = cmd.Wait()
	if stderr.Len() > 0 || ctx.Err() != nil {
		t.Fatalf("the node failed or hung: %v: %s", err, &stderr)
	}
	return err == nil
}

func onKinds(t *testing.T, test func(t *testing.T, n *node, kind string)) {
	t.Parallel()
	for _, kind := range []string{"inside", "outside", "batch"} {
		t.Run(kind, func(t *testing.T) {
			onEngines(t, func(t *testing.T, n *node) {
				n.open()
				for _, r := range crashRoutes() {
					n.ok(n.Register(r))
				}
				test(t, n, kind)
			})
		})
	}
}

func (n *node) wroteInAnyOrder(want []string) {
	n.t.Helper()
	if got := slices.Sorted(slices.Values(n.journal())); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		n.t.Fatalf("the journal holds %q, want %q", got, want)
	}
}

func TestMessageThatKillsTheProcessAloneBecomesADeadLetter(t *testing.T) {
	onKinds(t, func(t *testing.T, n *node, kind string) {
		want := numbers(40)
		for i, text := range want {
			if i == 9 {
				n.deliver(msg("poison"))
			}
			n.deliver(on([]string{"s.x", "other"}[i%2], msg(text)))
		}
		n.shut()
		deaths := 0
		for !n.live(t, kind, 0) {
			deaths++
			if deaths > 12 {
				t.Fatal("the node is in a crash loop")
			}
		}
		n.open().wroteInAnyOrder(want)
		dead := n.deadLetters()
		if len(dead) != 1 || dead[0].Size != len("poison") || !strings.Contains(dead[0].Errors[0], "died 3 times") {
			t.Errorf("after %d deaths the dead letters are %+v", deaths, dead)
		}
	})
}

func TestKillsAtRandomMomentsBlameNoMessage(t *testing.T) {
	onKinds(t, func(t *testing.T, n *node, kind string) {
		want := numbers(80)
		for i, text := range want {
			n.deliver(on("s.slow", keyed(text, fmt.Sprint(i%7))))
		}
		n.shut()
		// Most lives end inside a handler, often the same one.
		random := rand.New(rand.NewPCG(1, 2))
		for range 15 {
			n.live(t, kind, time.Duration(1+random.IntN(14))*time.Millisecond)
		}
		if !n.live(t, kind, 0) {
			t.Fatal("the node died with nobody killing it")
		}
		n.open().reach(counts{done: 80})
		n.wroteInAnyOrder(want)
	})
}

func TestSecondInboxIsLockedOutUntilClose(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		db := store.DB[tx](n.open().db)
		_, err := inbox.New(db, nil, n.cfg)
		n.is(err, store.ErrLocked)
		n.ok(n.Close())
		n.is(n.Run(t.Context()), store.ErrClosed)
		_, err = inbox.New(db, nil, inbox.Config{Name: "bad name"})
		n.is(err, store.ErrInvalid)
		_, err = inbox.New(db, nil, n.cfg)
		n.ok(err)
	})
}

// onTrial has the process die so many times over a message, and then runs the
// node here with a handler that is still busy with it when onTrial returns.
func (n *node) onTrial(t *testing.T, kind string, deaths int) (finish func()) {
	n.deliver(msg("poison"))
	n.shut()
	for range deaths {
		if n.live(t, kind, 0) {
			t.Fatal("the node survived")
		}
	}
	busy, release := make(chan struct{}), make(chan struct{})
	work := func(ctx context.Context, _ inbox.Message) error {
		close(busy)
		<-release
		return ctx.Err()
	}
	routes := crashRoutes()
	n.open()
	switch kind {
	case "inside":
		n.ok(n.Handle(routes[0], func(ctx context.Context, _ tx, m inbox.Message) error { return work(ctx, m) }))
	case "batch":
		n.ok(n.HandleBatch(routes[0], func(ctx context.Context, batch []inbox.Message) error { return work(ctx, batch[0]) }))
	default:
		n.ok(n.HandleOutside(routes[0], work))
	}
	n.ok(n.Handle(routes[1], n.record))
	n.run()
	<-busy
	finish = sync.OnceFunc(func() { close(release) })
	t.Cleanup(finish)
	return finish
}

func TestAFirstTrialNamesItselfAndHoldsBackNoOtherRoute(t *testing.T) {
	onKinds(t, func(t *testing.T, n *node, kind string) {
		finish := n.onTrial(t, kind, map[string]int{"inside": 1, "outside": 2, "batch": 1}[kind])
		if own, other := n.status("r").Stalled, n.status("other").Stalled; !strings.Contains(own, "one at a time") || other != "" {
			t.Errorf("the route says %q, and the other %q", own, other)
		}
		if kind != "inside" { // An inside handler has the only write transaction.
			n.deliver(on("other", msg("a")))
			n.finished("other", 1)
		}
		finish()
		n.until("r", func(s inbox.RouteStatus) bool { return s.Done == 1 && s.Stalled == "" })
	})
}

func TestALaterTrialTellsTheRoutesThatItHoldsBack(t *testing.T) {
	onKinds(t, func(t *testing.T, n *node, kind string) {
		finish := n.onTrial(t, kind, map[string]int{"inside": 2, "outside": 3, "batch": 2}[kind])
		if got := n.status("other").Stalled; !strings.Contains(got, "route r tries a message alone") {
			t.Errorf("the other route says %q", got)
		}
		finish()
		n.reach(counts{done: 1})
		n.until("other", func(s inbox.RouteStatus) bool { return s.Stalled == "" })
	})
}
