package share

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/edgepost/edgepost/app/internal/metric"
)

// The status names so many nodes that have used up their share, and the metrics
// so many of the largest.
const (
	mostWarnings = 5
	largestNamed = 10
)

// Node is what one node holds of the stream.
type Node struct {
	Name            string
	Messages, Bytes int64
	// Held is true while the node's messages have to wait.
	Held bool
}

// Nodes surveys the stream, and lists the nodes in it, the largest first. If the
// server does not answer, the list is that of the last survey.
func (s *Shares) Nodes(ctx context.Context) []Node {
	_ = s.survey(ctx, true)
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.nodes()
}

// nodes needs the lock.
func (s *Shares) nodes() (nodes []Node) {
	for name, a := range s.tally.accounts {
		held := s.short[name] != nil && s.short[name].held()
		if total := a.stored.total; name != nobody && (total.Messages > 0 || held) {
			nodes = append(nodes, Node{name, total.Messages, total.Bytes, held})
		}
	}
	slices.SortFunc(nodes, func(x, y Node) int { return cmp.Or(cmp.Compare(y.Bytes, x.Bytes), cmp.Compare(x.Name, y.Name)) })
	return nodes
}

// noteOverfull logs the nodes that have grown past their share where nothing can
// stop them. It needs the lock.
func (s *Shares) noteOverfull() {
	r, before := s.rule(), s.overfull
	s.overfull = map[string]bool{}
	// In a stream that is full every node is over its share, but only the large ones are to blame.
	blamed := max(r.share(), min(r.limit/reserveParts, cmp.Or(r.fixed, r.limit)))
	for _, n := range s.nodes() {
		if n.Bytes <= blamed || s.short[n.Name] != nil {
			continue
		}
		s.overfull[n.Name] = true
		if !before[n.Name] {
			s.opts.Logger.Warn("a node holds more than its share of the stream, and beside your server the hub can hold back only its packs",
				"node", n.Name, "stream", s.opts.Stream, "holds", size(n.Bytes))
		}
	}
}

// Warnings names the nodes that have used up their share.
func (s *Shares) Warnings(context.Context) (warnings []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.short)+len(s.overfull) == 0 {
		return nil
	}
	for _, n := range s.nodes() {
		switch {
		case n.Held:
			warnings = append(warnings, fmt.Sprintf("Node %s has used up its share of stream %s, where it holds %s, and waits. It goes on once its messages are taken or purged, or with a larger %s.",
				n.Name, s.opts.Stream, size(n.Bytes), s.setting(n.Name)))
		case s.overfull[n.Name]:
			warnings = append(warnings, fmt.Sprintf("Node %s holds %s of stream %s, which is more than its share. Beside your NATS server, the hub can hold back only its packs.",
				n.Name, size(n.Bytes), s.opts.Stream))
		}
	}
	if more := len(warnings) - mostWarnings; more > 1 {
		warnings = append(warnings[:mostWarnings], fmt.Sprintf("%d more nodes have used up their share of stream %s: see edgepost stream ls.", more, s.opts.Stream))
	}
	return warnings
}

// Collect gives the metrics. Only the largest nodes and those that are held get
// series of their own, so that a large fleet does not make a large scrape.
func (s *Shares) Collect(sink metric.Sink) {
	s.mu.Lock()
	nodes, r, refusals := s.nodes(), s.rule(), s.refusals
	s.mu.Unlock()
	var held float64
	for i, n := range nodes {
		if n.Held {
			held++
		}
		if n.Held || i < largestNamed {
			sink.Gauge("share_node_bytes", "What a node holds of the stream from nodes.", float64(n.Bytes), "node", n.Name)
			sink.Flag("share_node_held", "Whether a node waits for room in its share.", n.Held, "node", n.Name)
		}
	}
	sink.Gauge("share_held_nodes", "Nodes that wait for room in their share.", held)
	sink.Counter("share_refusals_total", "Sends that were refused for lack of room in a share.", refusals)
	if r.fixed > 0 || r.limit > 0 {
		sink.Gauge("share_bytes", "What a node may hold of the stream from nodes at present.", float64(r.share()))
	}
}
