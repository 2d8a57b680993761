package inbox

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/edgepost/edgepost/store"
)

// maxGaps is the most missing versions that a route's status lists.
const maxGaps = 100

// Status describes an inbox.
type Status struct {
	// Bytes is what counts toward Quota.
	Bytes  int64                  `json:"bytes"`
	Quota  int64                  `json:"quota"`
	Routes map[string]RouteStatus `json:"routes"`
}

// RouteStatus describes a route.
type RouteStatus struct {
	// Subject is empty for a route that is only known from the store.
	Subject string `json:"subject,omitempty"`

	// These count the messages that are stored now. Waiting is the part of
	// Pending that is behind another message or a missing version. Dead
	// includes expired messages.
	Pending    uint64 `json:"pending"`
	Waiting    uint64 `json:"waiting"`
	Processing uint64 `json:"processing"`
	Dead       uint64 `json:"dead"`

	// These are totals over the route's life. Duplicates counts what any
	// guard skipped, and Done does not. Damaged counts records that failed
	// their checksum. Removed counts the sequences that a stream's retention
	// took before the route could see whose they were: an estimate of what it
	// may have missed.
	Done       uint64 `json:"done"`
	Duplicates uint64 `json:"duplicates"`
	Expired    uint64 `json:"expired"`
	Damaged    uint64 `json:"damaged"`
	Removed    uint64 `json:"removed"`
	// Evicted counts the expired dead letters that were deleted to make room
	// under the quota.
	Evicted uint64 `json:"evicted"`
	// WithoutField counts the messages that lacked a header or field which the
	// route reads an ID, key or version from, so that its guard passed them.
	// MissingField says what the last of them lacked, and names any near match.
	WithoutField uint64 `json:"without_field"`
	MissingField string `json:"missing_field,omitempty"`

	// Bytes is the route's part of the quota, and MemoryBytes is the part of
	// that which holds IDs, versions and business keys.
	Bytes       int64 `json:"bytes"`
	MemoryBytes int64 `json:"memory_bytes"`

	// Stalled says why messages are not fetched or not handled.
	Stalled     string    `json:"stalled,omitempty"`
	Overrunning []Overrun `json:"overrunning,omitempty"`
	// MissingVersions lists at most 100.
	MissingVersions []MissingVersion `json:"missing_versions,omitempty"`

	// The route remembers every message that it met after this time, which
	// is the broker's, and this sequence. They are zero if it has forgotten none.
	RemembersAfter    time.Time `json:"remembers_after,omitzero"`
	RemembersAfterSeq uint64    `json:"remembers_after_seq,omitempty"`

	// Senders has an entry for each sender under [Config.SenderInSubject],
	// and otherwise one, named "", for all.
	Senders map[string]SenderStatus `json:"senders,omitempty"`
}

// Overrun is a handler that is still running after its timeout.
type Overrun struct {
	Seq uint64 `json:"seq"`
	ID  string `json:"id"`
	// Seconds is how long it has been running.
	Seconds float64 `json:"seconds"`
}

// MissingVersion is a version that later ones wait for.
type MissingVersion struct {
	Sender  string `json:"sender,omitempty"`
	Key     string `json:"key"`
	Version uint64 `json:"version"`
	// Next is the lowest version that waits.
	Next uint64 `json:"next"`
}

// SenderStatus accounts for the numbers in the IDs that a sender's outbox
// gave, up to the highest that the route has met.
type SenderStatus struct {
	Received uint64 `json:"received"`
	// Missing ones are late or lost, or went to subjects that the route does
	// not take.
	Missing uint64 `json:"missing"`
	// Dropped ones were given up on purpose by the sender.
	Dropped uint64 `json:"dropped"`
}

// Status describes every route, also those that are stored and not registered.
func (in *Inbox[Tx]) Status(ctx context.Context) (Status, error) {
	s := Status{Quota: in.cfg.Quota, Routes: map[string]RouteStatus{}}
	err := in.view(ctx, func(data store.Data) error {
		for _, r := range in.all() {
			t := r.begin(data)
			rs := t.status()
			if t.err != nil {
				return t.err
			}
			rs.Stalled = strings.Join(append(in.hindrances(r), t.hindrances(rs)...), "; ")
			s.Routes[r.Name] = rs
			s.Bytes += rs.Bytes
		}
		return nil
	})
	if err != nil {
		return Status{}, fmt.Errorf("read the inbox's status: %w", err)
	}
	return s, nil
}

func (t *txn) status() RouteStatus {
	s := RouteStatus{
		Subject: t.Subject,
		Pending: t.backlog() + t.count[waiting], Waiting: t.count[waiting],
		Processing: t.count[leased] + t.count[handed], Dead: t.count[dead],
		Done: t.done, Duplicates: t.duplicates, Expired: t.expired, Damaged: t.damaged, Removed: t.removed,
		Evicted: t.evicted, WithoutField: t.withoutField, MissingField: t.missingField,
		Bytes: int64(t.bytes()), MemoryBytes: int64(t.memoBytes),
		RemembersAfter: instant(t.horizon.time), RemembersAfterSeq: t.horizon.seq,
	}
	var running int
	if running, s.Overrunning = t.overruns(); t.kind == inside && running > 0 && s.Pending > 0 {
		s.Pending-- // Its transaction is still open, so the store cannot know.
		s.Processing++
	}
	gaps := t.key(tagGap, "")
	for _, gap := range t.scan(gaps, gaps, maxGaps) {
		line := string(gap.Key[keyHead:])
		if e, ok := t.first(t.key(tagWaiting, line)); ok {
			it := t.at(waiting, e)
			s.MissingVersions = append(s.MissingVersions, MissingVersion{
				Sender: t.scope(it), Key: t.keyOf(it), Version: t.recall(memoVersion+line).n + 1, Next: fromEnd(e.Key, 1),
			})
		}
	}
	t.each(t.key(tagTally, ""), func(e store.Entry) {
		if s.Senders == nil {
			s.Senders = map[string]SenderStatus{}
		}
		if !e.Damaged {
			s.Senders[string(e.Key[keyHead:])] = decodeTally(e.Value)
		}
	})
	return s
}

// hindrances lists what stops a route from outside.
func (in *Inbox[Tx]) hindrances(r *route) []string {
	if idle := in.notWorking(r); idle != "" {
		return []string{idle}
	}
	r.paused() // Clears a pause that is over.
	causes := append(r.stalled(), r.heldBackBy()...)
	if absent := in.absentLink(r); absent != "" {
		causes = append(causes, absent)
	}
	return causes
}

// notWorking says why a route has no worker, or is empty if it has one.
func (in *Inbox[Tx]) notWorking(r *route) string {
	in.mu.Lock()
	defer in.mu.Unlock()
	switch {
	case r.kind == unregistered:
		return "the route is in the store, but not registered"
	case in.run == nil:
		return "the inbox is not running"
	}
	return ""
}

// absentLink is empty if a route has the link, or needs none.
func (in *Inbox[Tx]) absentLink(r *route) string {
	if r.Local {
		return ""
	}
	if in.link == nil {
		return "there is no link"
	}
	switch state := in.link.State(); {
	case state.Up:
		return ""
	case state.Err != nil:
		return "the link is down: " + state.Err.Error()
	}
	return "the link is down"
}

// heldBackBy lists what other routes do that this one waits for.
func (r *route) heldBackBy() (causes []string) {
	for _, other := range r.all() {
		if other == r {
			continue
		}
		if other.holdsStage.Load() && r.kind != pulled {
			causes = append(causes, fmt.Sprintf("handlers are held back while route %s tries a message alone, since the process keeps dying while it is handled", other.Name))
		}
		if _, late := other.overruns(); len(late) > 0 && other.kind != outside {
			causes = append(causes, fmt.Sprintf("the handler of route %s is past its timeout, and keeps a transaction open", other.Name))
		}
	}
	return causes
}

// hindrances lists what a route's own messages wait for.
func (t *txn) hindrances(s RouteStatus) (causes []string) {
	if len(s.Overrunning) > 0 {
		causes = append(causes, fmt.Sprintf("the handler of message %d is past its timeout of %v", s.Overrunning[0].Seq, t.Timeout))
	}
	if t.kind == handedOver && t.backlog() > 0 && t.count[handed] >= uint64(t.Concurrency) {
		causes = append(causes, fmt.Sprintf("the limit of %d messages are handed over and not settled: settle them, or raise the route's concurrency", t.Concurrency))
	}
	if _, told := t.broker.now(); !told && t.count[untimed] > 0 {
		causes = append(causes, "messages that can expire wait for the broker to tell the time")
	}
	if len(s.MissingVersions) > 0 {
		m := s.MissingVersions[0]
		causes = append(causes, fmt.Sprintf("key %.200q waits for version %d", m.Key, m.Version))
	} else if s.Waiting > 0 && s.Waiting == s.Pending && s.Processing == 0 {
		causes = append(causes, "all pending messages wait behind dead letters: retry or drop those")
	}
	return causes
}
