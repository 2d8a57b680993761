package inbox

import "encoding/binary"

// latestGuard knows which stored message is the latest of its key, among those that
// came by [Inbox.Put]. Its record goes with that message, so it needs no retention.
type latestGuard struct{ keys *keyspace }

func (g latestGuard) applies(it *item) bool { return it.ident.source == fromPut && it.msg.Key != "" }

func (g latestGuard) name(it *item) []byte { return g.keys.key(tagLatest, scoped("", it.msg.Key)) }

// seq returns the Seq of the latest message of an item's key, or 0 if that is not known.
func (g latestGuard) seq(it *item) uint64 {
	if !g.applies(it) {
		return 0
	}
	value, _, _ := g.keys.get(g.name(it))
	seq, _ := binary.Uvarint(value)
	return seq
}

// replaced reports whether a later message of an item's key has come.
func (g latestGuard) replaced(it *item) bool { return g.seq(it) > it.msg.Seq }

func (g latestGuard) note(it *item) {
	if g.applies(it) {
		g.keys.put(g.name(it), binary.AppendUvarint(nil, it.msg.Seq))
	}
}

// forget is for an item that leaves the log.
func (g latestGuard) forget(it *item) {
	if g.applies(it) && !g.replaced(it) {
		g.keys.delete(g.name(it))
	}
}
