package httpapi

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/internal/enrol"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/outbox"
)

// maxStrangers limits the names that one answer warns of, and those that the
// log tells of within noticeTime.
const maxStrangers = 10

// addressees knows the names that a hub can send to. Any other name is a stranger,
// and whoever publishes to it is warned. On a node it warns of nothing.
type addressees struct {
	hub      *enrol.Hub
	reported func() []app.Member
	laneOf   func(outbox.Message) (outbox.Lane, error)
	log      *slog.Logger

	mu sync.Mutex
	// known spares most publishes a copy of the whole fleet. A name that it
	// lacks may have come since, so it is read again before any warning.
	known map[string]bool
	// logged holds the strangers that the log has told of since loggedSince.
	logged      map[string]bool
	loggedSince time.Time
}

// enrolledOnly reports whether a node can connect only if it is enrolled.
func (a *addressees) enrolledOnly() bool { return a.hub.OwnsServer() && !a.hub.Open() }

// forget is called when a name has stopped being one to send to.
func (a *addressees) forget(name string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.known, name)
}

func (a *addressees) reread() {
	a.known = map[string]bool{wire.Everyone: true}
	for name := range a.hub.Enrolled() {
		a.known[name] = true
	}
	if !a.enrolledOnly() {
		for _, m := range a.reported() {
			a.known[m.Name] = true
		}
	}
}

// strangers returns the first few among the addressees of messages.
func (a *addressees) strangers(messages ...outbox.Message) (names []string) {
	if a.hub == nil {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	fresh := false
	for _, m := range messages {
		if lane, _ := a.laneOf(m); lane.Local { // Enqueue refuses an unknown lane.
			continue
		}
		name, _, _ := strings.Cut(m.Subject, ".")
		if !a.known[name] && !fresh {
			a.reread()
			fresh = true
		}
		if !a.known[name] && !slices.Contains(names, name) && len(names) < maxStrangers {
			names = append(names, name)
		}
	}
	return names
}

// warnings words what the publisher is told.
func (a *addressees) warnings(strangers []string) (warnings []string) {
	for _, name := range strangers {
		state := "is not enrolled"
		if !a.enrolledOnly() {
			state += " and has never reported"
		}
		warnings = append(warnings, fmt.Sprintf(`node %.80q %s, so what is sent to it may reach nobody: "edgepost fleet ls" lists the names`, name, state))
	}
	return warnings
}

// logSent is called once the messages to strangers are committed.
func (a *addressees) logSent(strangers []string) {
	for _, name := range strangers {
		if a.dueInLog(name) {
			a.log.Warn("a message was published to a node that is not enrolled, and may reach nobody", "node", name)
		}
	}
}

func (a *addressees) dueInLog(name string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if time.Since(a.loggedSince) >= noticeTime {
		a.logged, a.loggedSince = map[string]bool{}, time.Now()
	}
	if a.logged[name] || len(a.logged) >= maxStrangers {
		return false
	}
	a.logged[name] = true
	return true
}
