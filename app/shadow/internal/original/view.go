package original

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"github.com/edgepost/edgepost/app/shadow/internal/delta"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/store"
)

// View is the values of one node, as one transaction sees them.
type View struct {
	keys   store.Keys
	head   head
	layers []layer // the first that has a key gives its value
	left   []layer // the groups that the node has left
}

// layer is a target in a view.
type layer struct {
	name    string
	summary summary
	// since is the number of the change by which the node joined or left it.
	since uint64
}

// Value is an entry with the target that it comes from.
type Value struct {
	Key, From string
	Value     []byte
}

// ViewOf returns what a node has. For a group that is what a node with no other group
// and no values of its own has.
func ViewOf(keys store.Keys, name string) (v View, err error) {
	v = View{keys: keys, layers: []layer{{name: name}}}
	if v.head, err = loadHead(keys); err != nil || v.head.revision.Seq == 0 {
		return v, err
	}
	if name != wire.Everyone {
		err := eachItem(keys, name, memberOf, "", func(key string, it item) bool {
			group := layer{name: key[len(memberOf):], since: it.seq}
			if it.value == nil {
				v.left = append(v.left, group)
			} else {
				v.layers = append(v.layers, group)
			}
			return true
		})
		if err != nil {
			return v, err
		}
		v.layers = append(v.layers, layer{name: wire.Everyone})
	}
	for i := range v.layers {
		if v.layers[i].summary, err = loadSummary(keys, v.layers[i].name); err != nil {
			return v, err
		}
	}
	return v, nil
}

// Latest is the revision of the last change that may have touched the view.
func (v View) Latest() (latest delta.Revision) {
	for _, l := range v.layers {
		if l.summary.latest.Seq > latest.Seq {
			latest = l.summary.latest
		}
	}
	return latest
}

// Lookup returns the value, or nil, for the key of each entry. They are sorted. Where they
// lie close together, as when a node reports each price, one scan finds most.
func (v View) Lookup(entries []delta.Entry) ([][]byte, error) {
	var near []Value
	if len(entries) >= step {
		// A failure that concerns one of the entries shows again below.
		near, _, _ = v.List("", entries[0].Key, 2*len(entries), 4*delta.MaxPacked)
	}
	values := make([][]byte, len(entries))
	for i, e := range entries {
		at, found := slices.BinarySearchFunc(near, e.Key, func(v Value, key string) int { return strings.Compare(v.Key, key) })
		if found {
			values[i] = near[at].Value
		} else if at == 0 || at == len(near) {
			var err error
			if values[i], _, err = v.find(e.Key); err != nil {
				return nil, err
			}
		}
	}
	return values, nil
}

// find returns a key's value or nil, and the index of the layer that gives it or their number.
func (v View) find(key string) (value []byte, rank int, err error) {
	for i, l := range v.layers {
		if l.summary.totals.Keys == 0 {
			continue
		}
		if it, err := loadItem(v.keys, l.name, key); err != nil || it.value != nil {
			return bytes.Clone(it.value), i, cmp.Or(err, checkLost(Value{key, l.name, it.value}))
		}
	}
	return nil, len(v.layers), nil
}

// List returns, by key, values whose keys start with prefix and come after the key after.
// It stops at about so many keys or bytes, even with no value found, and then returns the
// key to go on after. That is empty at the end.
func (v View) List(prefix, after string, maxKeys, maxBytes int) (values []Value, last string, err error) {
	for _, l := range v.layers {
		if l.summary.totals.Keys == 0 {
			continue
		}
		count, size, previous := 0, 0, ""
		err := eachItem(v.keys, l.name, prefix, max(after, afterMemberships), func(key string, it item) bool {
			if last != "" && key > last {
				return false
			}
			if count >= maxKeys || size >= maxBytes {
				last = previous
				return false
			}
			if it.value != nil {
				values = append(values, Value{key, l.name, bytes.Clone(it.value)})
				count++
			}
			size, previous = size+delta.Entry{Key: key, Value: it.value}.Size(), key
			return true
		})
		if err != nil {
			return nil, "", err
		}
	}
	slices.SortStableFunc(values, func(a, b Value) int { return strings.Compare(a.Key, b.Key) })
	values = slices.CompactFunc(values, func(a, b Value) bool { return a.Key == b.Key })
	size := 0
	for i, value := range values {
		if last != "" && value.Key > last {
			return values[:i], last, nil
		}
		if i >= maxKeys || size >= maxBytes {
			return values[:i], values[i-1].Key, nil
		}
		if err := checkLost(value); err != nil {
			return nil, "", err
		}
		size += delta.Entry{Key: value.Key, Value: value.Value}.Size()
	}
	return values, last, nil
}

// Exceeds returns what the values would take of a replica's quota, if that is more
// than the quota, and else 0.
func (v View) Exceeds(quota int64) (need int64, err error) {
	for _, l := range v.layers {
		need += l.summary.totals.Bytes
	}
	if need <= quota {
		return 0, nil
	}
	// Some may lie under others.
	need = 0
	for after, more := "", true; more; more = after != "" {
		var values []Value
		if values, after, err = v.List("", after, MaxKeys, delta.MaxPacked); err != nil {
			return 0, err
		}
		for _, value := range values {
			need += delta.Cost(value.Key, len(value.Value))
		}
	}
	if need <= quota {
		return 0, nil
	}
	return need, nil
}
