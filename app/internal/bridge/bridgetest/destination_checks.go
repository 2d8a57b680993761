package bridgetest

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/outbox"
)

// maxRefusals is how many batches may fail before a refusal counts as taken for an outage.
const maxRefusals = 4

// settled reports whether the route has nothing left that it could try.
func settled(s inbox.RouteStatus) bool { return s.Pending == s.Waiting && s.Processing == 0 }

// expectAll waits until each published message is done, and has had its effect.
func (d *delivery) expectAll() {
	d.t.Helper()
	d.expectNoneDead()
	d.expect(d.published)
}

func (d *delivery) expectNoneDead() {
	d.t.Helper()
	wait.Until(d.t, "the route is settled", func() bool { return settled(d.status()) })
	if dead := d.deadLetters(); len(dead) > 0 {
		d.t.Fatalf("message %s is a dead letter through no fault of its own: %q", dead[0].Data, dead[0].Errors)
	}
}

// expectDead waits until m is the one dead letter, and returns its sequence.
func (d *delivery) expectDead(m outbox.Message, followers int) uint64 {
	d.t.Helper()
	limit := d.failures.Load() + maxRefusals
	var s inbox.RouteStatus
	wait.Until(d.t, "the route is settled", func() bool {
		s = d.status()
		return settled(s) || s.Stalled != "" && d.failures.Load() > limit
	})
	dead := d.deadLetters()
	if len(dead) != 1 || string(dead[0].Data) != string(m.Data) || s.Pending != uint64(followers) {
		d.t.Fatalf("want message %s as the one dead letter with %d behind it, got %d dead and %d pending:\n%s",
			m.Data, followers, len(dead), s.Pending, d.causes.String())
	}
	return dead[0].Seq
}

func (d *delivery) deadLetters() []inbox.Record {
	dead, err := d.node.Inbox().List(d.t.Context(), TargetRoute, inbox.ListOptions{Dead: true})
	d.must(err)
	for i := range dead {
		dead[i], err = d.node.Inbox().Lookup(d.t.Context(), TargetRoute, dead[i].Seq)
		d.must(err)
	}
	return dead
}

// expect holds the target's effects to its promise: want, and nothing else.
func (d *delivery) expect(want []outbox.Message) {
	d.t.Helper()
	var got []string
	var err error
	for end := time.Now().Add(d.lag); ; time.Sleep(5 * time.Millisecond) {
		got, err = withoutRepeats(d.target.Effects(), d.target.Promise)
		if err != nil || len(got) >= len(want) || time.Now().After(end) {
			break
		}
	}
	d.must(err)
	wanted, queueOf := make([]string, len(want)), map[string]string{}
	for i, m := range want {
		wanted[i] = string(m.Data)
		if d.target.OrderByKey {
			queueOf[wanted[i]] = m.Key
		}
	}
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(wanted))) {
		d.t.Fatalf("other messages took effect than should have:\n got %v\nwant %v", got, wanted)
	}
	byQueue := func(x, y string) int { return strings.Compare(queueOf[x], queueOf[y]) }
	slices.SortStableFunc(got, byQueue)
	slices.SortStableFunc(wanted, byQueue)
	if !slices.Equal(got, wanted) {
		d.t.Fatalf("messages took effect out of order:\n got %v\nwant %v", got, wanted)
	}
}

// withoutRepeats returns each payload where it first came, or the first breach of the promise.
func withoutRepeats(effects []Effect, promise Promise) (first []string, _ error) {
	idOf, dataOf := map[string]string{}, map[string]string{}
	for _, e := range effects {
		id, repeat := idOf[e.Data]
		other, taken := dataOf[e.ID]
		switch {
		case promise == Once && repeat:
			return nil, fmt.Errorf("message %s took effect twice", e.Data)
		case promise == StableID && repeat && id != e.ID:
			return nil, fmt.Errorf("message %s changed its ID from %q to %q", e.Data, id, e.ID)
		case promise == StableID && taken && other != e.Data:
			return nil, fmt.Errorf("messages %s and %s share the ID %q", other, e.Data, e.ID)
		case !repeat:
			first = append(first, e.Data)
		}
		idOf[e.Data], dataOf[e.ID] = e.ID, e.Data
	}
	return first, nil
}

func (d *delivery) expectNoSecret() {
	shown := d.log.String() + d.causes.String() + d.said.String()
	for _, secret := range d.target.Secrets {
		for line := range strings.Lines(shown) {
			if strings.Contains(line, secret) {
				d.t.Errorf("the secret %q shows in: %s", secret, line)
				break
			}
		}
	}
}
