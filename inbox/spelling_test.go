package inbox_test

import (
	"cmp"
	"context"
	"log/slog"
	"math/big"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/testlog"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/transport"
)

// spellings has a row of JSON values for each ID. No two rows are one ID.
var spellings = [][]string{
	{`42`, `42.0`, `"42"`, `4.2e1`, `4.2E+1`, `420e-1`, `"\u00342"`},
	{`"42.0"`}, {`"042"`}, {`" 42"`}, {`-42`, `-42.00`},
	{`0`, `-0`, `0.0`, `0e9`},
	{`1000`, `1e3`}, {`"1e3"`}, {`"1E3"`},
	{`1.5`, `1.50`, `15e-1`}, {`"1.50"`},
	{`9007199254740992`, `9.007199254740992e15`}, {`9007199254740993`, `9007199254740993.0`},
	{`123456789012345678901234567890`}, {`123456789012345678901234567891`, `1.23456789012345678901234567891e29`},
	{`1e999999999`}, {`2e999999999`},
	{`"a/é"`, `"a\/\u00e9"`, `"a/\u00E9"`}, {`"😀"`, `"\ud83d\ude00"`},
	{`"\ud83d"`}, {`"\ud83e"`}, {"\"\xe8\""}, {"\"\xe9\""}, {`"\uFFFD"`, "\"\ufffd\""},
	{
		`"6F9619FF-8B86-4011-B42D-00C04FC964FF"`, `"6f9619ff-8b86-4011-b42d-00c04fc964ff"`, `"{6F9619FF-8B86-4011-B42D-00C04FC964FF}"`,
		`"urn:uuid:6f9619ff-8b86-4011-b42d-00c04fc964ff"`, `"6f9619ff8b864011b42d00c04fc964ff"`,
	},
	{`"6f9619ff-8b86-4011-b42d-00c04fc964fe"`},
	{`"aGVsbG8="`}, {`"aGVsbg8="`}, {`"abcdefabcdefabcdefabcdefabcdefab"`}, {`"ABCDEFABCDEFABCDEFABCDEFABCDEFAB"`},
}

// appliesOnly sends messages to a route, and checks which of them are applied.
func (n *node) appliesOnly(adjust func(*inbox.Route), send []transport.Message, want ...string) {
	n.t.Helper()
	n.script().publish(send...)
	n.ok(n.open().Handle(route(adjust), n.record))
	n.run()
	n.reach(counts{done: uint64(len(want)), duplicates: uint64(len(send) - len(want))})
	n.wrote(want...)
}

func TestSpellingsOfOneIDOrKeyAreOneAndNoOthersAre(t *testing.T) {
	var send []transport.Message
	var want []string
	for _, row := range spellings {
		for _, id := range row {
			send = append(send, msg(`{"v":1,"id":`+id+`}`))
		}
		want = append(want, `{"v":1,"id":`+row[0]+`}`)
	}
	for name, adjust := range map[string]func(*inbox.Route){
		"ID":  func(r *inbox.Route) { r.EventID = inbox.JSONField("id") },
		"key": func(r *inbox.Route) { r.KeyVersion, r.Versions = inbox.JSONKeyVersion("id", "v"), inbox.NewestWins },
	} {
		t.Run(name, func(t *testing.T) {
			onEngines(t, func(_ *testing.T, n *node) { n.appliesOnly(adjust, send, want...) })
		})
	}
}

func TestIDsAndVersionsAsOtherPublishersWriteThem(t *testing.T) {
	byHeader := func(r *inbox.Route) { r.EventID = inbox.Header("Ce-Id") }
	byField := func(r *inbox.Route) { r.EventID = inbox.JSONField("id") }
	fields := func(versions inbox.Versions) func(*inbox.Route) {
		return func(r *inbox.Route) { r.KeyVersion, r.Versions = inbox.JSONKeyVersion("k", "v"), versions }
	}
	inFields := func(versions ...string) (texts []string) {
		for _, v := range versions {
			texts = append(texts, `{"k":"a","v":`+v+`}`)
		}
		return texts
	}
	inHeaders := func(versions ...string) (all []transport.Message) {
		for _, v := range versions {
			all = append(all, msg(v, wire.Key, "a", wire.Version, v))
		}
		return all
	}
	structured := []string{
		`{"specversion":"1.0","source":"/a","id":"1"}`, `{"specversion":"1.0","source":"/b","id":"1"}`, `{"source":"web","id":"1"}`,
		`{"id":"1","source":"\/a","specversion":"1.0"}`, `{"source":"till","id":"1"}`,
	}
	for name, c := range map[string]struct {
		adjust func(*inbox.Route)
		send   []transport.Message
		want   []string
	}{
		"CloudEvents in headers": {byHeader, []transport.Message{
			msg("a", "ce-id", "1", "ce-source", "/a"), msg("b", "ce-id", "1", "Ce-Source", "/b"), msg("a again", "CE-ID", "1", "CE-SOURCE", "/a"),
			msg("c", "ce-id", "11", "ce-source", "/"), msg("d", "ce-id", "1", "ce-source", "/1"),
		}, []string{"a", "b", "c", "d"}},
		"CloudEvents in payloads":  {byField, payloads("s.x", structured...), structured[:3]},
		"a byte order mark":        {byField, payloads("s.x", `{"id":1}`, "\ufeff"+`{"id":1}`), []string{`{"id":1}`}},
		"a UUID in a header":       {strict, []transport.Message{msg("a", wire.Event, uuidA), msg("b", wire.Event, strings.ToLower(uuidA))}, []string{"a"}},
		"newest from 0 in fields":  {fields(inbox.NewestWins), payloads("s.x", inFields("0", "0", "1", "2", "0", "null")...), inFields("0", "1", "2", "null")},
		"newest from 0 in headers": {func(r *inbox.Route) { r.Versions = inbox.NewestWins }, inHeaders("0", "1", "2", "0"), []string{"0", "1", "2"}},
		"strict from 0":            {fields(inbox.Strict), payloads("s.x", inFields("2", "0", "0.0", "1", "0")...), inFields("0", "1", "2")},
		"versions in fields":       {fields(inbox.Strict), payloads("s.x", inFields("1.0", `"2"`, "3e0", "4.0", `"4"`, "0.4e1", `"5.0"`)...), inFields("1.0", `"2"`, "3e0", "4.0", `"5.0"`)},
		"versions in headers":      {strict, inHeaders("+1", "02", "3.0", "4e0", "4", "+4", "04"), []string{"+1", "02", "3.0", "4e0"}},
	} {
		t.Run(name, func(t *testing.T) {
			onEngines(t, func(_ *testing.T, n *node) { n.appliesOnly(c.adjust, c.send, c.want...) })
		})
	}
}

func TestWhatIsNoIDOrVersionIsRefused(t *testing.T) {
	for _, version := range []string{`4.5`, `-1`, `18446744073709551616`, `1e20`, `"0x4"`, `"8/2"`, `"1_0"`, `true`, `[4]`} {
		if _, got, err := inbox.JSONKeyVersion("k", "v")(inbox.Message{Data: []byte(`{"k":1,"v":` + version + `}`)}); err == nil {
			t.Errorf("the version %s was read as %d", version, got)
		}
	}
	for _, payload := range []string{`{"id":{}}`, `{"id":[1]}`, `{"id":false}`, `[{"id":1}]`, ``} {
		if got, err := inbox.JSONField("id")(inbox.Message{Data: []byte(payload)}); err == nil {
			t.Errorf("%s was read as the ID %q", payload, got)
		}
	}
}

func TestIdempotencyKeysKeepTheirValuesAndTellCloudEventsApart(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		n.ok(n.open().Register(route(local, func(r *inbox.Route) { r.EventID = inbox.Header("ce-id") })))
		n.deliver(msg("plain", "ce-id", uuidA), msg("a", "ce-id", "1", "ce-source", "/a"), msg("b", "ce-id", "1", "ce-source", "/b"))
		got := n.claim(patience, "plain", "a", "b")
		if got[0].ID != uuidA || got[0].IdempotencyKey != "a6622d6f12aa01fe531f605816221ba0" {
			t.Errorf("the message is %+v", got[0])
		}
		if got[1].ID != "1" || got[1].IdempotencyKey == got[2].IdempotencyKey {
			t.Errorf("two sources' events are %+v and %+v", got[1], got[2])
		}
	})
}

func TestAnIdempotencyKeyComesFromTheIDAsItWasWritten(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		n.ok(n.open().Register(route(local, func(r *inbox.Route) { r.EventID = inbox.JSONField("id") })))
		texts := []string{`{"id":42.0}`, `{"id":"\ud83d"}`, `{"id":"\ud83e"}`}
		n.deliver(payloads("s.x", texts...)...)
		got := n.claim(patience, texts...)
		if got[0].ID != "42" || got[0].IdempotencyKey != "90758e8db6e2ffec240fdfde9fce804e" {
			t.Errorf("the message is %+v", got[0])
		}
		if got[1].IdempotencyKey == got[2].IdempotencyKey {
			t.Errorf("two events have the key %s", got[1].IdempotencyKey)
		}
	})
}

func (n *node) keepLog() *testlog.Buffer {
	b := &testlog.Buffer{}
	n.cfg.Logger = slog.New(slog.NewTextHandler(b, nil))
	return b
}

func TestAFieldThatMessagesLackIsCountedAndNamed(t *testing.T) {
	byField := func(path string) func(*inbox.Route) {
		return func(r *inbox.Route) { r.EventID = inbox.JSONField(path) }
	}
	byKey := func(r *inbox.Route) { r.KeyVersion = inbox.JSONKeyVersion("orderId", "rev") }
	orSubject := func(r *inbox.Route) {
		r.EventID = func(m inbox.Message) (string, error) {
			id, err := inbox.Header("Id")(m)
			return cmp.Or(id, m.Subject), err
		}
	}
	for name, c := range map[string]struct {
		adjust func(*inbox.Route)
		send   transport.Message
		want   string
	}{
		"case":      {byField("eventId"), msg(`{"EventId":1}`), `no value in the field "eventId", but there is "EventId"`},
		"nested":    {byField("meta.id"), msg(`{"Meta":{"id":1}}`), `no value in the field "meta.id", but there is "Meta"`},
		"null":      {byField("id"), msg(`{"id":null}`), `no value in the field "id"`},
		"empty":     {byField("id"), msg(`{"id":""}`), `no value in the field "id"`},
		"header":    {func(r *inbox.Route) { r.EventID = inbox.Header("ce-id") }, msg("", "ce_id", "1"), `no value in the header "ce-id", but there is "ce_id"`},
		"key":       {byKey, msg(`{"order_id":1,"rev":1}`), `no value in the field "orderId", but there is "order_id"`},
		"version":   {byKey, msg(`{"orderId":1,"Rev":1}`), `no value in the field "rev", but there is "Rev"`},
		"version 0": {byKey, msg(`{"orderId":1,"rev":0}`), ""},
		"made good": {orSubject, msg(""), ""},
	} {
		t.Run(name, func(t *testing.T) {
			onEngines(t, func(t *testing.T, n *node) {
				log := n.keepLog()
				n.script().publish(repeated(3, c.send)...)
				n.ok(n.open().Handle(route(c.adjust), succeed))
				n.run()
				n.finished("r", 3)
				n.ok(n.Rewind(context.Background(), "r", inbox.RewindOptions{}))
				n.finished("r", 6)
				lines := min(len(c.want), 1)
				if s := n.open().status("r"); s.WithoutField != uint64(3*lines) || s.MissingField != c.want {
					t.Errorf("%d lack a field, which is %q; want %q", s.WithoutField, s.MissingField, c.want)
				}
				if got := log.Count("no value in the"); got != lines {
					t.Errorf("the log says so %d times, want %d", got, lines)
				}
			})
		})
	}
}

func FuzzANumberInAPayloadKeepsItsValue(f *testing.F) {
	for _, row := range spellings {
		f.Add(row[len(row)-1])
	}
	f.Fuzz(func(t *testing.T, value string) {
		m := inbox.Message{Data: []byte(`{"id":` + value + `}`)}
		id, err := inbox.JSONField("id")(m)
		_, version, versionErr := inbox.JSONKeyVersion("id", "id")(m)
		if _, exponent, _ := strings.Cut(strings.ToLower(value), "e"); err != nil || len(exponent) > 4 {
			return
		}
		want, isNumber := new(big.Rat).SetString(value)
		if !isNumber {
			return
		}
		if got, ok := new(big.Rat).SetString(id); !ok || got.Cmp(want) != 0 {
			t.Errorf("%s was read as the ID %q", value, id)
		}
		if versionErr == nil && new(big.Rat).SetUint64(version).Cmp(want) != 0 {
			t.Errorf("%s was read as the version %d", value, version)
		}
	})
}
