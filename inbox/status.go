package inbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

// maxListed is the most missing versions, and senders that are held back, that a
// route's status lists.
const maxListed = 100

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
	// Held has the senders whose messages wait in the stream while the others go
	// on, each with what it waits for. It and MissingVersions list at most 100.
	Held            map[string]string `json:"held,omitempty"`
	MissingVersions []MissingVersion  `json:"missing_versions,omitempty"`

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
	s := Status{Quota: in.env.cfg.Quota, Routes: map[string]RouteStatus{}}
	err := in.db.store.View(ctx, intx.Data(in.db.store, func(data store.Data) error {
		for _, r := range in.routes.all() {
			t := begin(r, data)
			rs := routeStatus(t)
			rs.Held = heldSenders(t, &in.routes)
			if t.keys.err != nil {
				return t.keys.err
			}
			rs.Stalled = strings.Join(append(in.routeStalls(r), messageStalls(t, rs)...), "; ")
			s.Routes[r.cfg.Name] = rs
			s.Bytes += rs.Bytes
		}
		return nil
	}))
	if err != nil {
		return Status{}, fmt.Errorf("read the inbox's status: %w", err)
	}
	return s, nil
}

func routeStatus(t *txn) RouteStatus {
	log, mem, sum := &t.counts.log, &t.counts.memory, &t.counts.totals
	running, late := t.route.activity.overruns()
	s := RouteStatus{
		Subject: t.route.cfg.Subject, Overrunning: late,
		Pending: log.backlog() + log.in[waiting], Waiting: log.in[waiting],
		Processing: log.in[leased] + log.in[handed], Dead: log.in[dead],
		Done: sum.done, Duplicates: sum.duplicates, Expired: sum.expired, Damaged: sum.damaged, Removed: sum.removed,
		Evicted: sum.evicted, WithoutField: sum.withoutField, MissingField: sum.missingField,
		Bytes: int64(t.counts.bytes()), MemoryBytes: int64(mem.bytes),
		RemembersAfter: instant(mem.horizon.time), RemembersAfterSeq: mem.horizon.seq,
	}
	if t.route.mode == batched && running > 0 && s.Pending > 0 {
		s.Pending-- // The handler's transaction is still open, so the store cannot know.
		s.Processing++
	}
	inBatch := min(t.route.inBatch.Load(), s.Pending)
	s.Pending, s.Processing = s.Pending-inBatch, s.Processing+inBatch
	s.Waiting = min(s.Waiting, s.Pending)
	for _, gap := range t.keys.scan(t.keys.key(tagGap, ""), maxListed) {
		orderKey := string(gap.Key[keyHead:])
		if e, ok := t.log.first(waiting, orderKey); ok {
			it := t.log.at(waiting, e)
			s.MissingVersions = append(s.MissingVersions, MissingVersion{
				Sender: t.route.scope(it), Key: storedKey(t.route, it), Version: t.guards.versions.last(orderKey).n + 1, Next: fromEnd(e.Key, 1),
			})
		}
	}
	t.keys.each(tagSender, func(e store.Entry) {
		if s.Senders == nil {
			s.Senders = map[string]SenderStatus{}
		}
		if !e.Damaged {
			s.Senders[string(e.Key[keyHead:])] = decodeSenderStatus(e.Value)
		}
	})
	return s
}

func heldSenders(t *txn, routes *registry) (held map[string]string) {
	if t.counts.holds == 0 {
		return nil
	}
	held = map[string]string{}
	q := measureQuota(t, routes)
	for _, sub := range t.route.subscriptions {
		for _, h := range openHolds(t, sub).list("", maxListed) {
			if len(held) < maxListed {
				held[h.sender] = cmp.Or(whyHeld(t, &q, h), errCatchingUp).Error()
			}
		}
	}
	return held
}

var errCatchingUp = errors.New("the route is fetching them")

// storedKey returns the spelling of an item's key that its order key was made of.
func storedKey(r *route, it *item) string {
	spelled := it.ident.keySpelling
	switch {
	case spelled.written != "" && scoped(r.scope(it), spelled.written) == it.orderKey:
		return spelled.written
	case spelled.integer && scoped(r.scope(it), it.msg.Key+".0") == it.orderKey:
		return it.msg.Key + ".0"
	}
	return it.msg.Key
}

// routeStalls lists what stops a route other than its own messages.
func (in *Inbox[Tx]) routeStalls(r *route) []string {
	if idle := in.notWorking(r); idle != "" {
		return []string{idle}
	}
	r.activity.paused() // This clears a pause that is over.
	causes := r.activity.stalled()
	for _, other := range in.routes.all() {
		if other != r && other.locksGate.Load() && r.mode != claimed {
			causes = append(causes, fmt.Sprintf("handlers are held back while route %s tries a message alone, since the process keeps dying while it is handled", other.cfg.Name))
		}
		if _, late := other.activity.overruns(); other != r && len(late) > 0 && other.mode != dispatched && other.mode != inBulk {
			causes = append(causes, fmt.Sprintf("the handler of route %s is past its timeout, and keeps a transaction open", other.cfg.Name))
		}
	}
	if absent := absentLink(r, in.link); absent != "" {
		causes = append(causes, absent)
	}
	return causes
}

// notWorking says why a route has no worker, or is empty if it has one.
func (in *Inbox[Tx]) notWorking(r *route) string {
	in.mu.Lock()
	defer in.mu.Unlock()
	switch {
	case r.mode == unregistered:
		return "the route is in the store, but not registered"
	case in.run == nil:
		return "the inbox is not running"
	}
	return ""
}

// absentLink is empty if a route has the link, or needs none.
func absentLink(r *route, link transport.Link) string {
	if r.cfg.Local {
		return ""
	}
	if link == nil {
		return "there is no link"
	}
	switch state := link.State(); {
	case state.Up:
		return ""
	case state.Err != nil:
		return "the link is down: " + state.Err.Error()
	}
	return "the link is down"
}

// messageStalls lists what a route's own messages wait for.
func messageStalls(t *txn, s RouteStatus) (causes []string) {
	if len(s.Overrunning) > 0 {
		causes = append(causes, fmt.Sprintf("the handler of message %d is past its timeout of %v", s.Overrunning[0].Seq, t.route.cfg.Timeout))
	}
	if handedOverAll(t) && t.counts.log.backlog() > 0 {
		causes = append(causes, fmt.Sprintf("the limit of %d messages are handed over and not settled: settle them, or raise the route's concurrency", t.route.cfg.Concurrency))
	}
	if t.counts.log.in[untimed] > 0 && !t.route.env.broker.known() {
		causes = append(causes, "messages that can expire wait for the broker to tell the time")
	}
	for _, sender := range slices.Sorted(maps.Keys(s.Held)) {
		if cause := s.Held[sender]; cause != errCatchingUp.Error() {
			causes = append(causes, fmt.Sprintf("the messages of %s wait in the stream, and others go on: %s", andOthers(sender, t.counts.holds-1), cause))
			break
		}
	}
	if len(s.MissingVersions) > 0 {
		m := s.MissingVersions[0]
		causes = append(causes, fmt.Sprintf("key %.200q waits for version %d", m.Key, m.Version))
	} else if s.Waiting > 0 && s.Waiting == s.Pending && s.Processing == 0 {
		causes = append(causes, "all pending messages wait behind dead letters: retry or drop those")
	}
	return causes
}

func andOthers(sender string, others uint64) string {
	if others == 0 {
		return sender
	}
	return fmt.Sprintf("%s and %d more", sender, others)
}
