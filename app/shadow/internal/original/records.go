package original

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"github.com/edgepost/edgepost/app/shadow/internal/delta"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/store"
)

// The stored keys. All but the first two are counted in [head].
const (
	headKey   = string(layout.Shadows) + "h"
	epochsKey = string(layout.Shadows) + "e"

	counted    = string(layout.Shadows) + "o"
	summaries  = counted + "s" // + target: a summary
	tombstones = counted + "t" // + number: a target and a key
	items      = counted + "v" // + target, 0, key: an item
	index      = counted + "x" // + target, 0, number: a key
)

// memberOf starts the key of a membership, and a group's name follows. It sorts before
// any key of a user's.
const (
	memberOf         = "\x01"
	afterMemberships = memberOf + "\xff"
)

func itemKey(target, key string) string { return items + target + "\x00" + key }

func indexKey(target string, seq uint64) string { return numbered(index+target+"\x00", seq) }

func numbered(prefix string, seq uint64) string {
	return string(binary.BigEndian.AppendUint64([]byte(prefix), seq))
}

func isMembership(key string) bool { return strings.HasPrefix(key, memberOf) }

// errDamaged is cured by [Writer.Rebuild].
var errDamaged = fmt.Errorf("a record of the shadow is %w", store.ErrCorrupt)

// load passes the record under key to read, unless there is none.
func load(keys store.Keys, key string, read func(*record.Reader)) error {
	stored, err := keys.Get([]byte(key))
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	return decode(store.Entry{Value: stored}, read)
}

func decode(e store.Entry, read func(*record.Reader)) error {
	r := record.Read(e.Value)
	read(r)
	if e.Damaged || r.Err() != nil {
		return errDamaged
	}
	return nil
}

// Totals count values, with no tombstones and no memberships.
type Totals struct {
	Keys  int
	Bytes int64
}

func (t *Totals) add(e delta.Entry, sign int) {
	if e.Value != nil && !isMembership(e.Key) {
		t.Keys, t.Bytes = t.Keys+sign, t.Bytes+int64(sign)*e.Cost()
	}
}

// head is the state of the whole original.
type head struct {
	revision       delta.Revision
	totals         Totals
	tombstoneBytes int64
	records        int64 // under the prefix counted
}

func loadHead(keys store.Keys) (h head, err error) {
	err = load(keys, headKey, func(r *record.Reader) {
		h = head{delta.ReadRevision(r), Totals{int(r.Int()), r.Int()}, r.Int(), r.Int()}
	})
	return h, err
}

func (h head) encode() (w record.Writer) {
	h.revision.Write(&w)
	for _, n := range []int64{int64(h.totals.Keys), h.totals.Bytes, h.tombstoneBytes, h.records} {
		w.Int(n)
	}
	return w
}

// summary is the state of a target. It is zero for one that never had a value.
type summary struct {
	latest delta.Revision
	floor  uint64 // the number of the latest tombstone that was dropped
	totals Totals
}

func (s *summary) read(r *record.Reader) {
	*s = summary{delta.ReadRevision(r), r.Uint(), Totals{int(r.Int()), r.Int()}}
}

func loadSummary(keys store.Keys, target string) (s summary, err error) {
	err = load(keys, summaries+target, s.read)
	return s, err
}

func (s summary) encode() (w record.Writer) {
	s.latest.Write(&w)
	w.Uint(s.floor)
	w.Int(int64(s.totals.Keys))
	w.Int(s.totals.Bytes)
	return w
}

// item is a value or a tombstone. It is zero for a key that has neither.
type item struct {
	seq   uint64 // the number of its latest change
	first uint64 // and of its first
	value []byte // nil in a tombstone; shares the store's memory
}

func (it *item) read(r *record.Reader) {
	*it = item{seq: r.Uint(), first: r.Uint()}
	if value := r.Bytes(); len(value) > 0 {
		it.value = value
	}
}

func loadItem(keys store.Keys, target, key string) (it item, err error) {
	err = load(keys, itemKey(target, key), it.read)
	return it, err
}

func (it item) encode() (w record.Writer) {
	w.Uint(it.seq)
	w.Uint(it.first)
	w.Bytes(it.value)
	return w
}

// eachItem calls fn for a target's items whose keys start with prefix and come after the
// key after, in order, until it returns false.
func eachItem(keys store.Keys, target, prefix, after string, fn func(key string, it item) bool) error {
	from, to := itemKey(target, max(prefix, after+"\x00")), layout.End([]byte(itemKey(target, prefix)))
	if from >= string(to) {
		return nil
	}
	skip := len(itemKey(target, ""))
	for e, err := range keys.Scan([]byte(from), to) {
		var it item
		if err == nil {
			err = decode(e, it.read)
		}
		if err != nil || !fn(string(e.Key[skip:]), it) {
			return err
		}
	}
	return nil
}
