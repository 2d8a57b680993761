package mqtt

import (
	"maps"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"
	"go.etcd.io/bbolt"
	"pgregory.net/rapid"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/internal/intake"
	"github.com/edgepost/edgepost/app/internal/mqtt/client"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store/bolt"
)

// withProperties makes a message from names and values.
func withProperties(payload string, pairs ...string) *packets.Publish {
	p := &packets.Publish{Topic: "a", QoS: 1, Payload: []byte(payload), Properties: &packets.Properties{}}
	for pair := range slices.Chunk(pairs, 2) {
		p.Properties.User = append(p.Properties.User, packets.User{Key: pair[0], Value: pair[1]})
	}
	return p
}

func TestPropertiesBecomeHeadersAndForgeNone(t *testing.T) {
	onBothEngines(t, outbox.Config{}, func(s *site) {
		s.broker.start()
		s.start()
		m := withProperties("21.5", "unit", "°C", "tag", "a", "Tag", "b", "nats-msg-id", "1", "Edgepost-Event", "2",
			"Mqtt-Topic", "other", "content-type", "text/html", "my name", " a&b ", "empty", "")
		m.Properties.ContentType = "text/plain"
		s.broker.send(m)
		s.expect("21.5")
		want := map[string]string{
			"Mqtt-Topic": "a", "Content-Type": "text/plain", "unit": "°C", "tag": "a", "empty": "",
			"Mqtt-Properties": "Tag=b&nats-msg-id=1&Edgepost-Event=2&Mqtt-Topic=other&content-type=text%2Fhtml&my+name=+a%26b+",
		}
		if got := s.records(outbox.Pending)[0].Headers; !maps.Equal(got, want) {
			s.Errorf("the headers are %q", got)
		}
	})
}

func TestAPropertyMayGiveTheTime(t *testing.T) {
	onBothEngines(t, outbox.Config{}, func(s *site) {
		s.broker.start()
		s.start()
		s.broker.send(withProperties("given", "edgepost-time", "2026-01-31T10:00:00+02:00"), withProperties("bad", "Edgepost-Time", "noon"))
		s.expect("given", "bad")
		got := s.records(outbox.Pending)
		if got[0].Time.Unix() != 1769846400 || !got[1].Time.IsZero() || got[1].Headers["Mqtt-Properties"] != "Edgepost-Time=noon" {
			s.Errorf("got %+v", got)
		}
		s.untilWarned("Edgepost-Time is not a time")
	})
}

func TestOversizedPropertiesAreLeftOutAndReported(t *testing.T) {
	onBothEngines(t, outbox.Config{}, func(s *site) {
		s.broker.start()
		s.start()
		long := strings.Repeat("x", 65_000)
		s.broker.send(withProperties("one", "long", long, "short", "kept"), withProperties("many", slices.Repeat([]string{"long", long}, 5)...))
		s.expect("one", "many")
		got := s.records(outbox.Pending)
		if !maps.Equal(got[0].Headers, map[string]string{"Mqtt-Topic": "a", "short": "kept", "Mqtt-Properties-Omitted": "1"}) ||
			!maps.Equal(got[1].Headers, map[string]string{"Mqtt-Topic": "a", "Mqtt-Properties-Omitted": "1"}) {
			s.Errorf("the headers are %.50q and %.50q", got[0].Headers, got[1].Headers)
		}
		s.untilWarned("without some of its properties")
	})
}

func TestARetainedMessageWhosePropertiesChangedIsEnqueued(t *testing.T) {
	onBothEngines(t, outbox.Config{}, func(s *site) {
		s.broker.start()
		for i, unit := range []string{"C", "F"} {
			m := withProperties("21", "unit", unit)
			m.QoS, m.Retain = 0, true
			s.broker.send(m)
			s.start()
			s.expect(slices.Repeat([]string{"21"}, i+1)...)
			s.stop()
		}
	})
}

func TestNoPropertiesMakeTheOutboxRefuseAMessageOrVanishUnsaid(t *testing.T) {
	t.Parallel()
	const maxSize = 400
	db := must(bolt.Open(filepath.Join(t.TempDir(), "db"), bolt.Options{NoSync: true}))
	defer db.Close()
	node := must(app.New[*bbolt.Tx](db, nil, app.Config{Name: "n1", Outbox: outbox.Config{MaxMessageSize: maxSize}}))
	text := rapid.OneOf(rapid.StringN(0, 20, -1), rapid.SampledFrom([]string{"a", "A", "Nats-Msg-Id", "MQTT-Topic", "a\r\nb: c", "\xff", " ", "a:b"}))
	property := rapid.Custom(func(t *rapid.T) client.Property {
		return client.Property{Name: text.Draw(t, "name"), Value: text.Draw(t, "value")}
	})
	rapid.Check(t, func(rt *rapid.T) {
		m := &client.Message{
			Topic: "a", Properties: rapid.SliceOfN(property, 0, 6).Draw(rt, "properties"),
			Payload: make([]byte, rapid.IntRange(0, maxSize-intake.OutboxHeaders-intake.LineSize(topicHeader, "a")).Draw(rt, "size")),
		}
		headers, complete := headersOf(m, maxSize)
		if _, err := node.Publish(t.Context(), outbox.Message{Subject: "a", Headers: headers, Data: m.Payload}); err != nil {
			rt.Fatal(err)
		}
		query := must(url.ParseQuery(headers[propertiesHeader]))
		for _, p := range m.Properties {
			value, plain := headers[p.Name]
			if found := plain && value == p.Value || slices.Contains(query[p.Name], p.Value); complete && !found {
				rt.Fatalf("%q is not in %q", p, headers)
			}
		}
	})
}
