package jetstream

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/edgepost/edgepost/internal/pack"
	"github.com/edgepost/edgepost/internal/subject"
)

// PackOptions make a link send many messages as one compressed pack, for a hub
// that runs [Link.Unpack]. Such a link serves one outbox.
type PackOptions struct {
	// Prefix starts the node's own subjects and ends in its name, as "up.n1"
	// does. Other subjects go plain. Packing is off if it is empty.
	Prefix string
	// Stream holds the packs. It defaults to "PACKS".
	Stream string
	// Subject is one word, "pack" by default. Packs go to <Subject>.<node>.
	Subject string
}

func (o PackOptions) place() pack.Names {
	return pack.NewNames(o.Stream, o.Subject, o.Prefix[strings.LastIndexByte(o.Prefix, '.')+1:])
}

func (o PackOptions) check() error {
	if o == (PackOptions{}) {
		return nil
	}
	if subject.Check(o.Prefix) != nil || !strings.Contains(o.Prefix, ".") {
		return fmt.Errorf("Pack.Prefix %q must be the start of the node's subjects and end in its name, such as up.n1", o.Prefix)
	}
	return checkPlace(o.place())
}

func checkPlace(p pack.Names) error {
	return errors.Join(checkToken("the packs' stream", p.Stream), checkToken("the packs' subject", p.Word))
}

// UnpackOptions set [Link.Unpack] up. The zero value suits nodes that send on
// up.<node>.> with the default [PackOptions].
type UnpackOptions struct {
	// Prefix comes before the node's name in subjects. It defaults to "up".
	Prefix string
	// Stream and Subject are those of the nodes' [PackOptions].
	Stream, Subject string
	// StreamSize limits the packs that wait, to 1 GiB by default. It and
	// Replicas apply to streams that have to be created.
	StreamSize int64
	Replicas   int
}

func (o *UnpackOptions) settle() error {
	o.Prefix, o.StreamSize = cmp.Or(o.Prefix, "up"), cmp.Or(o.StreamSize, 1<<30)
	if o.StreamSize < 0 || o.Replicas < 0 {
		return fmt.Errorf("StreamSize %d and Replicas %d cannot be negative", o.StreamSize, o.Replicas)
	}
	if err := subject.Check(o.Prefix); err != nil {
		return fmt.Errorf("the prefix %w", err)
	}
	return checkPlace(o.place("*"))
}

func (o *UnpackOptions) place(node string) pack.Names {
	return pack.NewNames(o.Stream, o.Subject, node)
}

// UnpackStatus counts what [Link.Unpack] has done since the link was made.
type UnpackStatus struct {
	Packs    uint64 `json:"packs"`
	Messages uint64 `json:"messages"`
	// Returned counts packs that would have overtaken messages which are
	// missing. They were removed, and their nodes send the messages again.
	Returned uint64 `json:"returned"`
	SetAside uint64 `json:"set_aside"`
	// Aside lists the latest packs that were set aside, the oldest first.
	Aside []AsidePack `json:"aside,omitempty"`
	// Stalled says why packs are not being unpacked, if they are not.
	Stalled string `json:"stalled,omitempty"`
}

// AsidePack is a pack that could not be unpacked, and where it is kept.
type AsidePack struct {
	Node   string `json:"node"`
	Reason string `json:"reason"`
	Stream string `json:"stream"`
	Seq    uint64 `json:"seq"`
}
