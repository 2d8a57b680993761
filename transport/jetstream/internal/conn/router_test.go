package conn

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/transport"
)

// offlineRouter returns a router with no client, and a mailbox for a call on each subject.
func offlineRouter(t *testing.T, subjects ...string) (*Router, []*Mailbox) {
	r := NewRouter(New(t.Context(), &Shared{StallTimeout: time.Minute, InboxPrefix: "_INBOX", Logger: slog.New(slog.DiscardHandler)}, "test"))
	var boxes []*Mailbox
	for _, subject := range subjects {
		box, err := r.newMailbox(t.Context(), "_INBOX."+subject, 1, func(*Mailbox) error { return nil })
		if err != nil {
			t.Fatal(err)
		}
		box.subjects[subject] = struct{}{}
		boxes = append(boxes, box)
	}
	return r, boxes
}

func TestADenialReachesOnlyTheCallThatUsedTheSubject(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, boxes := offlineRouter(t, "up.a", "up.b")
		r.HandleError(fmt.Errorf(`%w: Permissions Violation for Publish to "up.b"`, nats.ErrPermissionViolation))
		synctest.Wait()
		if len(boxes[0].Replies) != 0 || len(boxes[1].Replies) != 1 {
			t.Fatalf("the mailboxes got %d and %d replies, want 0 and 1", len(boxes[0].Replies), len(boxes[1].Replies))
		}
		if err := (<-boxes[1].Replies).Failure(); !IsDenied(err) || r.conn.Err(t.Context()) != nil {
			t.Errorf("the call got %v, and the connection %v", err, r.conn.Err(t.Context()))
		}
	})
}

func TestADeniedInboxEndsTheConnection(t *testing.T) {
	r, _ := offlineRouter(t)
	r.HandleError(fmt.Errorf("%w: Permissions Violation for Subscription to %q", nats.ErrPermissionViolation, r.replyPrefix+">"))
	if err := r.conn.Err(t.Context()); !errors.Is(err, transport.ErrDown) || errors.Is(err, transport.ErrClosed) {
		t.Errorf("got %v, want ErrDown alone", err)
	}
}

func TestALostReplyIsMissedOnceTheTransfersAheadOfItAreOver(t *testing.T) {
	const transferTime = 10 * time.Minute
	synctest.Test(t, func(t *testing.T) {
		r, boxes := offlineRouter(t, "up.a")
		r.conn.watchdog.ping = func() bool { return true }
		transfers := &r.conn.Transfers
		var backlog sync.WaitGroup
		defer backlog.Wait()
		transfers.Begin()
		backlog.Go(func() {
			for range 5 {
				time.Sleep(transferTime)
				transfers.Begin()
				transfers.End()
			}
		})
		ctx, cancel := context.WithTimeout(t.Context(), 2*transferTime)
		defer cancel()
		began := time.Now()
		_, err := boxes[0].Await(ctx, 0)
		if took := time.Since(began); !errors.Is(err, ErrNoAnswer) || took < transferTime+3*r.conn.ProbeDelay() {
			t.Errorf("got %v after %v, want ErrNoAnswer a full wait after the first transfer", err, took)
		}
	})
}
