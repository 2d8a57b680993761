package bridge_test

import (
	"log/slog"
	"maps"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
)

func throughABroker(m inbox.Message) outbox.Message {
	in := bridge.Incoming{Key: m.Sender, Time: time.Unix(1, 0)}
	bridge.BrokerHeaders(&m, func(name, value string) { in.Headers = append(in.Headers, bridge.Header{Name: name, Value: value}) })
	return in.Message(0)
}

func TestAMessageComesBackFromABrokerAsItWent(t *testing.T) {
	t.Parallel()
	at, id := time.Date(2026, 1, 2, 3, 4, 5, 6e6, time.UTC), ids.ID{N: 7}.String()
	origin := map[string]string{"Origin-From": "n1", "Origin-Subject": "n1.a", "Trace": "x"}
	sent := inbox.Message{ID: id, MessageID: id, Sender: "n1", Subject: "n1.a", Committed: at, Headers: map[string]string{"Trace": "x"}}
	if got, want := throughABroker(sent), (outbox.Message{Event: id, Time: at, Headers: origin}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
	sent.ID, sent.Key, sent.Headers[wire.Version] = "sale-1", "hex:00", "0"
	want := outbox.Message{Event: "n1/sale-1", Key: "hex:00", VersionZero: true, Time: at, Headers: origin}
	if got := throughABroker(sent); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
	sent.Sender, sent.Version = "n2", 9
	if got := throughABroker(sent); got.Event != "n2/sale-1" || got.Version != 9 || got.VersionZero {
		t.Errorf("another sender's event of the same name is %+v", got)
	}
	// Each node may name its answer after the one message that all of them got.
	sent.ID, sent.MessageID = id, ids.ID{N: 8}.String()
	if got := throughABroker(sent); got.Event != "n2/"+id {
		t.Errorf("an event that is named after a message is %s", got.Event)
	}
}

func TestForeignHeadersStayTextAndSteerNothing(t *testing.T) {
	t.Parallel()
	in := bridge.Incoming{ID: "\x00\xff", Headers: []bridge.Header{
		{"a", "1"}, {"A", "2"}, {"b c", "\xff"}, {wire.TTL, "1ms"}, {wire.ID, "x"}, {wire.Version, "3"}, {wire.Time, "soon"},
		{"long", strings.Repeat("x", 2000)}, {"z", ""},
	}}
	want := map[string]string{
		"a": "1", "z": "", bridge.OmittedHeader: "1",
		bridge.OtherHeaders: "A=2&b+c=%FF&Edgepost-TTL=1ms&Nats-Msg-Id=x&Edgepost-Version=3&Edgepost-Time=soon",
	}
	if m := in.Message(2000); !maps.Equal(m.Headers, want) || m.Event != "hex:00ff" || m.TTL != 0 || m.Version != 0 || !m.Time.IsZero() {
		t.Errorf("got %+v", m)
	}
}

func TestANameThatComesTwiceAmongManyKeepsBothValues(t *testing.T) {
	t.Parallel()
	var in bridge.Incoming
	for _, name := range strings.Split("abcdefghijAJ", "") {
		in.Headers = append(in.Headers, bridge.Header{Name: name, Value: name})
	}
	if got := in.Message(0).Headers; len(got) != 11 || got[bridge.OtherHeaders] != "A=A&J=J" {
		t.Errorf("got %v", got)
	}
}

func TestForeignTextAddsNoWildcardToASubject(t *testing.T) {
	t.Parallel()
	s, err := bridge.ParseSubject("{topic}.{key}.x", "topic")
	if err != nil {
		t.Fatal(err)
	}
	for values, want := range map[[2]string]string{
		{"k", "a.b"}: "a.b.k.x", {"a.b", "*.>"}: "%2A.%3E.a%2Eb.x", {"", ""}: "%.%.x", {"\xff ", "$SYS..é"}: "%24SYS.%.é.%FF%20.x",
		{"{key}", "_edgepost"}: "%5Fedgepost.{key}.x",
	} {
		if got := s.Fill(values[0], values[1]); got != want {
			t.Errorf("%q gives %s, want %s", values, got, want)
		}
	}
	for _, text := range []string{"a.{file}", "a.*", "{key}.", strings.Repeat("{key}", 5)} {
		if _, err := bridge.ParseSubject(text, "topic"); err == nil {
			t.Errorf("%s passes", text)
		}
	}
}

func FuzzAnOutboxTakesAnyRecordWhosePayloadFits(f *testing.F) {
	const maxSize = 4096
	db := testdb.New(f, "bolt")
	node, err := app.New[store.Data](db, nil, app.Config{
		Name: strings.Repeat("n", subject.MaxNameLen), Logger: slog.New(slog.DiscardHandler), Outbox: outbox.Config{MaxMessageSize: maxSize},
	})
	if err != nil {
		f.Fatal(err)
	}
	template, _ := bridge.ParseSubject("{topic}.{key}", "topic")
	long := strings.Repeat("é.", 700)
	f.Add("id", "key", "name", "value")
	f.Add("hex:00", "\x00", wire.Key, " \n")
	f.Add(long, long+"x", wire.Event, long)
	f.Add(long[:1024], long[:1023], "x", long[:720])
	f.Fuzz(func(t *testing.T, id, key, name, value string) {
		in := bridge.Incoming{ID: id, Key: key, Time: time.Unix(int64(len(id))<<30, 0), Data: make([]byte, 1000)}
		in.Headers = []bridge.Header{{name, value}, {value, name}, {wire.Version, "18446744073709551615"}}
		m := in.Message(maxSize)
		m.Subject = template.Fill(key, id)
		_ = db.Update(t.Context(), func(tx store.Data) error {
			if _, err := node.Enqueue(t.Context(), tx, m); err != nil {
				t.Error(err)
			}
			return store.ErrConflict
		})
		if id != key && bridge.Text(id) == bridge.Text(key) {
			t.Errorf("%q and %q are one", id, key)
		}
	})
}
