package mqtt

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/edgepost/edgepost/app/internal/mqtt/client"
)

// Status describes a bridge.
type Status struct {
	// State is "up" once the broker has answered the subscription, else "down".
	State string `json:"state"`
	// Error says why it is down, or why messages are not moving.
	Error  string `json:"error,omitempty"`
	Broker string `json:"broker"`
	// Stalled says that the messages in hand cannot be committed.
	Stalled bool `json:"stalled"`
	// Warnings are sentences about the subscription, and about the last day's losses.
	Warnings []string `json:"warnings,omitempty"`
	// RefusedFilters counts the filters that the broker did not accept.
	RefusedFilters int `json:"refused_filters"`

	// These count messages since the start. Skipped ones were retained messages
	// that had been taken in before, and twins were copies for a second filter.
	// Echoes had gone out from this node.
	Enqueued uint64 `json:"enqueued"`
	Dead     uint64 `json:"dead"`
	Skipped  uint64 `json:"skipped"`
	Twins    uint64 `json:"twins"`
	Echoes   uint64 `json:"echoes"`
	// Oversized ones are among the dead, and trimmed ones, which lack some
	// property, among the enqueued.
	Oversized uint64 `json:"oversized"`
	Trimmed   uint64 `json:"trimmed"`
	// Dropped counts those that the broker is known to have dropped.
	Dropped uint64 `json:"dropped"`

	Connections  uint64 `json:"connections"`
	SessionsLost uint64 `json:"sessions_lost"`
}

const (
	queueSettings = "max_queued_messages and max_queued_bytes"

	// An incident stays in the status for shownFor. One kind is logged at most
	// once in loggedEvery.
	shownFor    = 24 * time.Hour
	loggedEvery = time.Minute
)

// An incident is the latest of one kind of loss.
type incident struct {
	text       string
	at, logged time.Time
}

// A report keeps a bridge's status, and logs what is added to it.
type report struct {
	log *slog.Logger

	mu      sync.Mutex
	status  Status
	version client.Version
	// stalled says why the message in hand cannot be committed.
	stalled string
	// problems are those of the subscription.
	problems  []string
	incidents map[string]incident
}

func newReport(broker string, log *slog.Logger) *report {
	return &report{log: log, status: Status{State: "down", Error: "not connected yet", Broker: broker}, incidents: map[string]incident{}}
}

func (r *report) snapshot() Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.status
	s.Error, s.Stalled = cmp.Or(r.stalled, s.Error), r.stalled != ""
	s.Warnings = slices.Clone(r.problems)
	for _, kind := range slices.Sorted(maps.Keys(r.incidents)) {
		if i := r.incidents[kind]; time.Since(i.at) < shownFor {
			s.Warnings = append(s.Warnings, fmt.Sprintf("%s (seen %s)", i.text, i.at.UTC().Format(time.RFC3339)))
		}
	}
	return s
}

func (r *report) setDown(cause string) (wasUp bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	wasUp = r.status.State == "up"
	r.status.State, r.status.Error = "down", cause
	return wasUp
}

func (r *report) setStalled(cause string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stalled = cause
}

func (r *report) connected(version client.Version) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.version = version
	r.status.Connections++
	if r.status.State == "down" {
		r.status.Error = "it has taken the login, and has yet to answer the subscription"
	}
}

func (r *report) subscribed(filters, problems []string, refused int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.status.State, r.status.Error, r.status.RefusedFilters, r.problems = "up", "", refused, problems
	for _, p := range problems {
		r.log.Warn(p)
	}
	r.log.Info("subscribed to MQTT", "topics", filters, "version", r.version.String())
}

func (r *report) count(t tally) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.status.Enqueued += uint64(t.enqueued)
	r.status.Skipped += uint64(t.skipped)
	r.status.Twins += uint64(t.twins)
	r.status.Echoes += uint64(t.echoes)
	r.status.Trimmed += uint64(len(t.trimmed))
	r.status.Dead += uint64(t.dead)
	r.status.Oversized += uint64(t.oversized)
	if first := t.firstDead; first != nil {
		r.log.Warn("MQTT messages became dead letters", "count", t.dead, "topic", fmt.Sprintf("%.200s", first.Topic), "bytes", first.Size, "cause", t.cause)
	}
	if t.mistimed != nil {
		r.note("time", "An MQTT message on %.200q has the time of its commit, since its property Edgepost-Time is not a time like 2026-01-31T08:00:00Z", t.mistimed.Topic)
	}
	if len(t.trimmed) > 0 {
		r.note("properties", "An MQTT message on %.200q was enqueued without some of its properties, which were malformed or too large for its headers", t.trimmed[0])
	}
}

func (r *report) dropped(n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.status.Dropped += uint64(n)
	delete(r.incidents, "queue")
	r.note("dropped", "The MQTT broker dropped about %d messages since the node started, most likely because its queue for the node was full. Raise its limit (in Mosquitto, %s)", r.status.Dropped, queueSettings)
}

func (r *report) queueFull(n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.note("queue", "The MQTT broker had exactly %d messages waiting, which is a common limit, so it may have dropped more. Raise its limit (in Mosquitto, %s)", n, queueSettings)
}

func (r *report) outrun() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.note("outrun", "MQTT messages at QoS 0 came faster than the node could store them, so the broker may have dropped some. Publish at QoS 1, or raise its limit (in Mosquitto, %s)", queueSettings)
}

func (r *report) sessionLost() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.status.SessionsLost++
	r.note("session", "The MQTT broker had not kept the session, so what was published since the last connection is missed. Make it keep sessions (in Mosquitto, persistence and persistent_client_expiration)")
}

func (r *report) rival(clientID string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.note("rival", "The MQTT broker cut the connection as it does when another client has the ID %q. That client takes messages meant for this node: give each its own --mqtt-client-id", clientID)
}

// note records an incident, and logs it if its kind is due. The caller holds mu.
func (r *report) note(kind, format string, args ...any) {
	i := r.incidents[kind]
	i.text, i.at = fmt.Sprintf(format, args...), time.Now()
	if i.at.Sub(i.logged) >= loggedEvery {
		i.logged = i.at
		r.log.Warn(i.text)
	}
	r.incidents[kind] = i
}
