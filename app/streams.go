package app

import (
	"context"
	"fmt"

	"github.com/edgepost/edgepost/app/internal/streams"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

// StreamOptions say how a node looks after the streams that edgepost made. A
// node on an embedded server does that by default: when such a stream is nearly
// full, it frees what its routes and the stream's durable consumers have taken.
type StreamOptions struct {
	// Manage turns that on for a link to any other server. Only one node may
	// manage a stream, since none knows the routes of another.
	Manage bool
	// Size, unless it is zero, is given to each managed stream at the start.
	Size int64
	// Enrolled reports whether a node has a join file. It may be nil.
	Enrolled func(node string) bool
}

// Stream describes one of the streams that a node looks after.
type Stream struct {
	Name     string `json:"name"`
	Messages uint64 `json:"messages"`
	Bytes    int64  `json:"bytes"`
	// Limit is zero if the stream has none.
	Limit int64 `json:"limit"`
	// Managed is false if edgepost did not make the stream, and never changes it.
	Managed bool `json:"managed"`
	// Stalled says why the stream stays nearly full, or lacks the size that is set.
	Stalled string `json:"stalled,omitempty"`
}

// Purged says what [Node.PurgeStream] removed.
type Purged struct {
	Messages uint64 `json:"messages"`
	// Unread counts those that a reader had yet to take, or that no known reader selects.
	Unread uint64 `json:"unread"`
	// KeptLast is true if the node's last message stayed. Without it, the node
	// would take the purge for a loss and send its messages again.
	KeptLast bool `json:"kept_last,omitempty"`
}

var errNoStreams = fmt.Errorf("%w: this node manages no streams: ask the hub, or a node with a server of its own", store.ErrNotFound)

// Streams describes the node's streams as they are now.
func (n *Node[Tx]) Streams(ctx context.Context) ([]Stream, error) {
	if n.streams == nil {
		return nil, errNoStreams
	}
	list, err := n.streams.List(ctx)
	return streamsOf(list), err
}

// ResizeStream gives a managed stream a new limit. It fails with
// [store.ErrConflict] if the messages that are yet to be read would not fit.
func (n *Node[Tx]) ResizeStream(ctx context.Context, name string, size int64) error {
	if n.streams == nil {
		return errNoStreams
	}
	return n.streams.Resize(ctx, name, size)
}

// PurgeStream removes a managed stream's messages for good, read or not. If node
// is not empty, it removes only those from that node, or for it in a stream of commands.
func (n *Node[Tx]) PurgeStream(ctx context.Context, name, node string) (Purged, error) {
	if n.streams == nil {
		return Purged{}, errNoStreams
	}
	purged, err := n.streams.Purge(ctx, name, node)
	return Purged(purged), err
}

// ReleaseStream has a managed stream keep no more messages for a route that is in
// the store, but was removed or renamed. That holds until the route reads again.
func (n *Node[Tx]) ReleaseStream(ctx context.Context, name, route string) error {
	if n.streams == nil {
		return errNoStreams
	}
	return n.streams.Release(ctx, name, route)
}

// FreeStreams frees the messages from a node that all readers have taken,
// however much room there is. Older taken messages of other nodes may go too.
func (n *Node[Tx]) FreeStreams(ctx context.Context, node string) error {
	if n.streams == nil {
		return errNoStreams
	}
	return n.streams.FreeNode(ctx, node)
}

func streamsOf(list []streams.Stream) (all []Stream) {
	for _, s := range list {
		all = append(all, Stream(s))
	}
	return all
}

// streamOwner is a link to a server in this process.
type streamOwner interface{ StreamDir() string }

// addStreams returns the link that the inbox is to read.
func (n *Node[Tx]) addStreams() (_ transport.Link, err error) {
	cfg := n.cfg.Streams
	if cfg.Size < 0 {
		return nil, fmt.Errorf("%w Streams.Size %d: it cannot be negative", store.ErrInvalid, cfg.Size)
	}
	opts := streams.Options{Link: n.link, Size: cfg.Size, Enrolled: cfg.Enrolled, Logger: n.cfg.Logger}
	if owner, ok := n.link.(streamOwner); ok {
		opts.Dir = owner.StreamDir()
	}
	if n.link == nil || !cfg.Manage && opts.Dir == "" {
		return n.link, nil
	}
	opts.Positions = func(ctx context.Context) ([]inbox.Position, error) { return n.inbox.Positions(ctx) }
	if n.cfg.Role != "" {
		opts.Fleet = n.cfg.fleet()
	}
	if n.streams, err = streams.New(n.db, opts); err != nil {
		return nil, err
	}
	n.add(part[Tx]{run: n.streams.Run, status: func(s *Status) { s.Streams = streamsOf(n.streams.Status()) }})
	return n.streams.RoutesLink(), nil
}
