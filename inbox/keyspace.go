package inbox

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"

	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/store"
)

// A route's key is layout.Inbox, one of these tags, the route's number, and
// the rest as noted. They are part of the stored format.
const (
	tagCounters   = 'r' // name
	tagName       = 'e' // name: a second record of the route's number, far from the first
	tagCheckpoint = 'p' // prefix
	tagHead       = 'h' // order key: some message is its head
	tagGap        = 'g' // order key: its messages wait for a missing version

	// These share a route among its senders.
	tagAccount  = 'n' // sender
	tagHold     = 'b' // prefix, sender
	tagTurn     = 'u' // round, seq
	tagLeftLine = 'f' // seq: the message has run by turn, and the cursor is yet to pass it

	// Each message that is not fresh is in one of these indexes.
	tagDue     = 't' // boot, time, seq
	tagUntimed = 'c' // seq
	tagWaiting = 'q' // order key, version, seq
	tagLeased  = 'l' // boot, time, seq
	tagHanded  = 'o' // seq
	tagDead    = 'd' // seq

	tagExpired = 'x' // seq: a dead letter that may be evicted
	tagRepeat  = 'w' // seq, number: a repeat that waits for that message's outcome

	// These hold what the guards remember.
	tagMemory = 'm' // kind, name
	tagAge    = 'a' // kind, time, name
	tagSender = 's' // sender
	tagLatest = 'k' // key: the Seq of its latest message
)

const (
	// keyHead is the length of the part that every key starts with.
	keyHead = 4
	// maxRoutes is the number of logs that are the inbox's.
	maxRoutes = 1<<15 - layout.FirstInboxLog
	// maxSteps bounds the messages or keys that one transaction works through, and
	// bulkBytes their size, since the application's writes wait for it.
	maxSteps, bulkBytes = 1024, 4 << 20
)

// keyspace is one route's keys in one transaction.
//
// The first failure of the store sticks in err. From then on writes do nothing
// and reads find nothing, so only whoever ends the transaction has to check.
type keyspace struct {
	keys  store.Keys
	route uint16
	err   error
	// wrote is true once anything was written, to the route's log as well.
	wrote bool
}

// key builds a key of this route.
func (k keyspace) key(tag byte, text string, numbers ...uint64) []byte {
	key := make([]byte, 0, keyHead+len(text)+8*len(numbers))
	key = binary.BigEndian.AppendUint16(append(key, layout.Inbox, tag), k.route)
	key = append(key, text...)
	for _, n := range numbers {
		key = binary.BigEndian.AppendUint64(key, n)
	}
	return key
}

// check makes err the sticky error, unless there is one already.
func (k *keyspace) check(err error) {
	if k.err == nil {
		k.err = err
	}
}

func (k *keyspace) get(key []byte) (value []byte, found, damaged bool) {
	if k.err != nil {
		return nil, false, false
	}
	value, err := k.keys.Get(key)
	if errors.Is(err, store.ErrCorrupt) {
		// A scan tells one damaged value from a damaged file, which says
		// nothing about whether the key is there.
		if e, ok := k.first(key); ok && bytes.Equal(e.Key, key) {
			return nil, true, true
		}
	}
	if !errors.Is(err, store.ErrNotFound) {
		k.check(err)
	}
	return value, err == nil, false
}

func (k *keyspace) has(key []byte) bool {
	_, found, _ := k.get(key)
	return found
}

func (k *keyspace) put(key, value []byte) {
	if k.err == nil {
		k.err, k.wrote = k.keys.Put(key, value), true
	}
}

func (k *keyspace) delete(key []byte) {
	if k.err == nil {
		k.err, k.wrote = k.keys.Delete(key), true
	}
}

// scanFrom returns up to limit entries whose keys start with prefix, from the
// key from on. They are copies, so the caller may write while it holds them.
func (k *keyspace) scanFrom(prefix, from []byte, limit int) (entries []store.Entry) {
	if k.err != nil {
		return nil
	}
	for e, err := range k.keys.Scan(from, layout.End(prefix)) {
		if err != nil {
			k.err = err
			return nil
		}
		e.Key, e.Value = bytes.Clone(e.Key), bytes.Clone(e.Value)
		entries = append(entries, e)
		if len(entries) == limit {
			break
		}
	}
	return entries
}

func (k *keyspace) scan(prefix []byte, limit int) []store.Entry {
	return k.scanFrom(prefix, prefix, limit)
}

// first returns the lowest entry whose key starts with prefix.
func (k *keyspace) first(prefix []byte) (store.Entry, bool) {
	if entries := k.scan(prefix, 1); len(entries) > 0 {
		return entries[0], true
	}
	return store.Entry{}, false
}

// each shows fn every entry with a tag, without copying it. Fn must not write.
func (k *keyspace) each(tag byte, fn func(store.Entry)) {
	if k.err != nil {
		return
	}
	for e, err := range intx.Under(k.keys, k.key(tag, "")) {
		k.check(err)
		if err == nil {
			fn(e)
		}
	}
}

// count returns how many keys have a tag.
func (k *keyspace) count(tag byte) (n uint64) {
	k.each(tag, func(store.Entry) { n++ })
	return n
}

// deleteSome deletes a bounded number of the keys with a tag, and reports
// whether there may be more.
func (k *keyspace) deleteSome(tag byte) (more bool) {
	entries := k.scan(k.key(tag, ""), maxSteps)
	for _, e := range entries {
		k.delete(e.Key)
	}
	return len(entries) == maxSteps
}

// fromEnd returns a number from the end of a key: the last one if i is 0, the
// one before that if i is 1, and so on.
func fromEnd(key []byte, i int) uint64 {
	at := len(key) - 8*(i+1)
	if at < keyHead {
		return 0 // The key is damaged.
	}
	return binary.BigEndian.Uint64(key[at:])
}

// scoped joins a sender and a name into a short part of a key. No result is
// the start of another, so each can head a range of keys.
func scoped(sender, name string) string {
	var w record.Writer
	w.Text(sender)
	w.Text(name)
	if len(w) <= 96 {
		return string(w)
	}
	sum := sha256.Sum256(w)
	return "\xff" + string(sum[:24])
}

// subtract stops at zero, since damage can leave a counter too low.
func subtract(n *uint64, by uint64) { *n -= min(*n, by) }
