// Package echo is how a node knows a message that it has published when a broker
// brings it back. MQTT out marks its messages, and MQTT in reads the mark. MQTT 3.1.1
// has no room for a mark, so there MQTT out tells MQTT in of each [Copy] beforehand.
package echo

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/edgepost/edgepost/app/internal/mqtt/broker"
	"github.com/edgepost/edgepost/app/internal/mqtt/client"
)

// Property names the mark. Its value is a message's digest and the nodes that the
// message has passed, with spaces between them. The digest keeps the mark from holding
// for the reply of a device that copies a command's properties.
const Property = "Edgepost-Via"

// Prefix is how much of a payload counts for its digest. A reader must keep so much.
const Prefix = 1 << 20

// Copy is a message that is about to be published with no mark.
type Copy struct {
	Topic  string
	Digest uint64
	Retain bool
	// Attempt is the same when a message is sent again after an outage.
	Attempt string
}

// Announce tells MQTT in of copies that a route is about to publish at a broker.
type Announce func(ctx context.Context, at broker.Broker, copies []Copy) error

// Sent returns the digest of a publication's topic and payload.
func Sent(p *client.Publication) uint64 { return digest(p.Topic, p.Payload, len(p.Payload)) }

// Received returns what [Sent] gave for the same message.
func Received(m *client.Message) uint64 { return digest(m.Topic, m.Payload, m.Size) }

func digest(topic string, payload []byte, size int) uint64 {
	h := sha256.New()
	_, _ = fmt.Fprintf(h, "%d %s\x00", size, topic)
	_, _ = h.Write(payload[:min(len(payload), Prefix)])
	return binary.BigEndian.Uint64(h.Sum(nil))
}

// Mark returns the mark for p, which has passed the nodes.
func Mark(p *client.Publication, nodes []string) client.Property {
	return client.Property{Name: Property, Value: strconv.FormatUint(Sent(p), 16) + " " + strings.Join(nodes, " ")}
}

// Nodes returns those in a mark's value.
func Nodes(value string) []string {
	_, nodes, _ := strings.Cut(value, " ")
	return strings.Fields(nodes)
}

// Passed reports whether m is marked as having passed the node.
func Passed(m *client.Message, node string) bool {
	i := slices.IndexFunc(m.Properties, func(p client.Property) bool { return p.Name == Property })
	if i < 0 {
		return false
	}
	value := m.Properties[i].Value
	return slices.Contains(Nodes(value), node) && strings.HasPrefix(value, strconv.FormatUint(Received(m), 16)+" ")
}
