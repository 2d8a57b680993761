package groups

import (
	"errors"
	"fmt"
	"slices"

	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/store"
)

// Who is in which group is told by keys alone, so a damaged value loses no member.

// groupKeys starts the key of each group, whose value counts its members.
var groupKeys = []byte{layout.Groups, 'g'}

func groupKey(group string) []byte { return append(slices.Clip(groupKeys), group...) }

// memberKeys starts the key of each of a group's members.
func memberKeys(group string) []byte { return append([]byte{layout.Groups, 'm'}, group+"\x00"...) }

func memberKey(group, node string) []byte { return append(memberKeys(group), node...) }

// Any reports whether there is a group.
func Any(keys store.Keys) (bool, error) {
	_, found, err := intx.First(intx.Under(keys, groupKeys))
	return found, err
}

// Members returns a group's members by name, or fails with [store.ErrNotFound].
func Members(keys store.Keys, group string) ([]string, error) {
	if err := mustExist(keys, group); err != nil {
		return nil, err
	}
	return namesUnder(keys, memberKeys(group))
}

// All returns the members of each group.
func All(keys store.Keys) (map[string][]string, error) {
	names, err := namesUnder(keys, groupKeys)
	all := make(map[string][]string, len(names))
	for i := 0; err == nil && i < len(names); i++ {
		all[names[i]], err = namesUnder(keys, memberKeys(names[i]))
	}
	return all, err
}

// Of returns, by name, the groups that node is in.
func Of(keys store.Keys, node string) (groups []string, err error) {
	names, err := namesUnder(keys, groupKeys)
	for _, group := range names {
		in, err := intx.Has(keys, memberKey(group, node))
		if err != nil {
			return nil, err
		}
		if in {
			groups = append(groups, group)
		}
	}
	return groups, err
}

func mustExist(keys store.Keys, group string) error {
	exists, err := intx.Has(keys, groupKey(group[:min(len(group), subject.MaxNameLen+1)])) // A key has a limit too.
	if err == nil && !exists {
		return fmt.Errorf("group %.80q %w", group, store.ErrNotFound)
	}
	return err
}

func namesUnder(keys store.Keys, prefix []byte) ([]string, error) {
	names := []string{}
	for e, err := range intx.Under(keys, prefix) {
		if err != nil {
			return nil, err
		}
		names = append(names, string(e.Key[len(prefix):]))
	}
	return names, nil
}

// sizes returns how many members each group has.
func sizes(keys store.Keys) (map[string]int, error) {
	all := map[string]int{}
	var damaged []string
	for e, err := range intx.Under(keys, groupKeys) {
		if err != nil {
			return nil, err
		}
		group := string(e.Key[len(groupKeys):])
		all[group] = int(record.Read(e.Value).Uint())
		if e.Damaged {
			damaged = append(damaged, group)
		}
	}
	var failed error
	for _, group := range damaged {
		members, err := namesUnder(keys, memberKeys(group))
		all[group], failed = len(members), errors.Join(failed, err)
	}
	return all, failed
}

func putSize(keys store.Keys, group string, size int) error {
	var value record.Writer
	value.Uint(uint64(max(0, size)))
	return keys.Put(groupKey(group), value)
}
