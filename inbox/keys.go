package inbox

import (
	"crypto/sha256"
	"encoding/binary"

	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/internal/record"
)

// A route's key is layout.Inbox, one of these tags, the route's number, and
// the rest as noted. They are part of the stored format.
const (
	tagLedger   = 'r' // name
	tagName     = 'e' // name: a second record of the route's number, far from the first
	tagPosition = 'p' // prefix
	tagHold     = 'h' // line: some message is at its head
	tagGap      = 'g' // line: it waits for a version

	// Each message that is not fresh is in one of these indexes.
	tagDue     = 't' // boot, time, seq
	tagUntimed = 'c' // seq
	tagWaiting = 'q' // line, version, seq
	tagLeased  = 'l' // boot, time, seq
	tagHanded  = 'o' // seq
	tagDead    = 'd' // seq

	tagExpired = 'x' // seq: a dead letter that can give way
	tagRepeat  = 'w' // seq, number: a repeat that waits for that message's outcome

	// What a route remembers.
	tagMemo  = 'm' // kind, name
	tagAge   = 'a' // kind, time, name
	tagTally = 's' // sender
)

const (
	// keyHead is the length of the part that every key starts with.
	keyHead = 4
	// maxRoutes is the number of logs that are the inbox's.
	maxRoutes = 1<<15 - layout.FirstInboxLog
)

func (r *route) key(tag byte, text string, numbers ...uint64) []byte {
	k := make([]byte, 0, keyHead+len(text)+8*len(numbers))
	k = binary.BigEndian.AppendUint16(append(k, layout.Inbox, tag), r.number)
	k = append(k, text...)
	for _, n := range numbers {
		k = binary.BigEndian.AppendUint64(k, n)
	}
	return k
}

// fromEnd returns the number that is i places before the last one in key.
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
