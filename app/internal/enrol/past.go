package enrol

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
)

// A node must never run a command that was committed before its enrolment. The
// floor in its join file sees to that only in the stream that it was taken from,
// and the hub sends commands again when that stream is lost. So each enrolment
// also records which commands are older, by their IDs, which survive a resend.
// The gate hides those from the node (screen.go). Beside another's server the hub
// can only withhold them (withhold.go).

// Outbox is what a hub needs of the outbox that holds its commands.
type Outbox interface {
	LastIDs(context.Context) (committed, sent []string, err error)
	List(context.Context, outbox.Query) (outbox.Page, error)
}

// past says which commands are older than an enrolment.
type past struct {
	Committed lastNumbers `json:"committed,omitempty"`
	// Sent is the part of Committed that was not pending any more.
	Sent lastNumbers `json:"sent,omitempty"`
	// Guessed is when this was worked out from dates, for an enrolment that an
	// earlier release stored. What the stream had by then is left to the floor,
	// which is exact.
	Guessed time.Time `json:"guessed,omitzero"`
}

// lastNumbers holds the number of the last message in each series.
type lastNumbers map[string]uint64

func lastNumbersOf(list []string) lastNumbers {
	last := lastNumbers{}
	for _, text := range list {
		if id, ok := ids.Parse(text); ok {
			last.raise(id.Series.String(), id.N)
		}
	}
	return last
}

func (l lastNumbers) raise(series string, n uint64) { l[series] = max(l[series], n) }

func (l lastNumbers) covers(id ids.ID) bool { return id.N <= l[id.Series.String()] }

// UseOutbox must come before Serve and Enroll, and before the outbox runs. It
// works out the past of the enrolments that lack one. If that cannot be saved, as
// on a full disk, it holds for this run.
func (h *Hub) UseOutbox(ctx context.Context, out Outbox) error {
	h.outbox = out
	nodes := h.registry.withoutPast()
	if len(nodes) == 0 {
		return nil
	}
	if err := guessPasts(ctx, out, nodes); err != nil {
		return fmt.Errorf("find the commands that are older than each enrolment: %w", err)
	}
	if err := h.registry.replace(ctx, nodes); err != nil {
		h.log.Warn("the hub could not save which commands are older than each enrolment, and tries again at its next start", "error", err)
	}
	return nil
}

// pastOfNow returns the past of a node that is enrolled now. With no outbox it is
// left for UseOutbox to work out.
func (h *Hub) pastOfNow(ctx context.Context) (*past, error) {
	if h.outbox == nil {
		return nil, nil
	}
	committed, sent, err := h.outbox.LastIDs(ctx)
	return &past{Committed: lastNumbersOf(committed), Sent: lastNumbersOf(sent)}, err
}

// guessPasts gives each enrolment a past, in one pass over the outbox. Their dates
// have whole seconds, and a command of the same second counts as older.
func guessPasts(ctx context.Context, out Outbox, nodes map[string]enrolment) error {
	end := func(name string) time.Time { return nodes[name].At.Add(time.Second) }
	names := slices.SortedFunc(maps.Keys(nodes), func(a, b string) int { return end(a).Compare(end(b)) })
	firstAfter := make([]lastNumbers, len(names)) // the commands that each is the first enrolment after
	for i := range firstAfter {
		firstAfter[i] = lastNumbers{}
	}
	for _, state := range []outbox.State{"", outbox.Dead} {
		q := outbox.Query{State: state, Until: end(names[len(names)-1]), Limit: 1000}
		for more := true; more; more = q.After != "" {
			page, err := out.List(ctx, q)
			if err != nil {
				return err
			}
			for _, r := range page.Records {
				i, _ := slices.BinarySearchFunc(names, r.Enqueued.Add(1), func(name string, t time.Time) int { return end(name).Compare(t) })
				if id, ok := ids.Parse(r.ID); ok && i < len(names) {
					firstAfter[i].raise(id.Series.String(), id.N)
				}
			}
			q.After = page.Next
		}
	}
	now, older := time.Now().UTC(), lastNumbers{}
	for i, name := range names {
		older = maps.Clone(older)
		for series, n := range firstAfter[i] {
			older.raise(series, n)
		}
		node := nodes[name]
		node.Past = &past{Committed: older, Sent: older, Guessed: now}
		nodes[name] = node
	}
	return nil
}

// withoutPast returns the intact enrolments that an earlier release stored.
func (r *Registry) withoutPast() map[string]enrolment {
	r.mu.RLock()
	defer r.mu.RUnlock()
	nodes := maps.Clone(r.nodes)
	maps.DeleteFunc(nodes, func(_ string, e enrolment) bool { return e.Past != nil || e.Hash == nil })
	return nodes
}

// replace takes the enrolments into use, even if they cannot be saved.
func (r *Registry) replace(ctx context.Context, nodes map[string]enrolment) error {
	r.mu.Lock()
	maps.Copy(r.nodes, nodes)
	r.mu.Unlock()
	return r.update(ctx, func(keys store.Keys) error {
		for name, node := range nodes {
			text, err := json.Marshal(node)
			if err == nil {
				err = keys.Put(layout.EnrolmentKey(name), text)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}
