package kafka

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/inbox"
)

// tombstone is the header of a message that stands for a null value, which deletes its
// key from a compacted topic.
var tombstone = bridge.Header{Name: "Kafka-Tombstone", Value: "1"}

// topicPattern makes a message's topic.
type topicPattern struct{ template bridge.Template }

func parseTopicPattern(text string) (topicPattern, error) {
	template, err := bridge.ParseTemplate(text, "subject", "sender", "key")
	if err != nil {
		return topicPattern{}, bridge.Malformed("topic", "%w", err)
	}
	p := topicPattern{template}
	if err := p.check(template.Fill(func(string) string { return "x" })); err != nil {
		return topicPattern{}, bridge.Malformed("topic", "%.300q %w", text, err)
	}
	return p, nil
}

// fixed reports whether all messages have the same topic.
func (p topicPattern) fixed() bool { return len(p.template) == 1 }

// fill puts an underscore for each character of a value that no topic's name may hold.
func (p topicPattern) fill(m *inbox.Message) (string, error) {
	if p.fixed() {
		return p.template[0], nil
	}
	var lacking string
	topic := p.template.Fill(func(name string) string {
		value := bridge.ValueOf(m, name)
		if value == "" {
			lacking = name
		}
		return strings.Map(legalInTopic, value)
	})
	if lacking != "" {
		return "", fmt.Errorf("the topic needs a %s, and the message has none", lacking)
	}
	if err := p.check(topic); err != nil {
		return "", fmt.Errorf("the topic %.300q %w", topic, err)
	}
	return topic, nil
}

func legalInTopic(r rune) rune {
	if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '.' || r == '-' {
		return r
	}
	return '_'
}

// check keeps messages out of the topics that hold a system's own state. Kafka's start
// with two underscores. Those of its tools start with one, which only the setting's own text may.
func (p topicPattern) check(topic string) error {
	switch {
	case !isTopicName(topic):
		return errors.New("is no name for a topic, which has up to 249 ASCII letters, digits, dots, dashes and underscores")
	case topic == ProgressTopic:
		return errors.New("is where edgepost keeps its record of progress")
	case strings.HasPrefix(topic, "__"), strings.HasPrefix(topic, "_") && p.template[0] == "":
		return errors.New("starts with an underscore, as internal topics do")
	}
	return nil
}

// recordMaker cuts the keys and headers of many records from a few allocations.
type recordMaker struct {
	text    []byte
	headers []kgo.RecordHeader
}

// bytes never returns nil, which Kafka would take for null.
func (k *recordMaker) bytes(s string) []byte {
	if cap(k.text)-len(k.text) <= len(s) {
		k.text = make([]byte, 0, max(len(s), min(2*cap(k.text), 32<<10), 256))
	}
	start := len(k.text)
	k.text = append(k.text, s...)
	return k.text[start:len(k.text):len(k.text)]
}

func (k *recordMaker) record(m *inbox.Message, topic string) kgo.Record {
	const usual = 8
	if cap(k.headers) < usual {
		k.headers = make([]kgo.RecordHeader, 0, 16*usual)
	}
	headers := k.headers
	null := len(m.Data) == 0 && m.Headers[tombstone.Name] == tombstone.Value
	bridge.BrokerHeaders(m, func(name, value string) {
		if !null || name != tombstone.Name {
			headers = append(headers, kgo.RecordHeader{Key: name, Value: k.bytes(value)})
		}
	})
	k.headers = headers[len(headers):]
	// Messages with neither key nor sender share the empty key, and so keep their order.
	r := kgo.Record{Topic: topic, Key: k.bytes(cmp.Or(m.Key, m.Sender)), Value: m.Data, Headers: headers}
	if null {
		r.Value = nil
	} else if r.Value == nil {
		r.Value = []byte{}
	}
	if at := bridge.TimeOf(m); at.UnixMilli() >= 0 { // Kafka has no earlier time.
		r.Timestamp = at
	}
	return r
}

// sizeOf is no less than what r adds to a batch of Kafka's before compression.
func sizeOf(r *kgo.Record) int {
	const perRecord, perHeader = 36, 10
	size := perRecord + len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += perHeader + len(h.Key) + len(h.Value)
	}
	return size
}

// partitioner hashes keys as the Java client does. The record of progress is all in one
// partition, so that it is still found after someone has added more.
type partitioner struct{}

func (partitioner) ForTopic(topic string) kgo.TopicPartitioner {
	if topic == ProgressTopic {
		return kgo.ManualPartitioner().ForTopic(topic)
	}
	return kgo.StickyKeyPartitioner(nil).ForTopic(topic)
}
