package bridge

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"
)

const (
	// A stall that comes back within calm is the same stall, as when an outbox drains
	// slowly, and is not logged again.
	calm = 30 * time.Second
	// Dead letters are logged at most this often.
	deadInterval = time.Minute
	// shownStalls is how many of a source's stalls its status spells out.
	shownStalls = 5
)

// stallKey is what stalls: a part that the source names, or a step of the frame.
type stallKey struct{ part, step string }

var (
	ofRead   = stallKey{step: "read"}
	ofCommit = stallKey{step: "commit"}
)

type stall struct {
	cause string
	// ended is set once the stall is over, and forgets it after the calm.
	ended *time.Timer
}

// report tells the log and the status what holds a source up, and of its dead letters.
type report struct {
	log *slog.Logger

	mu     sync.Mutex
	stalls map[stallKey]*stall
	// muted runs while dead letters are only counted, in unlogged.
	muted    *time.Timer
	unlogged uint64
	lastDead string
}

func newReport(log *slog.Logger) *report {
	return &report{log: log, stalls: map[stallKey]*stall{}}
}

// stall records why of does not move, or with a nil cause that it does.
func (r *report) stall(of stallKey, cause error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if cause == nil {
		r.end(of)
		return
	}
	text := cause.Error()
	if of.part != "" {
		text = of.part + ": " + text
	}
	old := r.stalls[of]
	r.stalls[of] = &stall{cause: text}
	if old != nil && old.ended != nil {
		old.ended.Stop()
	}
	if old != nil && withoutNumbers(old.cause) == withoutNumbers(text) {
		return
	}
	logTrouble(r.log.With("cause", text), "a source is stalled", cause)
}

// withoutNumbers leaves out what differs between two tellings of one cause.
func withoutNumbers(cause string) string {
	return strings.Join(strings.FieldsFunc(cause, unicode.IsDigit), "")
}

// end is called with mu held.
func (r *report) end(of stallKey) {
	s := r.stalls[of]
	if s == nil || s.ended != nil {
		return
	}
	s.ended = time.AfterFunc(calm, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.stalls[of] == s {
			delete(r.stalls, of)
			r.log.Info("a source's stall is over", "was", s.cause)
		}
	})
}

// readFailed also ends the stalls of the source's parts, which its next Read knows nothing of.
func (r *report) readFailed(cause error) {
	r.mu.Lock()
	for of := range r.stalls {
		if of.step == "" {
			r.end(of)
		}
	}
	r.mu.Unlock()
	r.stall(ofRead, cause)
}

// dead is told of n dead letters that were committed, and of the latest.
func (r *report) dead(n uint64, lastDead string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unlogged, r.lastDead = r.unlogged+n, lastDead
	if r.muted == nil {
		r.logDead()
	}
}

// logDead is called with mu held.
func (r *report) logDead() {
	if r.unlogged == 0 {
		return
	}
	r.log.Warn("records of a source became dead letters", "count", r.unlogged, "latest", r.lastDead)
	r.unlogged = 0
	r.muted = time.AfterFunc(deadInterval, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.muted = nil
		r.logDead()
	})
}

func (r *report) countsRead(c counts) {
	if c.damaged {
		r.log.Warn("a source's stored counts are damaged, and start again from zero")
	}
}

// stalled returns the causes of the stalls that last.
func (r *report) stalled() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	var whole, parts []string
	for of, s := range r.stalls {
		switch {
		case s.ended != nil:
		case of.step != "":
			whole = append(whole, s.cause)
		default:
			parts = append(parts, s.cause)
		}
	}
	slices.Sort(whole)
	slices.Sort(parts)
	all := slices.Concat(whole, parts)
	if more := len(all) - shownStalls; more > 0 {
		all = append(all[:shownStalls], fmt.Sprintf("and %d more", more))
	}
	return strings.Join(all, "; ")
}

// stop logs the dead letters that were only counted, and forgets all stalls.
func (r *report) stop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.logDead()
	if r.muted != nil {
		r.muted.Stop()
		r.muted = nil
	}
	clear(r.stalls)
}
