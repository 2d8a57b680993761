package original

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/edgepost/edgepost/app/shadow/internal/delta"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/internal/record"
)

// step is how many records are read from a layer at a time.
const step = 256

// cursor is how far a transfer has got. It travels in the replica's position, so the
// original remembers nothing of it, and it outlasts a restart of either end.
type cursor struct {
	base    uint64 // the replica needs the changes after this number
	seq     uint64 // and has those in the index up to here
	listing bool   // the whole set is being listed by key, and the index comes after
	group   uint64 // the number of the membership whose group is being gone through
	key     string // the last one that was listed or gone through
}

func (c cursor) encode() string {
	var w record.Writer
	w.Uint(c.base)
	w.Uint(c.seq)
	w.Bool(c.listing)
	w.Uint(c.group)
	w.Text(c.key)
	return string(w)
}

// reader fills one batch.
type reader struct {
	view    View
	cursor  cursor
	room    int // in bytes
	entries []delta.Entry
}

// Next returns the batch that follows a position, with its entries not yet packed. They
// take about room bytes at most. It returns nil if the replica needs nothing.
func (v View) Next(from delta.Position, room int) (*delta.Batch, []delta.Entry, error) {
	now := v.head.revision
	if from == (delta.Position{Revision: now}) {
		return nil, nil, nil
	}
	age, had, err := ageOf(v.keys, now, from.Revision)
	if err != nil {
		return nil, nil, err
	}
	// A replica whose epoch would soon be forgotten gets an empty batch, and a new one.
	if had && from.Cursor == "" && v.Latest().Seq <= from.Revision.Seq && age < maxEpochs/2 {
		return nil, nil, nil
	}
	r := reader{view: v, room: max(1, min(room, delta.MaxPacked))}
	resumes, err := r.resume(from)
	if err != nil {
		return nil, nil, err
	}
	b := &delta.Batch{From: from, To: delta.Position{Revision: now}, Whole: !had || !resumes}
	if b.Whole {
		r.cursor = cursor{base: now.Seq, seq: now.Seq, listing: true}
	}
	ended, err := r.fill()
	if !ended {
		b.To.Cursor = r.cursor.encode()
	}
	return b, r.entries, err
}

// Lacks reports whether a replica at this position lacks a change to its values.
func (v View) Lacks(from delta.Position) (bool, error) {
	if from.Cursor != "" {
		return true, nil
	}
	for at := from; ; {
		b, entries, err := v.Next(at, step)
		switch {
		case b == nil || err != nil:
			return false, err
		case len(entries) > 0 || b.Whole && from != delta.Position{}:
			return true, nil
		case b.Last():
			return false, nil
		}
		at = b.To
	}
}

// resume sets the cursor, and reports whether all tombstones since its base are there.
func (r *reader) resume(from delta.Position) (bool, error) {
	r.cursor = cursor{base: from.Revision.Seq, seq: from.Revision.Seq}
	if from.Cursor != "" {
		fields := record.Read([]byte(from.Cursor))
		r.cursor = cursor{fields.Uint(), fields.Uint(), fields.Bool(), fields.Uint(), fields.Text()}
		if wellFormed := fields.Err() == nil; !wellFormed {
			return false, nil
		}
	}
	for _, l := range r.view.left {
		if l.since <= r.cursor.base {
			continue
		}
		if s, err := loadSummary(r.view.keys, l.name); err != nil || s.floor > r.cursor.base {
			return false, err
		}
	}
	return !slices.ContainsFunc(r.view.layers, func(l layer) bool { return l.summary.floor > r.cursor.base }), nil
}

// fill reads until there is no room, and reports whether it has reached the end.
func (r *reader) fill() (ended bool, err error) {
	if r.cursor.listing {
		values, last, err := r.view.List("", r.cursor.key, MaxKeys, r.room)
		for _, v := range values {
			r.add(delta.Entry{Key: v.Key, Value: v.Value})
		}
		r.cursor.key, r.cursor.listing = last, last != ""
		if err != nil || r.cursor.listing {
			return false, err
		}
	}
	for {
		changes, err := r.nextChanges()
		if err != nil || len(changes) == 0 {
			return true, err
		}
		for _, c := range changes {
			if r.room <= 0 {
				return false, nil
			}
			if done, err := r.follow(c); err != nil || !done {
				return false, err
			}
			r.cursor.seq = c.seq
		}
	}
}

func (r *reader) add(e delta.Entry) {
	r.entries = append(r.entries, e)
	r.room -= e.Size()
}

// indexed is an entry of a layer's index.
type indexed struct {
	seq  uint64
	rank int
	key  string
}

// nextChanges returns the first changes after the cursor, in all layers. Those of a group
// count from the node's joining, which brings the earlier ones.
func (r *reader) nextChanges() (changes []indexed, err error) {
	for rank, l := range r.view.layers {
		after := max(r.cursor.seq, l.since)
		if l.summary.latest.Seq <= after {
			continue
		}
		prefix, count := index+l.name+"\x00", 0
		for e, err := range r.view.keys.Scan([]byte(numbered(prefix, after+1)), layout.End([]byte(prefix))) {
			if err != nil || e.Damaged {
				return nil, cmp.Or(err, errDamaged)
			}
			changes = append(changes, indexed{binary.BigEndian.Uint64(e.Key[len(prefix):]), rank, string(e.Value)})
			count++
			if count == step {
				break
			}
		}
	}
	slices.SortFunc(changes, func(a, b indexed) int { return cmp.Compare(a.seq, b.seq) })
	return changes[:min(len(changes), step)], nil
}

// follow adds what a change means for the node, and reports whether all of it fitted.
func (r *reader) follow(c indexed) (done bool, err error) {
	if !isMembership(c.key) {
		return true, r.addKey(c.key, c.rank)
	}
	if c.rank != 0 { // A group's name may once have been a node's.
		r.room--
		return true, nil
	}
	if r.cursor.group != c.seq {
		r.cursor.group, r.cursor.key = c.seq, afterMemberships
	}
	group := c.key[len(memberOf):]
	rank := slices.IndexFunc(r.view.layers, func(l layer) bool { return l.name == group })
	for after := r.cursor.key; ; {
		var keys []string
		var wanted []bool
		err := eachItem(r.view.keys, group, "", after, func(key string, it item) bool {
			// A node is not told even the name of a key that came after it left.
			needless := it.value == nil && it.seq <= r.cursor.base || rank < 0 && it.first > c.seq
			keys, wanted = append(keys, key), append(wanted, !needless)
			return len(keys) < step
		})
		if err != nil || len(keys) == 0 {
			return true, err
		}
		for i, key := range keys {
			if r.room <= 0 {
				return false, nil
			}
			if !wanted[i] {
				continue
			}
			if err := r.addKey(key, rank); err != nil {
				return false, err
			}
			r.cursor.key = key
		}
		after = keys[len(keys)-1] // The cursor travels, so it names only a key that is wanted.
	}
}

// addKey adds the node's value for a key that has changed in the layer of that rank,
// unless an earlier layer hides the change.
func (r *reader) addKey(key string, rank int) error {
	value, from, err := r.view.find(key)
	if err == nil && from >= rank {
		r.add(delta.Entry{Key: key, Value: value})
	}
	return err
}
