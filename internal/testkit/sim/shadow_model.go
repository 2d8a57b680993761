package sim

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/edgepost/edgepost/internal/wire"
)

// values are JSON texts by key.
type values map[string]string

// model is what one end has written to its shadow, in plain maps. A node's reports are those
// of the target all. Nothing changes a model once a transaction has ended, nor any inner map.
type model struct {
	targets map[string]values
	groups  map[string][]string
	// forgotten counts how often a hub has forgotten each node.
	forgotten map[string]int
	// damaged has the values, or removals, that must be written again. They keep their place
	// in targets, since the other end may have them.
	damaged map[place]bool
	// harmed says that a record of this store was ever damaged or lost.
	harmed bool
}

type place struct{ target, key string }

func newModel() *model {
	return &model{targets: map[string]values{}, groups: map[string][]string{}, forgotten: map[string]int{}, damaged: map[place]bool{}}
}

func (m *model) clone() *model {
	return &model{maps.Clone(m.targets), maps.Clone(m.groups), maps.Clone(m.forgotten), maps.Clone(m.damaged), m.harmed}
}

// set takes an empty text for a removal.
func (m *model) set(target string, changes values) {
	now := values{}
	maps.Copy(now, m.targets[target])
	for key, value := range changes {
		now[key] = value
		if value == "" {
			delete(now, key)
		}
		delete(m.damaged, place{target, key})
	}
	m.targets[target] = now
}

func (m *model) clear(target string) {
	delete(m.targets, target)
	maps.DeleteFunc(m.damaged, func(p place, _ bool) bool { return p.target == target })
}

// targetsOf lists those that reach a node, the strongest first.
func (m *model) targetsOf(node string) []string {
	targets := []string{node}
	for _, group := range slices.Sorted(maps.Keys(m.groups)) {
		if slices.Contains(m.groups[group], node) {
			targets = append(targets, group)
		}
	}
	return append(targets, wire.Everyone)
}

func (m *model) view(node string) values {
	view := values{}
	for _, target := range slices.Backward(m.targetsOf(node)) {
		maps.Copy(view, m.targets[target])
	}
	return view
}

// cost is what the values count against a quota.
func (v values) cost() (bytes int64) {
	for key, value := range v {
		bytes += int64(len(key) + len(value) + 64)
	}
	return bytes
}

func (v values) raw() map[string]json.RawMessage {
	raw := map[string]json.RawMessage{}
	for key, value := range v {
		raw[key] = nil
		if value != "" {
			raw[key] = json.RawMessage(value)
		}
	}
	return raw
}

func valuesOf(raw map[string]json.RawMessage) values {
	v := make(values, len(raw))
	for key, value := range raw {
		v[key] = string(value)
	}
	return v
}

// String gives each key with its value's mark.
func (v values) String() string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(v)) {
		pairs = append(pairs, key+"="+markOf(v[key]))
	}
	return fmt.Sprintf("%d keys {%.600s}", len(v), strings.Join(pairs, " "))
}

// without returns those of v that other lacks, or has another value for.
func (v values) without(other values) values {
	rest := maps.Clone(v)
	maps.DeleteFunc(rest, func(key, value string) bool { return other[key] == value })
	return rest
}

func contrast(got, want values) string {
	return fmt.Sprintf("it has %v in place of %v", got.without(want), want.without(got))
}

// Each key and each value has a mark, by which it is known in a signal. A key's comes
// last, since a key travels without the start that it shares with the one before.
const markStart, markEnd = "~(", ")"

func keyOf(n int) string { return fmt.Sprintf("%04d%sk%[1]d%[3]s", n, markStart, markEnd) }

func valueOf(n int, padding string) string {
	return fmt.Sprintf(`{"mark":"%sv%d%s","padding":"%s"}`, markStart, n, markEnd, padding)
}

// respelled returns another text for a value of valueOf.
func respelled(value string) string {
	first, second, _ := strings.Cut(value[1:len(value)-1], ",")
	return "{" + second + "," + first + "}"
}

func markOf(text string) string {
	_, text, _ = strings.Cut(text, markStart)
	mark, _, _ := strings.Cut(text, markEnd)
	return mark
}
