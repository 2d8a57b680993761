package desired

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"maps"
	"slices"

	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/store"
)

// keptAway is how many routes that the node no longer has keep their copies. Such a route
// hears of the removals that it has missed if it comes back.
const keptAway = 4

// retireOthers takes the setup from each route that is not named, and deletes the copies
// of all but the last few that have gone.
func retireOthers[Tx any](ctx context.Context, db store.DB[Tx], names []string) error {
	var away []string
	err := update(ctx, db, func(_ Tx, keys store.Keys) (changed bool, err error) {
		away, changed, err = markAway(keys, names)
		return changed, err
	})
	for err == nil && len(away) > keptAway {
		var gone bool
		err = update(ctx, db, func(_ Tx, keys store.Keys) (_ bool, err error) {
			gone, err = deleteSome(keys, away[0])
			return true, err
		})
		if gone {
			away = away[1:]
		}
	}
	return err
}

// markAway returns the stored routes that are not named, in the order in which they went.
func markAway(keys store.Keys, names []string) (away []string, changed bool, err error) {
	marks, err := others(keys, awayPrefix, names)
	if err != nil {
		return nil, false, err
	}
	setups, err := others(keys, setupPrefix, names)
	if err != nil {
		return nil, false, err
	}
	places, last := map[string]uint64{}, uint64(0)
	for name, mark := range marks {
		places[name], _ = binary.Uvarint(mark)
		last = max(last, places[name])
	}
	for _, name := range slices.Sorted(maps.Keys(setups)) {
		last++
		places[name] = last
		err = errors.Join(err, keys.Delete([]byte(setupPrefix+name)), keys.Put([]byte(awayPrefix+name), binary.AppendUvarint(nil, last)))
	}
	away = slices.SortedFunc(maps.Keys(places), func(a, b string) int { return cmp.Compare(places[a], places[b]) })
	return away, len(setups) > 0, err
}

// others returns the records under a prefix by route, without those of the named routes.
func others(keys store.Keys, prefix string, names []string) (map[string][]byte, error) {
	records := map[string][]byte{}
	for e, err := range intx.Under(keys, []byte(prefix)) {
		if err != nil {
			return nil, err
		}
		if name := string(e.Key[len(prefix):]); !slices.Contains(names, name) {
			records[name] = bytes.Clone(e.Value)
		}
	}
	return records, nil
}

// deleteSome deletes a page of a route's copy. Its mark goes with the last page, so the
// next start finishes what a stop cuts off.
func deleteSome(keys store.Keys, route string) (gone bool, err error) {
	c := routeCopy{prefix: copyPrefix(route)}
	digests, next, err := c.page(keys, "", batchKeys)
	for key := range digests {
		err = cmp.Or(err, c.set(keys, key, nil))
	}
	if err != nil || next != "" {
		return false, err
	}
	return true, keys.Delete([]byte(awayPrefix + route))
}
