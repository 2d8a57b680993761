package pack

import (
	"cmp"

	"github.com/edgepost/edgepost/internal/wire"
)

// Names are those of the streams and subjects of one node's packs.
type Names struct {
	Stream string // where packs wait
	Word   string // starts their subjects
	Node   string // or "*" for all
}

// NewNames fills in the defaults for an empty stream or word.
func NewNames(stream, word, node string) Names {
	return Names{Stream: cmp.Or(stream, "PACKS"), Word: cmp.Or(word, "pack"), Node: node}
}

// Subject is where the node sends its packs.
func (n Names) Subject() string { return n.Word + "." + n.Node }

// DoneStream holds each node's [Progress].
func (n Names) DoneStream() string { return n.Stream + "_DONE" }

// DoneSubject is that of the node's [Progress].
func (n Names) DoneSubject() string { return n.Word + "-done." + n.Node }

// AsideStream keeps the packs that were set aside.
func (n Names) AsideStream() string { return n.Stream + "_ASIDE" }

// AsideSubject is that of the node's packs in [Names.AsideStream].
func (n Names) AsideSubject() string { return n.Word + "-aside." + n.Node }

// CallSubject is where a node asks whether any hub unpacks.
func (n Names) CallSubject() string { return wire.Own + "." + n.Word + "-call" }

// NewsSubject is where the broker tells hubs that the node has stored a pack.
func (n Names) NewsSubject() string { return wire.Own + "." + n.Word + "-news." + n.Node }
