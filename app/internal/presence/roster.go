package presence

import (
	"encoding/json"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/store"
)

// maxMembers bounds a hub's memory where anyone may report under any name.
const maxMembers = 100_000

// memberKeys starts the key of each member, which ends in its name.
var memberKeys = []byte{layout.Fleet, 'm'}

// Member is the stored form of app.Member.
type Member struct {
	Name        string    `json:"name"`
	Online      bool      `json:"online"`
	LastContact time.Time `json:"last_contact,omitzero"`
	Twins       bool      `json:"twins,omitempty"`
	Report
	// FirstContact is zero if an earlier release heard of the node first.
	FirstContact time.Time `json:"first_contact,omitzero"`
	Taken        taken     `json:"taken,omitempty"`
}

// roster holds the last report of each node of a fleet.
type roster struct {
	log *slog.Logger

	mu      sync.Mutex
	entries map[string]*rosterEntry
}

type rosterEntry struct {
	member  Member
	unsaved bool
	// runs are the last two processes that reported under the name, the latest first.
	runs [2]runState
}

// runState is when one process last reported, and until when it counts as online.
type runState struct {
	run       string
	at, until time.Time
	// certain is true if this process has reported since the other one first did.
	certain bool
}

func (h runState) online() bool { return time.Now().Before(h.until) }

// hear takes a report, and returns true if the node should get a roll call. A new
// process under a name that is online is a restart or a twin. Only with a twin
// can the old process still answer.
func (r *roster) hear(name string, data []byte) (call bool) {
	var report reportSignal
	if len(data) > 4096 || json.Unmarshal(data, &report) != nil || subject.CheckName(name) != nil {
		return false
	}
	report.Version = wire.OneLine(report.Version[:min(len(report.Version), 64)])

	r.mu.Lock()
	defer r.mu.Unlock()
	e := r.entries[name]
	if e == nil {
		if len(r.entries) >= maxMembers {
			return false
		}
		e = &rosterEntry{member: Member{Name: name, FirstContact: time.Now()}}
		r.entries[name] = e
	}
	now := time.Now()
	this, other := runState{run: report.Run, at: now}, e.runs[0]
	if report.Next > 0 {
		this.until = now.Add(2*time.Duration(min(report.Next, 1<<30))*time.Second + 2*time.Minute)
	}
	twins := e.twins()
	switch report.Run {
	case e.runs[0].run:
		this.certain, other = e.runs[0].certain, e.runs[1]
	case e.runs[1].run:
		this.certain, other.certain = true, true
	default:
		call, other.certain = other.online(), false
	}
	e.runs = [2]runState{this, other}
	if report.Taken != nil {
		e.member.Taken = report.Taken
	}
	e.member.Report, e.member.LastContact, e.unsaved = report.Report, now, true
	if !twins && e.twins() {
		r.log.Warn("two live nodes use one name, so both run its commands: give each its own", "node", name)
	}
	return call
}

func (e *rosterEntry) twins() bool {
	return e.runs[0].certain && e.runs[1].certain && e.runs[0].online() && e.runs[1].online()
}

func (r *roster) members() []Member {
	r.mu.Lock()
	defer r.mu.Unlock()
	members := make([]Member, 0, len(r.entries))
	for _, name := range slices.Sorted(maps.Keys(r.entries)) {
		e := r.entries[name]
		m := e.member
		m.Online, m.Twins = e.runs[0].online() || e.runs[1].online() && e.runs[1].certain, e.twins()
		members = append(members, m)
	}
	return members
}

func (r *roster) has(name string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.entries[name] != nil
}

// eachSilent calls fn for the runs that seem online, and were last heard
// before since.
func (r *roster) eachSilent(since time.Time, fn func(h *runState, doubtful bool)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range r.entries {
		for i := range e.runs {
			if h := &e.runs[i]; h.online() && h.at.Before(since) {
				fn(h, i > 0 && !h.certain)
			}
		}
	}
}

// awaited reports whether an answer to a roll call is outstanding.
func (r *roster) awaited(since time.Time) (awaited bool) {
	r.eachSilent(since, func(_ *runState, doubtful bool) { awaited = awaited || !doubtful })
	return awaited
}

func (r *roster) giveUp(since time.Time) {
	r.eachSilent(since, func(h *runState, _ bool) { h.until = time.Time{} })
}

func (r *roster) hasUnsaved() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range r.entries {
		if e.unsaved {
			return true
		}
	}
	return false
}

func (r *roster) takeUnsaved() (unsaved []Member) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range r.entries {
		if e.unsaved {
			e.unsaved, unsaved = false, append(unsaved, e.member)
		}
	}
	return unsaved
}

func (r *roster) forget(keys store.Keys, name string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.entries, name)
	return keys.Delete(memberKey(name))
}

func memberKey(name string) []byte { return append(slices.Clip(memberKeys), name...) }

// save chooses what to store within the transaction, so that it cannot bring
// back a node that was forgotten while it waited to write.
func (r *roster) save(keys store.Keys) error {
	for _, m := range r.takeUnsaved() {
		value, err := json.Marshal(m)
		if err != nil {
			return err
		}
		if err := keys.Put(memberKey(m.Name), value); err != nil {
			return err
		}
	}
	return nil
}

func (r *roster) load(keys store.Keys) error {
	r.entries = map[string]*rosterEntry{}
	for e, err := range intx.Under(keys, memberKeys) {
		if err != nil {
			return err
		}
		var m Member
		if !e.Damaged && json.Unmarshal(e.Value, &m) == nil {
			r.entries[m.Name] = &rosterEntry{member: m}
		}
	}
	return nil
}
