package original

import (
	"slices"

	"github.com/edgepost/edgepost/app/shadow/internal/delta"
	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/store"
)

// maxEpochs is how many ended epochs are remembered. A replica of an older one gets the
// whole set.
const maxEpochs = 256

// loadEpochs returns the last revision of each ended epoch, the newest first.
func loadEpochs(keys store.Keys) (ended []delta.Revision, err error) {
	err = load(keys, epochsKey, func(r *record.Reader) {
		for r.More() {
			ended = append(ended, delta.ReadRevision(r))
		}
	})
	return ended, err
}

// endEpoch takes the zero revision before a store's first change. Any epochs that are there
// then have outlasted a salvage, and their numbers are about to be given out again.
func endEpoch(keys store.Keys, last delta.Revision) error {
	if last.Epoch == 0 {
		return keys.Delete([]byte(epochsKey))
	}
	ended, err := loadEpochs(keys)
	if err != nil {
		return err
	}
	var w record.Writer
	last.Write(&w)
	for _, r := range ended[:min(len(ended), maxEpochs-1)] {
		r.Write(&w)
	}
	return keys.Put([]byte(epochsKey), w)
}

// ageOf returns how many epochs have begun since r, and whether this store ever had r.
// One that was restored did not have what came after its backup.
func ageOf(keys store.Keys, now, r delta.Revision) (age int, had bool, err error) {
	if r.Epoch == 0 || r.Epoch == now.Epoch {
		return 0, r.Epoch != 0 && r.Seq <= now.Seq, nil
	}
	ended, err := loadEpochs(keys)
	i := slices.IndexFunc(ended, func(last delta.Revision) bool { return last.Epoch == r.Epoch && r.Seq <= last.Seq })
	return i + 1, i >= 0, err
}
