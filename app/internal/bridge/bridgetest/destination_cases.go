package bridgetest

import (
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/outbox"
)

func deliverInOrder(d *delivery) {
	d.start()
	for _, n := range []int{1, 200, 7} {
		d.publish(d.messages(n))
	}
	d.expectAll()
	if n := d.failures.Load(); n > 0 {
		d.t.Fatalf("%d batches failed at a healthy server:\n%s", n, d.causes.String())
	}
}

func killAtEachStep(d *delivery) {
	d.start()
	for _, step := range []*atomic.Pointer[func()]{&d.beforeSend, &d.beforeRecord} {
		d.publish(d.messages(1))
		d.expectAll()
		d.killAt(step)
	}
	d.atEachReply(d.kill, d.restart)
	// After a kill in the first batch of a run, the messages come again one at a time.
	d.stop()
	d.start()
	d.killAt(&d.beforeRecord)
}

func (d *delivery) killAt(step *atomic.Pointer[func()]) {
	step.Store(new(d.kill))
	d.publish(d.messages(6))
	d.restart()
	d.expectAll()
}

func loseEachReply(d *delivery) {
	d.start()
	d.atEachReply(func() {}, func() {})
}

// atEachReply loses the server's first reply to a batch, then the second to the next
// batch, and so on, until a batch needs no more. One of them is the acknowledgement,
// whatever the protocol. It calls during at the loss, and after in the test's goroutine.
func (d *delivery) atEachReply(during, after func()) {
	for n := int64(1); ; n++ {
		d.publish(d.messages(1)) // This leaves the login behind.
		d.expectAll()
		var replies atomic.Int64
		d.link.CutReplyIf(func() bool {
			if replies.Add(1) != n {
				return false
			}
			during()
			return true
		})
		d.publish(d.messages(3))
		wait.Until(d.t, "a reply is lost or the batch is settled", func() bool { return replies.Load() >= n || settled(d.status()) })
		d.link.CutReplyIf(nil)
		// A reply that comes from here on, such as to a ping, is not the one to be lost.
		if replies.Swap(n) < n {
			d.expectAll()
			if n == 1 {
				d.t.Fatalf("a batch was done with no reply from the server")
			}
			return
		}
		after()
		d.expectAll()
	}
}

func outageFromTheStart(d *delivery) {
	d.link.Refuse()
	d.start()
	d.sitOut(3)
}

func laterOutage(d *delivery) {
	d.start()
	d.publish(d.messages(3))
	d.expectAll()
	d.link.Refuse()
	d.sitOut(3)
}

func silentServer(d *delivery) {
	d.timeout = time.Second
	d.start()
	d.publish(d.messages(1))
	d.expectAll()
	d.link.Blackhole()
	d.sitOut(1)
}

// sitOut publishes into an outage, and ends it after so many tries.
func (d *delivery) sitOut(tries int64) {
	tries += d.failures.Load()
	d.publish(d.messages(6))
	var s inbox.RouteStatus
	wait.Until(d.t, "the route has met the outage", func() bool {
		met := d.failures.Load() >= tries
		s = d.status()
		return met && s.Stalled != "" || settled(s)
	})
	if s.Dead > 0 || s.Pending+s.Processing != 6 {
		d.t.Fatalf("the messages did not wait for the outage to end: %+v", s)
	}
	causes := strings.Split(strings.TrimSpace(d.causes.String()), "\n")
	named := slices.ContainsFunc(causes, func(cause string) bool { return cause != "" && strings.Contains(s.Stalled, cause) })
	if !named || d.log.Count("a route is paused") == 0 {
		d.t.Fatalf("the status %q and the log do not name a cause of %q:\n%s", s.Stalled, causes, d.log.String())
	}
	d.link.Accept()
	d.expectAll()
	wait.Until(d.t, "the outage has left the status", func() bool {
		return d.status().Stalled == "" && len(d.route.Warnings(d.t.Context())) == 0
	})
}

func refuseWithKey(d *delivery) { d.refuse(4, 7, 10) }

func refuseWithoutKey(d *delivery) { d.refuse(3) }

// refuse has the target refuse one message of a batch, for which its followers must wait.
func (d *delivery) refuse(bad int, followers ...int) {
	d.start()
	batch := d.messages(12)
	mend := d.target.Refuse(&batch[bad])
	d.publish(batch)
	var first, later []outbox.Message
	for i, m := range batch {
		if i == bad || slices.Contains(followers, i) {
			later = append(later, m)
		} else {
			first = append(first, m)
		}
	}
	seq := d.expectDead(batch[bad], len(followers))
	d.expect(first)

	in := d.node.Inbox()
	d.must(in.RetryDead(d.t.Context(), TargetRoute, seq))
	d.expectDead(batch[bad], len(followers))
	d.expect(first)
	if mend != nil {
		mend()
		d.must(in.RetryDead(d.t.Context(), TargetRoute, seq))
	} else {
		d.must(in.DropDead(d.t.Context(), TargetRoute, seq))
		later = later[1:]
	}
	d.expectNoneDead()
	d.expect(append(first, later...))
}
