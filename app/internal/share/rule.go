package share

import (
	"cmp"
	"math"
)

const (
	// The last sixteenth of a stream is its reserve, for nodes that hold little.
	reserveParts = 16
	// By default a node may hold four times what is free outside the reserve. A
	// lone node then gets three quarters of the stream, and the next one 15%.
	timesFree = 4
	// A node holds little if that is under a sixteenth of what is free. Each
	// further flooder so leaves most of the reserve to the rest.
	littleParts = 16
	// A node that is short of room goes on once an eighth of its share is unused,
	// or maxMargin. Each refusal wastes what is on its way, so they must be rare.
	marginParts = 8
	maxMargin   = 8 << 20
)

// rule says how much a node may hold, in one state of the stream.
type rule struct {
	fixed int64 // the share that the operator chose, or 0
	limit int64 // the stream's, or 0 if it never fills
	used  int64
}

func (r rule) free() int64 {
	if r.limit == 0 {
		return math.MaxInt64
	}
	return max(r.limit-r.used, 0)
}

// open is what is free outside the reserve.
func (r rule) open() int64 { return r.free() - r.limit/reserveParts }

// share returns how much a node may hold.
func (r rule) share() int64 {
	little := r.free() / littleParts
	switch {
	case r.limit == 0, r.fixed > 0 && r.open() > 0:
		return cmp.Or(r.fixed, math.MaxInt64)
	case r.fixed > 0:
		return min(r.fixed, little)
	}
	return max(timesFree*min(r.open(), math.MaxInt64/timesFree), little)
}

func (r rule) margin() int64 { return min(r.share()/marginParts, maxMargin) }

// urgentRoom is how many bytes of urgent messages a node may add beyond its share.
func (r rule) urgentRoom() int64 {
	return min(r.free()/littleParts, cmp.Or(r.fixed, math.MaxInt64)/marginParts)
}

// hasSpace reports whether the stream can spare so much for one message, whoever sends it.
func (r rule) hasSpace(size int64) bool { return size <= max(r.open(), r.free()/2) }

// admits reports whether a node that holds so much may add m.
//
// The last message may overshoot the share. A node with one message counts as
// having none, since freeing leaves the last. So no message is too large for a share.
func (r rule) admits(holds span, m Message) bool {
	empty := holds.Messages <= 1
	if !m.Pack {
		return r.hasSpace(m.Size) && (empty || holds.Bytes < r.share())
	}
	// A pack that fits only in part waits on the hub, ahead of its node's urgent
	// messages. That is accepted only where it might otherwise never go: after a
	// refusal a node goes plain, but one of an earlier release starts a new run.
	return empty || m.StartsRun && holds.Bytes <= r.share()/4 || holds.Bytes+m.Size <= r.with(m.Size).share()
}

// with returns the rule as it will be once the stream has so many more bytes.
func (r rule) with(bytes int64) rule { return rule{r.fixed, r.limit, r.used + bytes} }
