package shadow

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/edgepost/edgepost/app/shadow/internal/delta"
	"github.com/edgepost/edgepost/app/shadow/internal/original"
	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/store"
)

// Desire sets a value in tx, on a hub. The target is a node, a group or "all". A node's value
// for a key is its own, else that of its first group by name that has one, else that of all.
//
// The value is encoded as JSON, but a []byte or a [json.RawMessage] is JSON already. Nil and
// null remove the key. A key has up to 256 bytes, a value up to 64 KiB, and a target up to
// 250,000 keys. A call that is refused as invalid, as too large or by the quota leaves no
// trace. After any other error, roll tx back.
func (s *Shadow[Tx]) Desire(ctx context.Context, tx Tx, target, key string, value any) error {
	values, err := single(key, value)
	if err != nil {
		return err
	}
	return s.DesireAll(ctx, tx, target, values)
}

// DesireAll is [Shadow.Desire] for many keys, and sets all or none. For thousands of keys it is
// far quicker than a loop, above all on bbolt.
func (s *Shadow[Tx]) DesireAll(_ context.Context, tx Tx, target string, values map[string]json.RawMessage) error {
	return s.desire(tx, target, values, s.writer().Write)
}

// Replace is [Shadow.DesireAll] that also removes the target's other keys. Only what differs
// from before travels.
func (s *Shadow[Tx]) Replace(_ context.Context, tx Tx, target string, values map[string]json.RawMessage) error {
	return s.desire(tx, target, values, s.writer().Replace)
}

// Report sets a value in tx, on a node. See [Shadow.Desire] for values, limits and errors.
func (s *Shadow[Tx]) Report(ctx context.Context, tx Tx, key string, value any) error {
	values, err := single(key, value)
	if err != nil {
		return err
	}
	return s.ReportAll(ctx, tx, values)
}

// ReportAll is [Shadow.Report] for many keys, and sets all or none.
func (s *Shadow[Tx]) ReportAll(_ context.Context, tx Tx, values map[string]json.RawMessage) error {
	if err := s.onlyOnNode("reports values"); err != nil {
		return err
	}
	return s.store(tx, wire.Everyone, values, s.writer().Write)
}

// A writeFunc stores entries for a target, and returns the number of the last change or 0.
type writeFunc func(keys store.Keys, target string, entries []delta.Entry) (uint64, error)

func (s *Shadow[Tx]) desire(tx Tx, target string, values map[string]json.RawMessage, write writeFunc) error {
	if err := s.onlyOnHub("sets desired values"); err != nil {
		return err
	}
	if err := subject.CheckName(target); err != nil {
		return fmt.Errorf("%w target: %w", store.ErrInvalid, err)
	}
	return s.store(tx, target, values, write)
}

func (s *Shadow[Tx]) store(tx Tx, target string, values map[string]json.RawMessage, write writeFunc) error {
	entries, err := entriesOf(values)
	if err := cmp.Or(err, s.damage.refusal()); err != nil {
		return err
	}
	return s.change(tx, target, func(keys store.Keys) (uint64, error) { return write(keys, target, entries) })
}

// change runs write in tx, and has the target's nodes told once that has committed.
func (s *Shadow[Tx]) change(tx Tx, target string, write func(store.Keys) (seq uint64, err error)) error {
	data, err := s.db.Data(tx)
	if err != nil {
		return err
	}
	seq, err := write(data.Keys())
	if seq != 0 {
		s.commits.expect(data, target, seq)
	}
	return s.damage.note("", err)
}

func single(key string, value any) (map[string]json.RawMessage, error) {
	switch text := value.(type) {
	case json.RawMessage:
		return map[string]json.RawMessage{key: text}, nil
	case []byte:
		return map[string]json.RawMessage{key: text}, nil
	}
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return nil, fmt.Errorf("%w value of key %.80q: %w", store.ErrInvalid, key, err)
	}
	return map[string]json.RawMessage{key: text.Bytes()}, nil
}

// entriesOf checks, compacts and sorts values.
func entriesOf(values map[string]json.RawMessage) ([]delta.Entry, error) {
	// As many again may be removals.
	if len(values) > 2*original.MaxKeys {
		return nil, fmt.Errorf("the set of values is %w: it has %d keys, and the limit is %d", store.ErrTooLarge, len(values), original.MaxKeys)
	}
	entries := make([]delta.Entry, 0, len(values))
	for key, value := range values {
		entries = append(entries, delta.Entry{Key: key, Value: value})
	}
	slices.SortFunc(entries, delta.ByKey)
	var text bytes.Buffer
	for i := range entries {
		e := &entries[i]
		if e.Value != nil {
			text.Reset()
			if err := json.Compact(&text, e.Value); err != nil {
				return nil, fmt.Errorf("%w value of key %.80q: it is not JSON: %w", store.ErrInvalid, e.Key, err)
			}
			e.Value = bytes.Clone(text.Bytes())
		}
		if string(e.Value) == "null" {
			e.Value = nil
		}
		if err := e.Check(); err != nil {
			return nil, err
		}
	}
	return entries, nil
}
