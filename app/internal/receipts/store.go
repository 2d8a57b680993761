package receipts

import (
	"bytes"
	"encoding/binary"
	"iter"
	"slices"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/store"
)

// maxBytes bounds the receipts that are kept. The oldest give way.
const maxBytes = 12 << 20

var (
	// askedKey exists once the node has asked for a receipt.
	askedKey = []byte{layout.Receipts, 'a'}
	// totalsKey holds the next number in the queue, and the bytes in use.
	totalsKey = []byte{layout.Receipts, 't'}
	// queuePrefix starts a list of the receipts' keys and sizes, oldest first.
	queuePrefix = []byte{layout.Receipts, 'q'}
)

// messagePrefix starts the keys of a message's receipts.
func messagePrefix(id ids.ID) []byte { return keyOf('m', id) }

func keyOf(kind byte, id ids.ID) []byte {
	return binary.BigEndian.AppendUint64(append([]byte{layout.Receipts, kind}, id.Series[:]...), id.N)
}

// scanSpan yields the entries of one kind for the messages of a span.
func scanSpan(keys store.Keys, kind byte, span ids.Span) iter.Seq2[store.Entry, error] {
	return keys.Scan(keyOf(kind, span.First), keyOf(kind, span.At(span.Count)))
}

// placeOf returns which message of a span a key is for, and the rest of the key.
func placeOf(span ids.Span, key []byte) (i uint64, rest []byte) {
	const start = 2 + len(ids.Series{})
	if len(key) < start+8 {
		return 0, nil
	}
	return min(binary.BigEndian.Uint64(key[start:])-span.First.N, uint64(span.Count-1)), key[start+8:]
}

// read returns the receipts of each message of a span.
func read(keys store.Keys, span ids.Span) ([][]Receipt, error) {
	receipts := make([][]Receipt, span.Count)
	for e, err := range scanSpan(keys, 'm', span) {
		if err != nil {
			return nil, err
		}
		i, rest := placeOf(span, e.Key)
		node, route, _ := bytes.Cut(rest, []byte{0})
		r := record.Read(e.Value)
		receipt := Receipt{Node: string(node), Route: string(route), State: inbox.State(r.Text()), Error: r.Text()}
		if !e.Damaged && r.Err() == nil {
			receipts[i] = append(receipts[i], receipt)
		}
	}
	for i := range receipts {
		receipts[i] = withoutOverruled(receipts[i])
	}
	return receipts, nil
}

func put(keys store.Keys, id ids.ID, receipt Receipt) error {
	var value record.Writer
	value.Text(string(receipt.State))
	value.Text(receipt.Error)
	return putQueued(keys, append(nodePrefix(id, receipt.Node), receipt.Route...), value)
}

// putQueued stores a value that gives way in its turn.
func putQueued(keys store.Keys, key, value []byte) error {
	var queued record.Writer
	size := uint64(2*len(key) + len(value) + 40)
	queued.Bytes(key)
	queued.Uint(size)

	stored, err := intx.Optional(keys, totalsKey)
	if err != nil {
		return err
	}
	r := record.Read(stored)
	next, used := r.Uint(), r.Uint()+size
	for used > maxBytes {
		freed, err := dropOldest(keys)
		if err != nil {
			return err
		}
		if freed == 0 {
			used = size
		}
		used -= min(used, freed)
	}
	var totals record.Writer
	totals.Uint(next + 1)
	totals.Uint(used)
	if err := keys.Put(totalsKey, totals); err != nil {
		return err
	}
	if err := keys.Put(binary.BigEndian.AppendUint64(slices.Clip(queuePrefix), next), queued); err != nil {
		return err
	}
	return keys.Put(key, value)
}

// dropOldest returns the bytes that it freed, or 0 if no receipt is left.
func dropOldest(keys store.Keys) (uint64, error) {
	oldest, found, err := intx.First(intx.Under(keys, queuePrefix))
	if !found {
		return 0, err
	}
	r := record.Read(bytes.Clone(oldest.Value))
	key, size := r.Bytes(), r.Uint()
	if err := keys.Delete(bytes.Clone(oldest.Key)); err != nil || oldest.Damaged || r.Err() != nil {
		return 1, err
	}
	return size, keys.Delete(key)
}
