package original

import (
	"encoding/binary"

	"github.com/edgepost/edgepost/app/shadow/internal/delta"
	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/store"
)

// tombstonePart is the part of the quota that tombstones may take, if values leave it.
const tombstonePart = 8

func (h *head) countTombstone(key string, sign int64) {
	h.records += sign
	h.tombstoneBytes += sign * delta.Cost(key, 0)
}

// dropTombstones drops the oldest until the rest fit, and counts that in h.
func (w Writer) dropTombstones(keys store.Keys, h *head) error {
	room := max(0, min(w.Quota/tombstonePart, w.Quota-h.totals.Bytes))
	if h.tombstoneBytes <= room {
		return nil
	}
	var edits []edit
	floors := map[string]uint64{}
	for e, err := range intx.Under(keys, []byte(tombstones)) {
		var target, key string
		if err == nil {
			err = decode(e, func(r *record.Reader) { target, key = r.Text(), r.Text() })
		}
		if err != nil {
			return err
		}
		seq := binary.BigEndian.Uint64(e.Key[len(tombstones):])
		edits = append(edits, edit{key: string(e.Key)}, edit{key: itemKey(target, key)}, edit{key: indexKey(target, seq)})
		floors[target] = seq
		h.records -= 2
		h.countTombstone(key, -1)
		if h.tombstoneBytes <= room {
			break
		}
	}
	for target, floor := range floors {
		s, err := loadSummary(keys, target)
		if err != nil {
			return err
		}
		s.floor = floor
		edits = append(edits, edit{summaries + target, s.encode()})
	}
	return apply(keys, edits)
}
