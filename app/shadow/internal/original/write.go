package original

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/edgepost/edgepost/app/shadow/internal/delta"
	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/store"
)

// MaxKeys is how many values a target may have.
const MaxKeys = 250_000

// Writer changes an original.
type Writer struct {
	// Epoch is random, is not zero, and differs from process to process.
	Epoch uint64
	// Quota bounds the values of all targets, and Setting is its name for users.
	Quota   int64
	Setting string
}

// Write stores entries, which are checked and sorted and have no key twice. It returns
// the number of the last change, or 0 if all were so already. A refusal changes nothing.
func (w Writer) Write(keys store.Keys, target string, entries []delta.Entry) (seq uint64, err error) {
	c := change{target: target}
	if c.head, err = loadHead(keys); err != nil {
		return 0, err
	}
	if c.summary, err = loadSummary(keys, target); err != nil {
		return 0, err
	}
	before, isNew := c.head, c.summary == summary{}
	for _, e := range entries {
		var old item
		if !isNew {
			if old, err = loadItem(keys, target, e.Key); err != nil {
				return 0, err
			}
		}
		if !bytes.Equal(old.value, e.Value) {
			c.set(e, old)
		}
	}
	if len(c.edits) == 0 {
		return 0, nil
	}
	grows := c.head.totals.Bytes > before.totals.Bytes
	if isNew { // A summary stays for good, so it has its price.
		c.head.records++
		c.head.totals.Bytes += delta.Cost(target, 0)
	}
	switch {
	case c.summary.totals.Keys > MaxKeys:
		return 0, fmt.Errorf("the set of values is %w: it would have %d keys, and the limit is %d", store.ErrTooLarge, c.summary.totals.Keys, MaxKeys)
	case grows && c.head.totals.Bytes > w.Quota:
		return 0, fmt.Errorf("the shadow is %w: its values would take %d bytes, and the quota is %d; remove some, or raise %s",
			store.ErrFull, c.head.totals.Bytes, w.Quota, w.Setting)
	}
	if was := before.revision; was.Epoch != w.Epoch {
		if err := endEpoch(keys, was); err != nil {
			return 0, err
		}
	}
	c.head.revision.Epoch = w.Epoch
	c.summary.latest = c.head.revision
	c.edits = append(c.edits, edit{summaries + target, c.summary.encode()})
	if err := apply(keys, c.edits); err != nil {
		return 0, err
	}
	if err := w.dropTombstones(keys, &c.head); err != nil {
		return 0, err
	}
	return c.head.revision.Seq, keys.Put([]byte(headKey), c.head.encode())
}

// Replace is Write that also removes the target's other values. A list that is mostly as
// before costs one scan.
func (w Writer) Replace(keys store.Keys, target string, entries []delta.Entry) (seq uint64, err error) {
	var changes []delta.Entry
	err = eachItem(keys, target, "", afterMemberships, func(key string, it item) bool {
		before, given := slices.BinarySearchFunc(entries, delta.Entry{Key: key}, delta.ByKey)
		changes, entries = append(changes, entries[:before]...), entries[before:]
		e := delta.Entry{Key: key}
		if given {
			e, entries = entries[0], entries[1:]
		}
		if !bytes.Equal(e.Value, it.value) {
			changes = append(changes, e)
		}
		return true
	})
	if err != nil {
		return 0, err
	}
	return w.Write(keys, target, append(changes, entries...))
}

// SetMember is Write for a node's membership of a group. No quota refuses it.
func (w Writer) SetMember(keys store.Keys, node, group string, is bool) (seq uint64, err error) {
	e := delta.Entry{Key: memberOf + group}
	if is {
		e.Value = []byte("true")
	}
	return w.Write(keys, node, []delta.Entry{e})
}

// change gathers the writes of one call, so that they can be refused as a whole.
type change struct {
	target  string
	head    head
	summary summary
	edits   []edit
}

func (c *change) set(e delta.Entry, old item) {
	c.head.revision.Seq++
	now := item{seq: c.head.revision.Seq, first: old.first, value: e.Value}
	if old.seq == 0 {
		now.first = now.seq
		c.head.records += 2
	} else {
		c.edits = append(c.edits, edit{key: indexKey(c.target, old.seq)})
	}
	c.edits = append(c.edits, edit{itemKey(c.target, e.Key), now.encode()}, edit{indexKey(c.target, now.seq), []byte(e.Key)})

	switch {
	case e.Value == nil:
		var w record.Writer
		w.Text(c.target)
		w.Text(e.Key)
		c.edits = append(c.edits, edit{numbered(tombstones, now.seq), w})
		c.head.countTombstone(e.Key, +1)
	case old.seq != 0 && old.value == nil:
		c.edits = append(c.edits, edit{key: numbered(tombstones, old.seq)})
		c.head.countTombstone(e.Key, -1)
	}
	for _, totals := range []*Totals{&c.head.totals, &c.summary.totals} {
		totals.add(delta.Entry{Key: e.Key, Value: old.value}, -1)
		totals.add(e, +1)
	}
}

// edit puts a record, or deletes it if value is nil.
type edit struct {
	key   string
	value []byte
}

// apply writes in the order of the keys. bbolt splits no page before the commit, so any
// other order would take time by the square of their number.
func apply(keys store.Keys, edits []edit) error {
	slices.SortFunc(edits, func(a, b edit) int { return strings.Compare(a.key, b.key) })
	for _, e := range edits {
		var err error
		if e.value == nil {
			err = keys.Delete([]byte(e.key))
		} else {
			err = keys.Put([]byte(e.key), e.value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
