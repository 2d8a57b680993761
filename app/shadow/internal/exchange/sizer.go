package exchange

import (
	"cmp"
	"time"

	"github.com/edgepost/edgepost/app/shadow/internal/delta"
)

const (
	// A batch should take the link about batchTime, since a command may wait behind it.
	batchTime = time.Second
	// minBatch and maxBatch bound its packed bytes, unless a single value needs more.
	minBatch = 4 << 10
	maxBatch = 32 << 10
	// usualRatio is the first guess at how much packing shrinks entries.
	usualRatio = 4
)

// Sizer fits the batches of one transfer to the link. The zero value starts small.
type Sizer struct {
	packed int     // the size to aim for
	ratio  float64 // of the entries' size to their packed size, in the last batch
}

// took learns from the time between a batch and its answer.
func (s *Sizer) took(packed int, elapsed time.Duration) {
	fits := float64(packed) * float64(batchTime) / float64(max(elapsed, time.Millisecond))
	s.packed = int(min(fits, 2*float64(max(s.packed, minBatch)), maxBatch))
}

// Fill returns a packed batch of the right size, or nil. It calls read with the room that
// there is for entries, and again with less if they did not shrink as expected.
func (s *Sizer) Fill(read func(room int) (*delta.Batch, []delta.Entry, error)) (*delta.Batch, error) {
	aim := max(s.packed, minBatch)
	for room := int(float64(aim) * cmp.Or(s.ratio, usualRatio)); ; {
		b, entries, err := read(room)
		if b == nil || err != nil {
			return nil, err
		}
		b.Entries = delta.Pack(entries)
		size := 0
		for _, e := range entries {
			size += e.Size()
		}
		s.ratio = max(1, float64(size)/float64(len(b.Entries)))
		if len(b.Entries) <= aim+aim/4 || len(entries) == 1 {
			return b, nil
		}
		room = min(int(float64(aim)*s.ratio), min(room, size)*3/4)
	}
}
