package topics

import (
	"strings"

	"github.com/edgepost/edgepost/internal/wire"
)

// The headers that MQTT in writes and MQTT out reads.
const (
	// Header holds a message's topic.
	Header = "Mqtt-Topic"
	// EscapedHeader stands in for Header if a header cannot hold the topic.
	EscapedHeader = "Mqtt-Topic-Escaped"
	// PropertiesHeader holds, as a URL's query, the properties that cannot be
	// headers of their own.
	PropertiesHeader = "Mqtt-Properties"
)

// OwnHeader reports whether only NATS or edgepost may name a header so.
func OwnHeader(name string) bool {
	return wire.Reserved(name) || strings.HasPrefix(strings.ToLower(name), "mqtt-")
}
