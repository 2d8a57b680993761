package enrol

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/internal/subject"
)

const (
	// maxStrangers limits the names on the list that the hub does not know, since
	// anybody can make those up. The names that it knows always find room.
	maxStrangers = 1000
	// refusalTime is how long a name stays on the list after its last try.
	refusalTime = time.Hour
)

// refusals lists the names whose logins the gate has refused lately.
type refusals struct {
	log *slog.Logger

	mu        sync.Mutex
	byName    map[string]refusal
	strangers int
	swept     time.Time
	overflown bool                         // a stranger found no room since the list last had some
	total     map[api.RefusalReason]uint64 // since the start, listed or not
}

// refusal has no Count once its name has logged in. It stays, so that the log
// does not tell of an old board anew each time that its successor connects.
type refusal struct {
	api.Refusal
	stranger bool // it counts in refusals.strangers
}

func newRefusals(log *slog.Logger) *refusals {
	total := map[api.RefusalReason]uint64{api.NotEnrolled: 0, api.OtherLogin: 0}
	return &refusals{log: log, byName: map[string]refusal{}, total: total}
}

// shownName makes any user name short, printable and different from a node's name.
func shownName(user string) string {
	if subject.CheckName(user) == nil {
		return user
	}
	return strconv.QuoteToASCII(user[:min(len(user), subject.MaxNameLen)])
}

// add notes a refused login, and logs it if it is the name's first for that reason.
func (r *refusals) add(user string, why api.RefusalReason) {
	name, now := shownName(user), time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.total[why]++
	if now.Sub(r.swept) >= time.Minute {
		r.sweep(now)
	}
	entry, listed := r.byName[name]
	if !listed && why == api.NotEnrolled {
		if r.strangers == maxStrangers {
			r.noteOverflow()
			return
		}
		entry.stranger = true
		r.strangers++
	}
	if entry.Reason != why {
		r.log.Warn("a login is refused", "name", name, "cause", why.Explain())
		entry.Count = 0
	}
	entry.Refusal = api.Refusal{Name: name, Reason: why, Count: entry.Count + 1, Last: now}
	r.byName[name] = entry
}

func (r *refusals) noteOverflow() {
	if !r.overflown {
		r.log.Warn("so many names are refused that further ones are only counted", "listed", maxStrangers)
	}
	r.overflown = true
}

// sweep forgets the names that have stopped trying.
func (r *refusals) sweep(now time.Time) {
	r.swept = now
	for name, entry := range r.byName {
		if now.Sub(entry.Last) < refusalTime {
			continue
		}
		delete(r.byName, name)
		if entry.stranger {
			r.strangers, r.overflown = r.strangers-1, false
		}
	}
}

// admitted takes a name off the list until it is refused again.
func (r *refusals) admitted(user string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if entry, listed := r.byName[user]; listed {
		entry.Count = 0
		r.byName[user] = entry
	}
}

// Refused lists, by name, who was refused within the last hour and has not logged
// in since. It also returns the number of all refusals since the start. Both are
// empty beside another's server.
func (h *Hub) Refused() (list []api.Refusal, total map[api.RefusalReason]uint64) {
	if h.gate == nil {
		return nil, nil
	}
	return h.gate.refusals.snapshot()
}

func (r *refusals) snapshot() (list []api.Refusal, total map[api.RefusalReason]uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sweep(time.Now())
	for _, entry := range r.byName {
		if entry.Count > 0 {
			entry.Last = entry.Last.UTC()
			list = append(list, entry.Refusal)
		}
	}
	slices.SortFunc(list, func(a, b api.Refusal) int { return cmp.Compare(a.Name, b.Name) })
	return list, maps.Clone(r.total)
}
