package original

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/edgepost/edgepost/app/shadow/internal/delta"
	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/store"
)

// lost stands in for a value that was found damaged. To remove its key instead would take
// the value from each replica too, and might uncover another target's.
const lost = "\x00"

// ErrLost means that a value is damaged, and that only its writer can cure that.
var ErrLost = fmt.Errorf("%w: set it again, or remove it", store.ErrCorrupt)

func checkLost(v Value) error {
	switch {
	case string(v.Value) != lost:
		return nil
	case v.From == wire.Everyone:
		return fmt.Errorf("the value of key %q is %w", v.Key, ErrLost)
	}
	return fmt.Errorf("the value of key %q for %s is %w", v.Key, v.From, ErrLost)
}

// Intact reports whether no record is damaged, and none is missing as after a salvage.
func Intact(keys store.Keys) (bool, error) {
	h, err := loadHead(keys)
	var ended []delta.Revision
	if err == nil {
		ended, err = loadEpochs(keys)
	}
	if errors.Is(err, store.ErrCorrupt) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	for e, err := range intx.Under(keys, []byte(counted)) {
		if err != nil || e.Damaged || bytes.HasPrefix(e.Key, []byte(items)) && decode(e, new(item).read) != nil {
			return false, err
		}
		h.records--
	}
	return h.records == 0 && (h.revision.Seq > 0 || len(ended) == 0), nil
}

// Rebuild stores again the values that are there, and forgets all else. The writer's epoch
// must be new, so that each replica gets the whole set. Memberships are to be set again.
func (w Writer) Rebuild(keys store.Keys) error {
	edits := []edit{{key: headKey}, {key: epochsKey}}
	targets := map[string][]delta.Entry{}
	for e, err := range intx.Under(keys, []byte(counted)) {
		if err != nil {
			return err
		}
		edits = append(edits, edit{key: string(e.Key)})
		name, isItem := strings.CutPrefix(string(e.Key), items)
		target, key, _ := strings.Cut(name, "\x00")
		if !isItem || delta.CheckKey(key) != nil {
			continue
		}
		var it item
		if decode(e, it.read) != nil {
			it.value = []byte(lost)
		}
		targets[target] = append(targets[target], delta.Entry{Key: key, Value: bytes.Clone(it.value)})
	}
	if err := apply(keys, edits); err != nil {
		return err
	}
	w.Quota = math.MaxInt64 // It may have been lowered.
	for _, target := range slices.Sorted(maps.Keys(targets)) {
		if _, err := w.Write(keys, target, targets[target]); err != nil {
			return err
		}
	}
	return nil
}
