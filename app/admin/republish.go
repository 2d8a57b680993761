package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
)

// A message to a group that was refused, such as an SQL row to an empty group, is a dead
// letter with no copies. The outbox cannot revive it, so a retry publishes it anew.

// retryOutbound retries a dead letter, and returns its new ID if it was published anew.
func (h handler[Tx]) retryOutbound(ctx context.Context, id string) (newID string, err error) {
	refusal := h.node.Outbox().RetryDead(ctx, id)
	if !errors.Is(refusal, store.ErrInvalid) {
		return "", refusal
	}
	rec, err := h.node.Outbox().Lookup(ctx, id)
	if err != nil || len(rec.Copies) > 0 {
		return "", refusal
	}
	groups, err := h.groups(ctx)
	if err != nil || !canBePublishedAnew(rec, groups) {
		return "", cmp.Or(err, refusal)
	}
	return h.publishAnew(ctx, rec)
}

// canBePublishedAnew leaves out a dead letter with a key, which later ones of that key would overtake.
func canBePublishedAnew(rec outbox.Record, groups map[string][]string) bool {
	addressee, _, _ := strings.Cut(rec.Subject, ".")
	_, toGroup := groups[addressee]
	return toGroup && rec.Key == ""
}

// publishAnew drops the dead letter once its message is published, which checks it as any new one.
func (h handler[Tx]) publishAnew(ctx context.Context, rec outbox.Record) (newID string, err error) {
	m, id := rec.Message, rec.ID
	if m.TTL > 0 {
		m.TTL -= max(0, time.Since(rec.Enqueued))
		if m.TTL <= 0 {
			return "", fmt.Errorf("%w retry: dead letter %s has expired, and can only be dropped", store.ErrInvalid, id)
		}
	}
	// With an event ID, members apply it once even if the drop fails and the retry is repeated.
	m.Event, m.Written = cmp.Or(m.Event, id), rec.Enqueued
	if newID, err = h.node.Publish(ctx, m); err != nil {
		return "", err
	}
	return newID, h.node.Outbox().DropDead(context.WithoutCancel(ctx), id)
}

// retryAllOutbound is [outbox.Outbox.RetryAllDead] that also publishes anew what needs that.
func (h handler[Tx]) retryAllOutbound(ctx context.Context) (retried, refused int, err error) {
	retried, refused, err = h.node.Outbox().RetryAllDead(ctx)
	if err != nil || refused == 0 {
		return retried, refused, err
	}
	ids, err := h.deadToGroups(ctx)
	for _, id := range ids {
		switch _, err := h.retryOutbound(ctx, id); {
		case err == nil:
			retried, refused = retried+1, max(0, refused-1)
		case !wire.Unsendable(err):
			return retried, refused, err
		}
	}
	return retried, refused, err
}

// deadToGroups returns the IDs of the dead letters that can be published anew.
func (h handler[Tx]) deadToGroups(ctx context.Context) (ids []string, err error) {
	all, err := h.groups(ctx)
	if err != nil || len(all) == 0 {
		return nil, err
	}
	for q := (outbox.Query{State: outbox.Dead}); ; {
		page, err := h.node.Outbox().List(ctx, q)
		for _, rec := range page.Records {
			if canBePublishedAnew(rec, all) {
				ids = append(ids, rec.ID)
			}
		}
		if err != nil || page.Next == "" {
			return ids, err
		}
		q.After = page.Next
	}
}
