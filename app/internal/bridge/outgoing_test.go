package bridge

import (
	"strings"
	"testing"
	"time"

	"github.com/edgepost/edgepost/inbox"
)

func TestAMessageTakesWhatItIsAndTheUsersHeadersToABroker(t *testing.T) {
	t.Parallel()
	at := time.Date(2026, 3, 1, 12, 0, 0, 5e6, time.UTC)
	for want, m := range map[string]inbox.Message{
		"Edgepost-Id=m1 Edgepost-Subject=s": {ID: "m1", MessageID: "m1", Subject: "s"},
		"Edgepost-Id=e Edgepost-Subject=n1.s Edgepost-From=n1 Edgepost-Key=k Edgepost-Version=3 " +
			"Edgepost-Time=2026-03-01T12:00:00.005Z Edgepost-Event=e Nats-Msg-Id=m1 a= b=2": {
			ID: "e", MessageID: "m1", Subject: "n1.s", Sender: "n1", Key: "k", Version: 3, Committed: at, Time: at.Add(time.Hour),
			Headers: map[string]string{"b": "2", "a": "", "Edgepost-TTL": "1m", "edgepost-id": "forged", "Nats-Msg-Id": "m1.r2"},
		},
		"Edgepost-Id=e Edgepost-Subject=s Edgepost-Version=0 Edgepost-Time=2026-03-01T12:00:00.005Z Edgepost-Event=e": {
			ID: "e", Subject: "s", Time: at, Headers: map[string]string{"Edgepost-Event": "e", "Edgepost-Version": "0"},
		},
	} {
		var got []string
		BrokerHeaders(&m, func(name, value string) { got = append(got, name+"="+value) })
		if strings.Join(got, " ") != want {
			t.Errorf("got  %s\nwant %s", strings.Join(got, " "), want)
		}
	}
}

func TestMessagesShareAnOrderKeyIfTheInboxKeepsThemInOrder(t *testing.T) {
	t.Parallel()
	const uuid = "0b9c7a52-3c1e-4f0a-9d55-7e6f1a2b3c4d"
	from := func(sender, key string) *inbox.Message { return &inbox.Message{Sender: sender, Key: key} }
	for _, c := range []struct {
		order  Order
		a, b   *inbox.Message
		shared bool
	}{
		{Order{}, from("n1", "k"), from("n1", "k"), true},
		{Order{}, from("n1", "k"), from("n1", "K"), false},
		{Order{}, from("n1", "k"), from("n2", "k"), false},
		{Order{}, from("n1", ""), from("n1", ""), false},
		{Order{}, from("n1", uuid), from("n1", "{"+strings.ToUpper(uuid)+"}"), true},
		{Order{Global: true}, from("n1", "k"), from("n2", "k"), true},
		{Order{Ordered: true}, from("n1", ""), from("n2", "k"), true},
	} {
		if a := c.order.Key(c.a); (a != "" && a == c.order.Key(c.b)) != c.shared {
			t.Errorf("%+v: want shared %v for %+v and %+v", c.order, c.shared, c.a, c.b)
		}
	}
}
