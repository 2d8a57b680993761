package sim

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/internal/testkit/history"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/transport"
)

// record is what was seen of a run.
type record struct {
	byName map[string]*message
	gaps   []gap

	notes    sync.Mutex // goroutines log and fail at any time, outside the scheduler
	lines    []string
	failures []error
	seen     map[string]int // how often each kind of thing happened
}

// message is a write, with what the world did to it.
type message struct {
	history.Write
	// forfeit says that the broker lost it after syncing it, when its sender
	// need no longer have had it.
	forfeit bool
}

// gap is a range that a sender reported as missing for good.
type gap struct {
	sender string
	outbox.Gap
}

// The name in a payload lies between these, which no record has by chance.
const nameStart, nameEnd = "<name:", ">"

func nameIn(b []byte) string {
	_, b, _ = bytes.Cut(b, []byte(nameStart))
	b, _, _ = bytes.Cut(b, []byte(nameEnd))
	return string(b)
}

func (w *world) trace(format string, args ...any) {
	if w.options.tracing {
		w.record.notes.Lock()
		defer w.record.notes.Unlock()
		w.record.lines = append(w.record.lines, fmt.Sprintf("%12v ", time.Since(w.began))+fmt.Sprintf(format, args...))
	}
}

func (w *world) saw(what string) {
	w.trace("* %s", what)
	w.record.notes.Lock()
	defer w.record.notes.Unlock()
	w.record.seen[what]++
}

func (w *world) failf(format string, args ...any) {
	err := fmt.Errorf(format, args...)
	w.trace("FAILURE: %v", err)
	w.record.notes.Lock()
	defer w.record.notes.Unlock()
	w.record.failures = append(w.record.failures, err)
}

func (r *record) err() error {
	r.notes.Lock()
	defer r.notes.Unlock()
	return errors.Join(r.failures...)
}

// noteDeadLetters finds them as the only messages in the outbox's key space.
func (m *machine) noteDeadLetters() {
	for _, c := range m.disk.Load().keys.between(string(layout.Outbox), string(layout.Outbox+1)) {
		if msg := m.world.record.byName[nameIn(c.value)]; msg != nil && !msg.Parked {
			msg.Parked, m.parked = true, true
			m.world.trace("%s is a dead letter", msg.Name)
		}
	}
}

// noteStoring excuses a replay that gets ahead of a lost original.
func (w *world) noteStoring(s *stream, m transport.Message) {
	name := nameIn(m.Data)
	w.trace("stream %s of %d takes %s %v", s.name, s.last(), name, m.Headers)
	if isReplay(m) && !slices.ContainsFunc(s.messages, func(old stored) bool { return nameIn(old.Data) == name }) {
		w.record.byName[name].Late = true
	}
}

// journal is a process's [slog.Handler].
type journal struct {
	world   *world
	process *process
}

func (j journal) Enabled(_ context.Context, l slog.Level) bool {
	return j.world.options.tracing || l >= slog.LevelWarn
}
func (j journal) WithAttrs([]slog.Attr) slog.Handler { return j }
func (j journal) WithGroup(string) slog.Handler      { return j }

func (j journal) Handle(_ context.Context, r slog.Record) error {
	if j.process.dead.Load() {
		return nil
	}
	attrs := map[string]string{}
	for a := range r.Attrs {
		attrs[a.Key] = a.Value.String()
	}
	j.world.saw("log: " + r.Message)
	j.world.trace("  %s %v", j.process.machine.name, attrs)
	// The status keeps only the latest gaps.
	if attrs["first"] != "" {
		lost := outbox.Gap{Lane: attrs["lane"], First: attrs["first"], Last: attrs["last"]}
		j.world.record.gaps = append(j.world.record.gaps, gap{j.process.machine.name, lost})
	}
	return nil
}
