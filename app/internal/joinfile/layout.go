package joinfile

import (
	"fmt"

	"github.com/edgepost/edgepost/internal/pack"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/transport/jetstream"
)

// DefaultRoutes is how many routes a node may run unless it is enrolled for
// more.
const DefaultRoutes = 6

// maxRoutes keeps a node's permissions, which the server holds for each
// connection, small.
const maxRoutes = 100

// tails is how many tail commands a node may run at once.
const tails = 2

// Layout names a fleet's subjects and streams.
type Layout struct {
	Up         string `json:"up_prefix"`
	Down       string `json:"down_prefix"`
	UpStream   string `json:"up_stream"`
	DownStream string `json:"down_stream"`
	Domain     string `json:"domain,omitempty"`
	// Pack and PackStream are empty for the defaults of [jetstream.PackOptions].
	Pack       string `json:"pack_prefix,omitempty"`
	PackStream string `json:"pack_stream,omitempty"`
}

// reading is a filter that a node may read, and the consumer names for it.
// NATS can tie a name to a filter, and cannot do so for a wildcard of names.
type reading struct {
	stream, filter string
	consumers      []string
}

// Fleet returns the layout of the subjects alone.
func (l Layout) Fleet() wire.Fleet { return wire.Fleet{Up: l.Up, Down: l.Down} }

func (l Layout) own(node string) string { return l.Fleet().From(node) + ".>" }

func (l Layout) readings(node string, routes int) []reading {
	// No name of a node holds a tilde, so no two nodes' consumers collide.
	names := func(kind string, n int) (names []string) {
		for i := range n {
			names = append(names, fmt.Sprintf("%s~%s%d", node, kind, i))
		}
		return names
	}
	routes++ // for receipts
	return []reading{
		{l.DownStream, l.Fleet().To(node) + ".>", names("n", routes)},
		{l.DownStream, l.Fleet().To(wire.Everyone) + ".>", names("a", routes)},
		{l.UpStream, l.own(node), names("t", tails)},
	}
}

// Subjects returns all that a node needs on the broker, and no more.
func (l Layout) Subjects(node string, routes int) (publish, subscribe []string) {
	api := "$JS.API."
	if l.Domain != "" {
		api = "$JS." + l.Domain + ".API."
	}
	packs := pack.NewNames(l.PackStream, l.Pack, node)
	publish = []string{
		l.own(node),
		l.Fleet().Report(node),
		api + "STREAM.INFO." + l.UpStream,
		api + "STREAM.INFO." + l.DownStream,
		api + "DIRECT.GET." + l.UpStream + "." + l.own(node),

		packs.Subject(),
		packs.CallSubject(),
		api + "STREAM.INFO." + packs.Stream,
		api + "STREAM.INFO." + packs.DoneStream(),
		api + "DIRECT.GET." + packs.DoneStream() + "." + packs.DoneSubject(),
	}
	for _, r := range l.readings(node, routes) {
		for _, name := range r.consumers {
			consumer := r.stream + "." + name
			publish = append(publish,
				api+"CONSUMER.CREATE."+consumer+"."+r.filter, api+"CONSUMER.MSG.NEXT."+consumer, api+"CONSUMER.DELETE."+consumer)
		}
	}
	return publish, []string{wire.ReplyPrefix(node) + ".>", l.Fleet().RollCall(node), l.Fleet().RollCall(wire.Everyone)}
}

// Packing returns the options with which a node packs within Subjects.
func (l Layout) Packing(node string) jetstream.PackOptions {
	return jetstream.PackOptions{Prefix: l.Fleet().From(node), Stream: l.PackStream, Subject: l.Pack}
}

// Unpacking returns the options with which the hub unpacks for its nodes.
func (l Layout) Unpacking() jetstream.UnpackOptions {
	return jetstream.UnpackOptions{Prefix: l.Up, Stream: l.PackStream, Subject: l.Pack}
}

// confine sets a link up to stay within Subjects.
func (l Layout) confine(opts *jetstream.Options, node string, routes int) {
	opts.Streams = []jetstream.StreamConfig{{Name: l.UpStream}, {Name: l.DownStream}}
	opts.Domain, opts.InboxPrefix, opts.OwnSubjects = l.Domain, wire.ReplyPrefix(node), []string{l.own(node)}
	opts.Consumers = map[string][]string{}
	for _, r := range l.readings(node, routes) {
		opts.Consumers[r.filter] = r.consumers
	}
}
