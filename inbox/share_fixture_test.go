package inbox_test

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/transport"
)

// asHub makes the node's routes read s.SENDER.>, as a hub's do.
func (n *node) asHub() *node {
	n.cfg.Prefixes, n.cfg.SenderInSubject = []string{"s"}, true
	return n
}

func shared(backlog int, adjust ...func(*inbox.Route)) inbox.Route {
	r := route(adjust...)
	r.Subject, r.MaxBacklog = ">", backlog
	return r
}

// from makes messages first through last of a sender's ordinary lane. Their
// payloads are the sender and the number, as in a1.
func from(sender string, first, last int, headers ...string) (messages []transport.Message) {
	for i := first; i <= last; i++ {
		messages = append(messages, on("s."+sender+".x", msg(fmt.Sprint(sender, i), append(headers, wire.ID, id(sender[0], i))...)))
	}
	return messages
}

// alarm makes message i of a sender's urgent lane, with a payload such as a!1.
func alarm(sender string, i int, headers ...string) transport.Message {
	return on("s."+sender+".x", msg(fmt.Sprint(sender, "!", i), append(headers, wire.ID, id(sender[0]+128, i), wire.Urgent, "1")...))
}

func textsOf(messages []transport.Message) (texts []string) {
	for _, m := range messages {
		texts = append(texts, strings.TrimSpace(string(m.Data)))
	}
	return texts
}

func padded(size int, messages []transport.Message) []transport.Message {
	for i := range messages {
		messages[i].Data = fmt.Appendf(nil, "%-*s", size, messages[i].Data)
	}
	return messages
}

// take claims and settles so many messages, one at a time.
func (n *node) take(count int) (texts []string) {
	n.t.Helper()
	for range count {
		got, err := n.Claim(context.Background(), "r", inbox.ClaimOptions{Wait: patience})
		n.ok(err)
		if len(got) == 0 {
			n.t.Fatalf("nothing came after %q; the route is at %+v", texts, n.status("r"))
		}
		n.ok(n.done(got[0].Lease))
		texts = append(texts, strings.TrimSpace(string(got[0].Data)))
	}
	return texts
}

func (n *node) takes(want ...string) {
	n.t.Helper()
	if got := n.take(len(want)); !slices.Equal(got, want) {
		n.t.Fatalf("got %q, want %q", got, want)
	}
}

// kill makes a dead letter of the next message.
func (n *node) kill(want string) {
	n.t.Helper()
	ctx := context.Background()
	got, err := n.Claim(ctx, "r", inbox.ClaimOptions{Wait: patience})
	n.ok(err)
	if len(got) == 0 || strings.TrimSpace(string(got[0].Data)) != want {
		n.t.Fatalf("claimed %v, want %s", got, want)
	}
	n.ok(n.Fail(ctx, got[0].Lease, inbox.Permanent(errBoom)))
}

func (n *node) holds(sender, cause string) {
	n.t.Helper()
	n.until("r", func(s inbox.RouteStatus) bool {
		return strings.Contains(s.Held[sender], cause) && strings.Contains(s.Stalled, "wait in the stream")
	})
}

// drained waits until so many messages are done, and nothing else is left.
func (n *node) drained(done uint64) inbox.RouteStatus {
	n.t.Helper()
	return n.until("r", func(s inbox.RouteStatus) bool {
		return s.Done == done && s.Pending+s.Processing+s.Dead == 0 && len(s.Held) == 0
	})
}

func (n *node) send(messages ...transport.Message) {
	for _, m := range messages {
		n.server.Publish(m)
	}
}

func only(prefix string, texts []string) []string {
	return slices.DeleteFunc(slices.Clone(texts), func(s string) bool { return !strings.HasPrefix(s, prefix) })
}
