package app

import (
	"context"
	"errors"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

// Status describes a node. Its JSON is that of GET /v1/status.
type Status struct {
	Node   string        `json:"node"`
	Role   Role          `json:"role,omitempty"`
	Link   LinkStatus    `json:"link"`
	Store  StoreStatus   `json:"store,omitzero"`
	Outbox outbox.Status `json:"outbox"`
	// Inbox is by route.
	Inbox      map[string]inbox.RouteStatus `json:"inbox"`
	InboxBytes int64                        `json:"inbox_bytes"`
	InboxQuota int64                        `json:"inbox_quota"`
	// Restored says, for the first day of the first run on a backup, of which date
	// that is and what follows from it.
	Restored string `json:"restored,omitempty"`
	// Streams are those that the node looks after, as they were up to five seconds ago.
	Streams []Stream `json:"streams,omitempty"`
}

// LinkStatus describes a node's link.
type LinkStatus struct {
	// State is "up" or "down".
	State string `json:"state"`
	// Error says why it is down.
	Error string `json:"error,omitempty"`
	// DiskFull is true if it is down because the disk of a server in this process is full.
	DiskFull bool `json:"disk_full,omitempty"`
	// Failed is true if it is down, and only a restart of the process may help.
	Failed bool `json:"failed,omitempty"`
	// Server says where it leads.
	Server string `json:"server,omitempty"`
	// Bytes counts its traffic in both directions since the start.
	Bytes uint64 `json:"bytes"`
}

// Status needs no link, and writes nothing.
func (n *Node[Tx]) Status(ctx context.Context) (Status, error) {
	out, err := n.outbox.Status(ctx)
	if err != nil {
		return Status{}, err
	}
	in, err := n.inbox.Status(ctx)
	if err != nil {
		return Status{}, err
	}
	s := Status{
		Node: n.cfg.Name, Role: n.cfg.Role, Link: n.linkStatus(), Outbox: out,
		Inbox: in.Routes, InboxBytes: in.Bytes, InboxQuota: in.Quota,
	}
	for _, p := range n.parts {
		if p.status != nil {
			p.status(&s)
		}
	}
	return s, nil
}

func (n *Node[Tx]) linkStatus() LinkStatus {
	if n.link == nil {
		return LinkStatus{State: "down", Error: "the node has no link, and holds its messages"}
	}
	state := n.link.State()
	s := LinkStatus{State: "down", Server: state.Server, Bytes: state.Bytes}
	if state.Up {
		s.State = "up"
	} else if state.Err != nil {
		s.Error = state.Err.Error()
		s.DiskFull, s.Failed = errors.Is(state.Err, store.ErrFull), errors.Is(state.Err, transport.ErrFailed)
	}
	return s
}
