package mqtt

import (
	"slices"

	"github.com/edgepost/edgepost/app/internal/mqtt/client"
)

// twins finds the copies that a broker makes of one message. In MQTT 5, Mosquitto
// and others send a message once for each filter that it matches, one copy right
// after the other. Filters that overlap get subscription IDs, which tell such twins
// from a message that was published twice: that comes twice with the same ID.
type twins struct {
	// ids has the filters that overlap. An ID depends on its filter alone, as
	// the session may hold messages from a time with other filters.
	ids   map[string]int
	known map[int]bool

	// These describe the latest message, and the IDs of its copies so far.
	topic   string
	content uint64
	seen    []int
}

func newTwins(filters []string) twins {
	t := twins{ids: map[string]int{}, known: map[int]bool{}}
	for _, f := range filters {
		if slices.ContainsFunc(filters, func(other string) bool { return other != f && overlap(f, other) }) {
			id := int(digest([]byte(f))%client.MaxSubscriptionID) + 1
			t.ids[f], t.known[id] = id, true
		}
	}
	return t
}

// repeats notes a, and reports whether it is a twin of the message before.
func (t *twins) repeats(a arrival) bool {
	m := a.message
	if m.Retained || !t.known[m.Subscription] {
		t.seen = nil
		return false
	}
	twin := len(t.seen) > 0 && m.Topic == t.topic && a.content == t.content && !slices.Contains(t.seen, m.Subscription)
	if !twin {
		t.topic, t.content, t.seen = m.Topic, a.content, nil
	}
	t.seen = append(t.seen, m.Subscription)
	return twin
}
