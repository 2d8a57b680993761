package applied

import (
	"bytes"
	"crypto/sha256"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/record"
)

// Key names a row of the record. It is a hash, so that an ID of any length and in any
// encoding fits.
type Key [16]byte

// The kinds of rows.
const (
	ofScope  = 's'
	ofBlock  = 'b'
	ofSingle = 'i'
)

func startKey(kind byte, scope string) record.Writer {
	w := append(make(record.Writer, 0, 128), kind)
	w.Text(scope)
	return w
}

func hash(w record.Writer) Key {
	sum := sha256.Sum256(w)
	return Key(sum[:])
}

// ScopeKey stands for a scope. No message has it as its row.
func ScopeKey(scope string) Key { return hash(startKey(ofScope, scope)) }

// Identity is where the record notes a message. Nothing in it comes from the receiver's
// store or name, so it is the same on a second hub, and on one that has lost its store.
type Identity struct {
	Row Key
	// Number is the message's place in its block. An ID that no outbox made is single:
	// it has a row to itself, and the number 0.
	Number int
	Single bool
}

// Identify returns where the record of a scope notes m.
func Identify(scope string, m *inbox.Message) Identity {
	id, numbered := ids.Parse(m.MessageID)
	if !numbered {
		return Identity{Row: singleKey(scope, m), Single: true}
	}
	w := startKey(ofBlock, scope)
	w.Text(m.Sender)
	w.Bytes(id.Series[:])
	w.Uint(id.N / BlockSize)
	return Identity{Row: hash(w), Number: int(id.N % BlockSize)}
}

// singleKey keeps apart what the inbox does: an event ID from a message ID that reads the
// same, and CloudEvents of different sources.
func singleKey(scope string, m *inbox.Message) Key {
	w := startKey(ofSingle, scope)
	w.Text(m.Sender)
	w.Text(m.ID)
	w.Bool(m.ID == m.MessageID)
	for _, name := range []string{"ce-source", "ce_source"} {
		source, _ := inbox.Header(name)(*m) // To read a header cannot fail.
		w.Text(source)
	}
	if bytes.Contains(m.Data, []byte(`"specversion"`)) {
		source, _ := inbox.JSONField("source")(*m) // A payload that is no JSON has none.
		w.Text(source)
	}
	return hash(w)
}
