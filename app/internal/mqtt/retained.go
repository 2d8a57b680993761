package mqtt

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/edgepost/edgepost/app/internal/mqtt/client"
	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/store"
)

// A broker sends a topic's retained message at every subscription. It flags
// that copy, but not the one that it sent when the message was published. So a
// repeat can only be told by remembering what each topic last said.
//
// Topics are hashed into buckets, each of which keeps its most recent few. That
// bounds the memory at about 3 MB even if no topic is ever used twice, and a
// forgotten topic costs no more than a repeat.
const (
	buckets    = 1 << 14
	bucketSize = 8

	keyPrefix = string(layout.Node) + "mqtt"
	bucketKey = keyPrefix + "t"
	// epochKey counts the times that the broker may have dropped messages.
	epochKey = keyPrefix + "e"
)

// A topicEntry holds three digests: of a topic, of its latest content, and of the
// latest content that came flagged as retained. The last has its epoch added, so
// it matches nothing in a later epoch.
//
// Within an epoch, a topic that said A and B, and whose retained message is A,
// had B published as not retained. Across epochs it may have changed back
// unheard, and a repeat is better than a loss.
type topicEntry struct{ Topic, Latest, Retained uint64 }

func digest(b []byte) uint64 {
	sum := sha256.Sum256(b)
	return binary.BigEndian.Uint64(sum[:])
}

// contentOf digests a message's payload and properties. For a bare payload it
// must stay that payload's digest, which is what stores hold.
func contentOf(m *client.Message) uint64 {
	payload := digest(m.Payload)
	if m.RestSum == nil && m.ContentType == "" && len(m.Properties) == 0 {
		return payload
	}
	return digest(fmt.Appendf(nil, "%x %x %q %q", payload, m.RestSum, m.ContentType, m.Properties))
}

// loadEpoch never gives 0, which is the epoch of entries that were stored with none.
func loadEpoch(keys store.Keys) (uint64, error) {
	value, err := intx.Optional(keys, []byte(epochKey))
	epoch, _ := binary.Uvarint(value)
	return max(epoch, 1), err
}

func nextEpoch(keys store.Keys) (uint64, error) {
	epoch, err := loadEpoch(keys)
	if err != nil {
		return 0, err
	}
	return epoch + 1, keys.Put([]byte(epochKey), binary.AppendUvarint(nil, epoch+1))
}

// remember records a, and reports whether it is a repeat of a retained message.
func remember(keys store.Keys, a arrival, epoch uint64) (repeat bool, err error) {
	topic := digest([]byte(a.message.Topic))
	key := binary.BigEndian.AppendUint16([]byte(bucketKey), uint16(topic%buckets))
	stored, err := intx.Optional(keys, key)
	if err != nil {
		return false, err
	}
	entries := make([]topicEntry, len(stored)/binary.Size(topicEntry{}))
	if _, err := binary.Decode(stored, binary.BigEndian, entries); err != nil {
		return false, err
	}
	own := topicEntry{Topic: topic}
	if i := slices.IndexFunc(entries, func(m topicEntry) bool { return m.Topic == topic }); i >= 0 {
		own = entries[i]
		entries = slices.Delete(entries, i, i+1)
	}
	if a.message.Retained {
		// A session does not queue what is published at QoS 0.
		unchanged := own.Retained == a.content+epoch && a.message.QoS > 0
		repeat = own.Latest == a.content || unchanged
	}
	if a.message.Retained || a.kept {
		own.Retained = a.content + epoch
	}
	if !repeat {
		own.Latest = a.content
	}
	entries = slices.Insert(entries[:min(len(entries), bucketSize-1)], 0, own)
	value, err := binary.Append(nil, binary.BigEndian, entries)
	if err != nil || bytes.Equal(value, stored) {
		return repeat, err
	}
	return repeat, keys.Put(key, value)
}
