package outbox

import (
	"context"
	"math"
	"time"
)

const (
	// A batch ends after so many round trips, within these bounds, to have its
	// progress saved. That leaves the link idle for some five round trips.
	batchRoundTrips = 100
	minBatchTime    = 2 * time.Second
	maxBatchTime    = 30 * time.Second

	// A checkpoint costs a commit and two reads of the stream. So it waits
	// for a quiet moment, and a steady trickle gets one only now and then.
	quietTime         = 30 * time.Millisecond
	checkpointBurst   = 8
	checkpointSpacing = 10 * time.Second
	meteredSpacing    = time.Minute

	// Acknowledgements that can wait get a checkpoint once they are a sync wait
	// old, if they amount to enoughUnsaved bytes. Fewer wait for the traffic to
	// end, for up to longestWait sync waits. mostUnsaved do not wait, since
	// only a checkpoint lets them leave the quota.
	enoughUnsaved = 16 << 10
	mostUnsaved   = 1 << 20
	longestWait   = 5
)

// pacer decides how much one batch may send, and how often checkpoints come.
type pacer struct {
	batchTime time.Duration
	batchSize int64
	full      bool   // the last batch reached one of those two limits
	wasted    int64  // the bytes that were last sent in vain
	rate      bucket // of bytes; unused without Config.Rate
	spent     bool   // the last batch emptied the bucket, and got some back

	spacing     time.Duration // how long acknowledgements that cannot wait do so at most
	syncWait    time.Duration
	mostUnsaved int64
	tokens      bucket // of checkpoints that may come sooner
	// backlogUntil is how long checks may still confirm a backlog. A trickle that
	// follows must not put them off, since the backlog keeps its quota meanwhile.
	backlogUntil time.Duration
	checkpoints  uint64 // how many have saved acknowledgements
}

func newPacer(cfg *Config, now time.Duration) *pacer {
	p := &pacer{batchTime: minBatchTime, batchSize: math.MaxInt64, spacing: checkpointSpacing}
	p.syncWait, p.mostUnsaved = min(cfg.SyncWait, never/(2*longestWait)), min(mostUnsaved, cfg.Quota/16)
	for _, l := range cfg.Lanes {
		if l.Quota > 0 {
			p.mostUnsaved = min(p.mostUnsaved, l.Quota/16)
		}
	}
	if cfg.Budget > 0 || cfg.Rate > 0 {
		p.spacing = meteredSpacing
	}
	p.rate = bucket{perSecond: float64(cfg.Rate), size: float64(cfg.Rate), level: float64(cfg.Rate), at: now}
	p.tokens = bucket{perSecond: 1 / p.spacing.Seconds(), size: checkpointBurst, level: checkpointBurst, at: now}
	return p
}

// room returns the bytes that a batch may take if it begins now.
func (p *pacer) room(now time.Duration) int64 {
	if p.rate.perSecond == 0 {
		return p.batchSize
	}
	level := p.rate.fill(now)
	if p.spent && level < p.leastLevel() {
		return 0
	}
	return min(p.batchSize, int64(level))
}

// waiting reports whether the rate held the last batch back, or will the next.
func (p *pacer) waiting() bool { return p.rate.perSecond > 0 && p.rate.level < p.leastLevel() }

// leastLevel is what the bucket must hold for a batch. What comes back to it
// would else go out in ever smaller batches, which compress badly.
func (p *pacer) leastLevel() float64 {
	if p.spent {
		return max(1, p.rate.perSecond/8)
	}
	return 1
}

// sent accounts for a batch that was given room, and used some bytes of it.
func (p *pacer) sent(room, used int64, took time.Duration) {
	p.rate.level -= float64(used)
	p.rate.size = p.rate.perSecond * min(10, max(1, 2*took.Seconds()))
	p.full = used >= room && room == p.batchSize || took >= p.batchTime
}

// carried corrects the rate for a batch that used some bytes of its room, while
// the link carried fewer. More may be the other direction's, and do not count.
func (p *pacer) carried(bytes, used int64) {
	p.spent = false
	if 0 < bytes && bytes < used {
		p.spent = p.rate.level < 1
		p.rate.level += float64(used - bytes)
	}
}

// checkpointDue returns when acks should get their checkpoint, if nothing urges
// it. The next check of the stored anchors is due at check.
func (p *pacer) checkpointDue(acks *acks, check time.Duration) time.Duration {
	soon := min(acks.first+p.spacing, max(acks.last+quietTime, p.tokens.reaches(1)))
	switch {
	case acks.bytes >= p.mostUnsaved || !acks.canWait():
		return soon
	case check <= p.backlogUntil:
		return max(soon, min(check, acks.first+p.syncWait))
	case acks.bytes >= enoughUnsaved:
		return max(soon, acks.first+p.syncWait)
	}
	return max(soon, min(acks.last+p.syncWait, acks.first+longestWait*p.syncWait))
}

// saved accounts for a checkpoint. Batches grow again after a full one is saved.
func (p *pacer) saved(bytes int64, start time.Duration) {
	if bytes >= min(4*enoughUnsaved, p.mostUnsaved) {
		p.backlogUntil = start + 2*p.syncWait
	}
	if bytes > 0 {
		p.tokens.level = max(0, p.tokens.fill(start)-1)
		if p.full {
			p.batchSize += min(p.batchSize, math.MaxInt64-p.batchSize)
		}
		p.checkpoints++
	}
	p.full = false
}

// abandoned accounts for bytes that were sent in vain. The next batches are
// smaller, so that a link which breaks all the time still gets somewhere.
func (p *pacer) abandoned(bytes int64) {
	if bytes > 0 {
		p.batchSize, p.wasted = bytes/4+1, bytes
	}
}

// recovered accounts for bytes that turned out to have arrived. If those are
// most of what was abandoned, small batches would only cost round trips.
func (p *pacer) recovered(bytes int64) {
	if bytes >= p.wasted-p.wasted/4 {
		p.batchSize = math.MaxInt64
	}
}

// bucket is a token bucket. It may go into debt, so that an item larger than
// its size still passes.
type bucket struct {
	perSecond, size float64
	level           float64
	at              time.Duration // when level was brought up to date
}

func (b *bucket) fill(now time.Duration) float64 {
	b.level = min(b.size, b.level+(now-b.at).Seconds()*b.perSecond)
	b.at = now
	return b.level
}

// reaches returns the running time at which the bucket holds level.
func (b *bucket) reaches(level float64) time.Duration {
	return b.at + time.Duration(max(0, level-b.level)/b.perSecond*float64(time.Second))
}

// linger holds back the lanes that are not urgent for Config.Linger, counted
// from the oldest pending message. It then stays open until nothing is left.
type linger struct {
	open  bool
	until time.Duration // when the wait ends; zero while nothing is pending
}

func (l *linger) end() { *l = linger{open: true} }

// check ends the wait if its time is up.
func (l *linger) check(ctx context.Context, s *storage, ws windows) error {
	if !l.open && l.until == 0 {
		oldest := never
		err := s.view(ctx, func(t *txn) error {
			for _, w := range ws {
				at, err := t.oldestAfter(w.lane, w.acked.seq)
				if err != nil {
					return err
				}
				oldest = min(oldest, at)
			}
			return nil
		})
		if err != nil || oldest == never {
			return err
		}
		l.until = oldest + min(s.cfg.Linger, never-oldest)
	}
	if l.until != 0 && l.until <= s.clock.now() {
		l.end()
	}
	return nil
}
