package inbox_test

import (
	"context"
	"strings"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/transport"
)

// The stores testdata/inbox-1.*.gz were left by an inbox with these routes, once
// it had read these messages. This file builds with the release that wrote them.

const (
	uuidA = "6F9619FF-8B86-4011-B42D-00C04FC964FF"
	uuidB = "0A1B2C3D-8B86-4011-B42D-00C04FC964FF"
	uuidC = "CCCCCCCC-8B86-4011-B42D-00C04FC964FF"
)

// addInheritedRoutes adds routes that each take the subject of their name.
func (n *node) addInheritedRoutes() {
	handle := func(_ context.Context, tx tx, m inbox.Message) error {
		if m.Headers["Fails"] != "" && m.Attempt == 1 {
			return inbox.Permanent(errBoom)
		}
		return n.write(tx, m.Subject+" "+string(m.Data))
	}
	byKey := inbox.JSONKeyVersion("k", "v")
	for _, r := range []inbox.Route{
		{Name: "fields", EventID: inbox.JSONField("id")},
		{Name: "cloud", EventID: inbox.Header("ce-id")},
		{Name: "newest", KeyVersion: byKey, Versions: inbox.NewestWins},
		{Name: "strict", KeyVersion: byKey, EventID: inbox.JSONField("id"), Versions: inbox.Strict},
		{Name: "r"},
	} {
		r.Subject = r.Name
		n.ok(n.Handle(r, handle))
	}
}

func payloads(subject string, texts ...string) (all []transport.Message) {
	for _, text := range texts {
		all = append(all, on(subject, msg(text)))
	}
	return all
}

func cloudEvent(data, id, source string) transport.Message {
	return on("cloud", msg(data, "ce-id", id, "ce-source", source))
}

// publishInherited fills the stream with what the archived inbox has read.
func publishInherited(stream *scripted) {
	stream.publish(payloads("fields", `{"id":42.0}`, `{"id":4.3e1}`, `{"id":44.0}`, `{"id":"`+uuidA+`"}`, `{"id":"{`+uuidB+`}"}`,
		`{"id":"caf`+"\xe9"+`"}`, `{"specversion":"1.0","source":"/a","id":"1"}`)...)
	stream.publish(cloudEvent("first", "1", "/a"))
	stream.publish(payloads("newest", `{"k":"`+uuidA+`","v":5}`, `{"k":7.0,"v":5}`)...)
	stream.publish(payloads("strict", `{"k":"`+uuidA+`","v":1}`, `{"k":"`+uuidA+`","v":3}`, `{"k":8.0,"v":2}`, `{"id":9.0,"k":"b","v":1.0}`)...)
	stream.publish(
		on("r", msg("dead", wire.Event, uuidC, wire.Key, uuidC, "Fails", "once")),
		on("r", msg("applied", wire.Event, "applied")),
		on("r", msg(strings.Repeat("x", 30_000), wire.TTL, "0s")))
}
