package shadow

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/edgepost/edgepost/app/shadow/internal/delta"
	"github.com/edgepost/edgepost/app/shadow/internal/original"
	"github.com/edgepost/edgepost/app/shadow/internal/replica"
	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/store"
)

const (
	defaultLimit = 1000
	// pageBytes ends each half of a page early.
	pageBytes = 2 << 20
)

// Query picks a page of values.
type Query struct {
	// Node is empty on a node. On a hub it names a node, or a group or "all" to see what
	// their values come to.
	Node string
	// Prefix starts each key, and After is the Next of the page before.
	Prefix, After string
	// Limit is the most keys of each half, by default 1,000. A page also ends at about 4 MB.
	Limit int
	// SkipDesired and SkipReported leave a half out, also of the page's revision. So one half
	// can be read in several transactions while the other changes. Such a revision is not for
	// [Shadow.Wait].
	SkipDesired, SkipReported bool
}

// Page is both halves of a shadow, for one range of keys.
type Page struct {
	Desired  map[string]json.RawMessage `json:"desired"`
	Reported map[string]json.RawMessage `json:"reported"`
	// From names the target that each desired value comes from. Only a hub knows that.
	From map[string]string `json:"from,omitempty"`
	// Revision changes when a value of either half does. It is only good for comparing:
	// pages with one revision are parts of one state.
	Revision string `json:"revision"`
	// Next is empty on the last page.
	Next string `json:"next,omitempty"`
}

// Target is a node, a group or "all", with the totals of its desired values.
type Target struct {
	Name  string `json:"name"`
	Keys  int    `json:"keys"`
	Bytes int64  `json:"bytes"`
}

// Desired returns a node's value for a key, as JSON. It fails with [store.ErrNotFound] if the
// node has none.
func (s *Shadow[Tx]) Desired(tx Tx, key string) (value json.RawMessage, err error) {
	if err := cmp.Or(s.onlyOnNode("has desired values of its own"), delta.CheckKey(key)); err != nil {
		return nil, err
	}
	err = s.within(tx, "", func(keys store.Keys) (err error) {
		value, err = replica.Of(keys, "").Get(key)
		return err
	})
	if err == nil && value == nil {
		err = fmt.Errorf("the desired value of key %q was %w", key, store.ErrNotFound)
	}
	return value, err
}

// halves is what an end holds for one node.
type halves struct {
	original original.View
	replica  replica.Replica
}

// halvesOf takes a node's name on a hub, and none on a node.
func halvesOf(keys store.Keys, node string) (halves, error) {
	view, err := original.ViewOf(keys, cmp.Or(node, wire.Everyone))
	return halves{view, replica.Of(keys, node)}, err
}

func (h halves) revision() (string, error) {
	s, err := h.replica.State()
	return spell(h.original.Latest()) + "-" + spell(s.Changed), err
}

func spell(r delta.Revision) string {
	return strconv.FormatUint(r.Epoch, 36) + "." + strconv.FormatUint(r.Seq, 10)
}

func (s *Shadow[Tx]) checkNode(node string) error {
	if !s.isHub && node != "" {
		return s.onlyOnHub("reads a shadow by its node's name")
	}
	if err := subject.CheckName(node); s.isHub && err != nil {
		return fmt.Errorf("%w node whose shadow the hub is to read: %w", store.ErrInvalid, err)
	}
	return nil
}

// Read returns values in the order of their keys. On a hub the desired values are those that
// the node is to have, and the reported ones are the latest that have come.
func (s *Shadow[Tx]) Read(tx Tx, q Query) (page Page, err error) {
	if err := s.checkNode(q.Node); err != nil {
		return Page{}, err
	}
	if q.Limit < 0 {
		return Page{}, fmt.Errorf("%w limit %d: it is negative", store.ErrInvalid, q.Limit)
	}
	q.Limit = cmp.Or(q.Limit, defaultLimit)
	if !s.isHub {
		q.SkipDesired, q.SkipReported = q.SkipReported, q.SkipDesired
	}
	err = s.within(tx, q.Node, func(keys store.Keys) error {
		h, err := halvesOf(keys, q.Node)
		if err == nil {
			page, err = h.read(q)
		}
		return err
	})
	if !s.isHub {
		page.Desired, page.Reported, page.From = page.Reported, page.Desired, nil
	}
	return page, err
}

// read takes a query and returns a page as a hub has them.
func (h halves) read(q Query) (_ Page, err error) {
	var own []original.Value
	var theirs []delta.Entry
	var ownLast, theirLast string
	if !q.SkipDesired {
		own, ownLast, err = h.original.List(q.Prefix, q.After, q.Limit, pageBytes)
	}
	if err == nil && !q.SkipReported {
		theirs, theirLast, err = h.replica.List(q.Prefix, q.After, q.Limit, pageBytes)
	}
	if err != nil {
		return Page{}, err
	}
	p := Page{Desired: map[string]json.RawMessage{}, Reported: map[string]json.RawMessage{}, From: map[string]string{}}
	p.Next = min(cmp.Or(ownLast, theirLast), cmp.Or(theirLast, ownLast))
	for _, v := range own {
		if p.Next == "" || v.Key <= p.Next {
			p.Desired[v.Key], p.From[v.Key] = v.Value, v.From
		}
	}
	for _, e := range theirs {
		if p.Next == "" || e.Key <= p.Next {
			p.Reported[e.Key] = e.Value
		}
	}
	p.Revision, err = h.revision()
	switch desired, reported, _ := strings.Cut(p.Revision, "-"); {
	case q.SkipDesired:
		p.Revision = reported
	case q.SkipReported:
		p.Revision = desired
	}
	return p, err
}

// Wait returns once the revision of a node's shadow is not the given one, or with the error of
// ctx. The node is as in [Query]. It hears of changes only while this node or hub runs.
func (s *Shadow[Tx]) Wait(ctx context.Context, node, revision string) error {
	if err := s.checkNode(node); err != nil {
		return err
	}
	for {
		changed := s.commits.next()
		var now string
		err := s.view(ctx, func(keys store.Keys) error {
			h, err := halvesOf(keys, node)
			if err == nil {
				now, err = h.revision()
			}
			return err
		})
		if err != nil || now != revision {
			return s.damage.note(node, err)
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Targets lists, by name, those for which a hub has desired values.
func (s *Shadow[Tx]) Targets(tx Tx) (targets []Target, err error) {
	if err := s.onlyOnHub("has targets"); err != nil {
		return nil, err
	}
	err = s.within(tx, "", func(keys store.Keys) error {
		all, err := original.Targets(keys)
		for _, name := range slices.Sorted(maps.Keys(all)) {
			if t := all[name]; t.Keys > 0 {
				targets = append(targets, Target{name, t.Keys, t.Bytes})
			}
		}
		return err
	})
	return targets, err
}
