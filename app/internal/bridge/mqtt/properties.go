package mqtt

import (
	"maps"
	"math"
	"net/url"
	"slices"
	"strings"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/app/internal/mqtt/client"
	"github.com/edgepost/edgepost/app/internal/mqtt/echo"
	"github.com/edgepost/edgepost/app/internal/mqtt/topics"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/subject"
)

// maxVia limits the nodes in a mark, which come in part from a device.
const maxVia = 32

// describe gives p the properties of MQTT 5 that say what m is.
func describe(p *client.Publication, m *inbox.Message, node string) {
	// MQTT in keeps here what could not be a header, such as a mark. What is malformed is left out.
	earlier, _ := url.ParseQuery(m.Headers[topics.PropertiesHeader])
	p.Properties = []client.Property{echo.Mark(p, via(m, node, earlier.Get(echo.Property)))}
	add := func(name, value string) {
		name, value = text(name), text(value)
		if max(len(name), len(value)) <= math.MaxUint16 {
			p.Properties = append(p.Properties, client.Property{Name: name, Value: value})
		}
	}
	bridge.Describe(m, add)
	for _, name := range slices.Sorted(maps.Keys(m.Headers)) {
		switch value := m.Headers[name]; {
		case strings.EqualFold(name, "Content-Type") && topics.IsText(value) && len(value) <= math.MaxUint16:
			p.ContentType = value
		case !topics.OwnHeader(name):
			add(name, value)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(earlier)) {
		for _, value := range earlier[name] {
			if !topics.OwnHeader(name) {
				add(name, value)
			}
		}
	}
}

// via returns the nodes that must not take m in: this one, and each whose MQTT in has
// had it. That ends a loop that leads through the hub or through several nodes too.
func via(m *inbox.Message, node, earlierMark string) []string {
	nodes := []string{node}
	if m.Headers[topics.Header]+m.Headers[topics.EscapedHeader] != "" {
		nodes = slices.Concat(nodes, []string{m.Sender}, echo.Nodes(earlierMark))
	}
	nodes = slices.DeleteFunc(slices.Compact(nodes), func(name string) bool { return subject.CheckName(name) != nil })
	return nodes[:min(len(nodes), maxVia)]
}

// text percent-encodes s if a broker might end the connection over it.
func text(s string) string {
	if topics.IsText(s) {
		return s
	}
	return url.PathEscape(s)
}
