package kafka

import (
	"strings"
	"testing"

	"github.com/edgepost/edgepost/inbox"
)

func TestAUsersTextMakesALegalTopicOrFailsItsMessage(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ pattern, key, want string }{
		{"{sender}.{key}-{subject}", "K_1", "n1.K_1-n1.readings"},
		{"t.{key}", "a b/é\xff{key}", "t.a_b____key_"},
		{"_own.{key}", "a", "_own.a"},
		{"t.{key}", "", "the topic needs a key"},
		{"{key}", "..", "is no name"},
		{"t.{key}", strings.Repeat("k", 248), "is no name"},
		{"edgepost-{key}", "progress", "record of progress"},
		{"{key}", "__consumer_offsets", "internal"},
		{"{key}", "/schemas", "internal"},
		{"_{key}", "_transaction_state", "internal"},
	} {
		p, err := parseTopicPattern(c.pattern)
		if err != nil {
			t.Fatal(err)
		}
		got, err := p.fill(&inbox.Message{Sender: "n1", Subject: "n1.readings", Key: c.key})
		if err == nil && got != c.want || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s with the key %q: got %q, %v, want %s", c.pattern, c.key, got, err, c.want)
		}
	}
	for _, pattern := range []string{"a b", "a/{key}", "{id}", ".", ProgressTopic, "__consumer_offsets"} {
		if _, err := parseTopicPattern(pattern); err == nil || !strings.HasPrefix(err.Error(), "topic: ") {
			t.Errorf("the setting %q gives %v", pattern, err)
		}
	}
}

func TestOnlyAnEmptyPayloadThatIsMarkedBecomesNull(t *testing.T) {
	t.Parallel()
	marked := map[string]string{"Kafka-Tombstone": "1"}
	var maker recordMaker
	if r := maker.record(&inbox.Message{Key: "k", Headers: marked}, "t"); r.Value != nil || len(r.Headers) != 1 {
		t.Errorf("a tombstone has the value %#v and the headers %q", r.Value, r.Headers)
	}
	for _, m := range []inbox.Message{{Key: "k"}, {Key: "k", Headers: marked, Data: []byte("v")}} {
		if r := maker.record(&m, "t"); r.Value == nil || string(r.Value) != string(m.Data) || len(r.Headers) != 1+len(m.Headers) {
			t.Errorf("%+v has the value %#v and the headers %q", m, r.Value, r.Headers)
		}
	}
}

func FuzzNoMessageReachesAnIllegalOrInternalTopic(f *testing.F) {
	f.Add("{key}", "__consumer_offsets")
	f.Add("edgepost-{subject}", "progress")
	f.Add("a.{sender}", "\xff b")
	f.Fuzz(func(t *testing.T, pattern, text string) {
		p, err := parseTopicPattern(pattern)
		if err != nil {
			return
		}
		topic, err := p.fill(&inbox.Message{Subject: text, Sender: text, Key: text})
		if err == nil && (!isTopicName(topic) || topic == ProgressTopic || strings.HasPrefix(topic, "__") || topic[0] == '_' && pattern[0] != '_') {
			t.Errorf("%q with %q gives %q", pattern, text, topic)
		}
	})
}
