package mqtt

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/edgepost/edgepost/inbox"
)

func TestAPatternGivesATopicOrSaysWhyNot(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ pattern, subject, key, topic, fault string }{
		{"{subject}", "%.living%20room.lamp", "", "/living room/lamp", ""},
		{"{sender}/{key}/{subject}", "a.%24b", "{key}", "hub/{key}/a/$b", ""},
		{"$aws/things/{key}", "a", "p1", "$aws/things/p1", ""},
		{"{subject}", "a.%23.%2F", "", "a/%23/%2F", ""},
		{"{subject}", "a.#", "", "", "wildcards"},
		{"{subject}", "%24SYS.a", "", "", "starts with $"},
		{"{subject}", "a%00", "", "", "control character"},
		{"{subject}", "a%FF", "", "", "UTF-8"},
		{"{subject}", "%", "", "", "is empty"},
		{"{key}", "a", "$CONTROL", "", "starts with $"},
		{"d/{key}", "a", "+", "", "wildcards"},
		{"d/{key}", "a", "x/y", "", "would add a level"},
		{"d/{key}", "a", "", "", "needs a key"},
		{"d/{key}", "a", strings.Repeat("x", 65534), "", "longer than 65535"},
	} {
		topic, err := must(parsePattern("topic", c.pattern)).fill(&inbox.Message{Subject: c.subject, Key: c.key, Sender: "hub"})
		if topic != c.topic || (err != nil) != (c.fault != "") || err != nil && !strings.Contains(err.Error(), c.fault) {
			t.Errorf("%.80v: got %.80q, %v", c, topic, err)
		}
	}
}

func TestEachKeyOfADesiredValueHasATopic(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ pattern, subject, key, topic string }{
		{"prices/{key}", "x", "books/C++ #1", "prices/books/C%2B%2B %231"},
		{"prices/{key}", "x", "$10%2B\uffff", "prices/$10%252B%EF%BF%BF"},
		{"{key}", "x", "$SYS/é", "%24SYS/é"},
		{"{subject}", "%24a.b%20+", "x", "%24a/b %2B"},
	} {
		p := must(parsePattern("topic", c.pattern))
		p.escapes = true
		if topic, err := p.fill(&inbox.Message{Subject: c.subject, Key: c.key}); topic != c.topic || err != nil {
			t.Errorf("%v: got %q, %v", c, topic, err)
		}
	}
}

func FuzzNoMessageMakesAnUnfitTopic(f *testing.F) {
	f.Add("{subject}", "%24SYS.%00", "n1", "k")
	f.Add("{key}/{sender}", "a", "#", "$a/b")
	f.Add("a/{key}{subject}", "%BF", "n1", "\xef\xbf")
	f.Fuzz(func(t *testing.T, text, subject, sender, key string) {
		p, err := parsePattern("topic", text)
		if err != nil {
			return
		}
		topic, err := p.fill(&inbox.Message{Subject: subject, Sender: sender, Key: key})
		if err != nil {
			return
		}
		slashes := strings.Count(text, "/") + strings.Count(text, "{subject}")*(strings.Count(subject, ".")+strings.Count(subject, "/"))
		if topic == "" || len(topic) > 65535 || !utf8.ValidString(topic) || strings.ContainsAny(topic, "+#\x00") ||
			topic[0] == '$' && text[0] != '$' || strings.Count(topic, "/") != slashes {
			t.Errorf("got %q", topic)
		}
	})
}
