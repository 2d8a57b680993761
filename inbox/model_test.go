package inbox_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/transport"
)

// Every run checks the same cases. The flags -rapid.seed and -rapid.checks
// pick others.
func TestMain(m *testing.M) {
	if dir := os.Getenv(childDir); dir != "" {
		runChild(dir)
	}
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "40", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

func scratchNode(t *testing.T, rt *rapid.T, engine string) *node {
	return &node{t: rt, engine: engine, dir: t.TempDir(), cfg: inbox.Config{Name: "n1", Logger: quiet}}
}

// event is a message as the model sees it. Its handler fails until the given
// attempt.
type event struct {
	name, sender, key string
	version, fails    int
	tries             int
}

func (e event) line() string { return e.sender + "/" + e.key }

const modelAttempts = 3

// model is an inbox as plain as can be: it does at once all that can be done.
type model struct {
	versions inbox.Versions
	seen     map[string]bool
	lines    map[string][]*event
	dead     map[string]*event // by name
	last     map[string]int
	applied  []string
	skipped  uint64
}

func (m *model) receive(e event) {
	stale := m.versions == inbox.Strict && e.key != "" && e.version <= m.last[e.line()]
	repeat := m.seen[e.name]
	m.seen[e.name] = true
	if repeat || stale {
		m.skipped++
		return
	}
	if e.key == "" {
		m.attempt(&e)
		return
	}
	m.lines[e.line()] = append(m.lines[e.line()], &e)
	m.drain(e.line())
}

func (m *model) attempt(e *event) {
	e.tries += modelAttempts
	if e.fails >= e.tries {
		m.dead[e.name] = e
		return
	}
	m.applied = append(m.applied, e.line()+" "+e.name)
	m.last[e.line()] = max(m.last[e.line()], e.version)
}

func (m *model) drain(line string) {
	for len(m.lines[line]) > 0 {
		for _, e := range m.dead {
			if e.key != "" && e.line() == line {
				return
			}
		}
		if m.versions == inbox.Strict {
			slices.SortStableFunc(m.lines[line], func(a, b *event) int { return a.version - b.version })
			if m.lines[line][0].version > m.last[line]+1 {
				return
			}
		}
		e := m.lines[line][0]
		m.lines[line] = m.lines[line][1:]
		if m.versions != inbox.IgnoreVersions && e.version <= m.last[line] {
			m.skipped++
		} else {
			m.attempt(e)
		}
	}
}

func (m *model) counts() counts {
	c := counts{done: uint64(len(m.applied)), duplicates: m.skipped, dead: uint64(len(m.dead))}
	for _, line := range m.lines {
		c.waiting += uint64(len(line))
	}
	c.pending = c.waiting
	return c
}

// inLineOrder sorts a journal so that only the order within each key counts.
func inLineOrder(journal []string) []string {
	journal = slices.Clone(journal)
	rank := func(s string) string {
		if line, _, _ := strings.Cut(s, " "); !strings.HasSuffix(line, "/") {
			return line
		}
		return s
	}
	slices.SortStableFunc(journal, func(a, b string) int { return strings.Compare(rank(a), rank(b)) })
	return journal
}

func TestInboxAgreesWithAModel(t *testing.T) {
	t.Parallel()
	for _, engine := range engines {
		for name, kinds := range map[string][]string{"singly": {"inside", "outside"}, "in batches": {"whole batches", "outcomes"}} {
			t.Run(engine+"/"+name, func(t *testing.T) {
				t.Parallel()
				rapid.Check(t, func(rt *rapid.T) {
					n := scratchNode(t, rt, engine)
					defer n.shut()
					checkAgainstModel(rt, n, rapid.SampledFrom(kinds).Draw(rt, "kind"))
				})
			})
		}
	}
}

// wholeBatches applies all messages of a batch or none, and does not say which has failed.
func wholeBatches(n *node, apply func(context.Context, tx, inbox.Message) error) func(context.Context, []inbox.Message) error {
	return func(ctx context.Context, batch []inbox.Message) error {
		return n.db.Update(context.WithoutCancel(ctx), func(tx tx) error {
			for _, msg := range batch {
				if err := apply(ctx, tx, msg); err != nil {
					return err
				}
			}
			return nil
		})
	}
}

// withOutcomes fails the messages that the model fails, leaves their followers untried,
// and passes the rest on.
func withOutcomes(next func(context.Context, []inbox.Message) error) func(context.Context, []inbox.Message) error {
	return func(ctx context.Context, batch []inbox.Message) error {
		var good []inbox.Message
		outcomes, blocked := make(inbox.Outcomes, len(batch)), map[string]bool{}
		for i, msg := range batch {
			switch line := msg.Sender + "/" + msg.Key; {
			case blocked[line]:
				outcomes[i] = inbox.ErrNotTried
			case msg.Attempt <= len(msg.Data):
				outcomes[i], blocked[line] = errBoom, msg.Key != ""
			default:
				good = append(good, msg)
			}
		}
		if err := next(ctx, good); err != nil {
			return err
		}
		return outcomes
	}
}

func checkAgainstModel(rt *rapid.T, n *node, kind string) {
	ctx, stream := context.Background(), n.script()
	m := &model{seen: map[string]bool{}, lines: map[string][]*event{}, dead: map[string]*event{}, last: map[string]int{}}
	m.versions = rapid.SampledFrom([]inbox.Versions{inbox.IgnoreVersions, inbox.NewestWins, inbox.Strict}).Draw(rt, "versions")
	backlog := rapid.SampledFrom([]int{1, 4, 0}).Draw(rt, "backlog")
	r := route(func(r *inbox.Route) {
		r.Versions, r.MaxAttempts, r.MaxBacklog, r.Concurrency = m.versions, modelAttempts, backlog, 3
	})
	apply := func(_ context.Context, tx tx, msg inbox.Message) error {
		if err := n.write(tx, msg.Sender+"/"+msg.Key+" "+msg.Headers["Name"]); err != nil || msg.Attempt > len(msg.Data) {
			return err
		}
		if msg.Attempt == 2 {
			panic(errBoom)
		}
		return errBoom
	}
	restart := func() {
		n.open()
		switch kind {
		case "whole batches":
			n.ok(n.HandleBatch(r, wholeBatches(n, apply)))
		case "outcomes":
			n.ok(n.HandleBatch(r, withOutcomes(wholeBatches(n, apply))))
		case "outside":
			n.ok(n.HandleOutside(r, func(ctx context.Context, msg inbox.Message) error {
				return n.db.Batch(ctx, func(tx tx) error {
					if err := apply(ctx, tx, msg); err != nil {
						return err
					}
					return n.Done(ctx, tx, msg.Lease)
				})
			}))
		default:
			n.ok(n.Handle(r, apply))
		}
		n.run()
	}
	restart()

	var made, sent []event
	var wires []transport.Message
	send := func(e event, w transport.Message) {
		stream.publish(w)
		sent = append(sent, e)
		m.receive(e)
	}
	settle := func(*rapid.T) {
		if s := n.reach(m.counts()); s.Damaged > 0 {
			rt.Fatalf("the indexes disagree with the counters: %+v", s)
		}
		if got, want := inLineOrder(n.journal()), inLineOrder(m.applied); !slices.Equal(got, want) {
			rt.Fatalf("applied %q, want %q", got, want)
		}
	}
	pickDead := func(rt *rapid.T) (uint64, *event) {
		if len(m.dead) == 0 {
			rt.Skip("no dead letters")
		}
		settle(rt)
		dead := n.deadLetters()
		entry := dead[rapid.IntRange(0, len(dead)-1).Draw(rt, "dead letter")]
		e := m.dead[entry.Headers["Name"]]
		delete(m.dead, e.name)
		return entry.Seq, e
	}
	// Numbers are handed out in any order, so that ranges have holes.
	unused := rapid.Permutation(numbers(400)).Draw(rt, "numbers")
	nextID := func() string {
		next := unused[0]
		unused = unused[1:]
		return strings.TrimSuffix(id(1, 1), "1") + next
	}
	publish := func(rt *rapid.T) {
		if len(unused) == 0 {
			rt.Skip("no IDs left")
		}
		e := event{
			name:   fmt.Sprint("m", len(made)),
			sender: rapid.SampledFrom([]string{"x", "y"}).Draw(rt, "sender"),
			key:    rapid.SampledFrom([]string{"a", "a", "b", ""}).Draw(rt, "key"),
			fails:  rapid.SampledFrom([]int{0, 0, 0, 1, 2, 3, 4, 6}).Draw(rt, "fails"),
		}
		e.version = max(m.last[e.line()]+rapid.IntRange(0, 3).Draw(rt, "version"), 1)
		w := msg(strings.Repeat("!", e.fails), "Name", e.name, wire.From, e.sender, wire.Key, e.key, wire.Version, fmt.Sprint(e.version), wire.ID, nextID())
		switch rapid.IntRange(0, 2).Draw(rt, "identity") {
		case 1:
			w.Headers[wire.Event] = e.name
		case 2:
			w.Headers[wire.ID] = e.name
		}
		made, wires = append(made, e), append(wires, w)
		send(e, w)
	}
	rt.Repeat(map[string]func(*rapid.T){
		"publish": publish,
		"burst": func(rt *rapid.T) {
			for range min(4, len(unused)) {
				publish(rt)
			}
		},
		"repeat": func(rt *rapid.T) {
			if len(made) == 0 || len(unused) == 0 {
				rt.Skip("nothing to repeat")
			}
			i := rapid.IntRange(0, len(made)-1).Draw(rt, "message")
			w := wires[i]
			if w.Headers[wire.Event] != "" {
				w = msg("", wire.Event, w.Headers[wire.Event], wire.From, made[i].sender, wire.ID, nextID())
			}
			send(made[i], w)
		},
		"restart": func(*rapid.T) { restart() },
		"settle":  settle,
		"rewind": func(rt *rapid.T) {
			settle(rt)
			from := rapid.IntRange(0, len(sent)).Draw(rt, "from")
			n.ok(n.Rewind(ctx, "r", inbox.RewindOptions{Seq: uint64(from)}))
			for _, e := range sent[max(from, 1)-1:] {
				m.receive(e)
			}
		},
		"retry": func(rt *rapid.T) {
			seq, e := pickDead(rt)
			n.ok(n.RetryDead(ctx, "r", seq))
			m.attempt(e)
			m.drain(e.line())
			settle(rt)
		},
		"drop": func(rt *rapid.T) {
			seq, e := pickDead(rt)
			n.ok(n.DropDead(ctx, "r", seq))
			if m.versions == inbox.Strict {
				m.last[e.line()] = max(m.last[e.line()], e.version)
			}
			m.drain(e.line())
		},
	})
	settle(rt)
}
