package enrol

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/edgepost/edgepost/app/internal/joinfile"
	"github.com/edgepost/edgepost/transport/jetstream"
)

// Plan is what a NATS cluster that someone else runs needs for one node.
type Plan struct {
	Node        string                   `json:"node"`
	Streams     []jetstream.StreamConfig `json:"streams"`
	Permissions *server.Permissions      `json:"permissions"`
}

// permissions holds a node to what it needs.
func permissions(l joinfile.Layout, node string, routes int) *server.Permissions {
	publish, subscribe := l.Subjects(node, routes)
	return &server.Permissions{Publish: &server.SubjectPermission{Allow: publish}, Subscribe: &server.SubjectPermission{Allow: subscribe}}
}

// NewPlan fails for a node that could not be enrolled.
func NewPlan(l joinfile.Layout, node string, routes int, streams []jetstream.StreamConfig) (Plan, error) {
	streams = slices.Clone(streams)
	for i := range streams {
		streams[i].Description = "" // A stream that the operator makes is not edgepost's to change.
	}
	return Plan{node, streams, permissions(l, node, routes)}, joinfile.CheckEnrolment(node, routes)
}

// Write writes p as a part of a NATS configuration file.
func (p Plan) Write(w io.Writer) error {
	var b strings.Builder
	b.WriteString("# The hub creates these streams if they are missing. To do it yourself,\n# give each line to: nats stream add --config FILE\n")
	for _, s := range p.Streams {
		text := json.NewEncoder(&b)
		text.SetEscapeHTML(false)
		b.WriteString("# ")
		if err := text.Encode(s); err != nil {
			return err
		}
	}
	b.WriteString("\n# If the permissions go into a creds file, the servers need max_control_line: 16384.")
	fmt.Fprintf(&b, "\n# For the user of node %s:\npermissions: {\n", p.Node)
	list := func(name string, p *server.SubjectPermission) {
		fmt.Fprintf(&b, "  %s: { allow: [\n", name)
		for _, subject := range p.Allow {
			fmt.Fprintf(&b, "    %q\n", subject)
		}
		b.WriteString("  ]}\n")
	}
	list("publish", p.Permissions.Publish)
	list("subscribe", p.Permissions.Subscribe)
	b.WriteString("}\n")
	_, err := io.WriteString(w, b.String())
	return err
}
