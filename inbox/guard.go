package inbox

// guards owns a route's guards against repeats. It has a method for each moment
// in a message's life at which a guard can act. A guard only gives a verdict and
// keeps records in the route's memory: its caller moves and counts the message.
// What concerns one guard alone, such as stepping over a version, calls that guard.
type guards struct {
	route    *route
	memory   *memory
	series   seriesGuard
	events   eventGuard
	versions versionGuard
	latest   latestGuard
}

func newGuards(r *route, m *memory, log *messageLog) guards {
	return guards{r, m, seriesGuard{route: r, memory: m}, eventGuard{r, m}, versionGuard{r, m, log}, latestGuard{log.keys}}
}

// verdict is what the guards make of a message.
type verdict int

const (
	pass        verdict = iota // No guard objects.
	redelivered                // On arrival: this very message came before, so it gets no second receipt.
	sameEvent                  // On arrival: it is a new message for a known event, and is owed a receipt.
	applied                    // Before a run: its effect is there already, so it is done.
	replaced                   // Before a run: a later message of its key has taken its place.
	tooEarly                   // Before a run: a version below its own is missing.
	tooLate                    // Before a run: the route has passed over its version.
)

// onArrival judges a message that would be stored as seq, and remembers it. With
// sameEvent it also returns the Seq of the event's first message, or 0 if that
// was applied.
func (g *guards) onArrival(it *item, seq uint64) (v verdict, first uint64) {
	// Nothing resends a local message, so only its event ID can repeat.
	needsRecord := it.ident.source == fromUser
	if !g.route.cfg.Local {
		numbered, seen := g.series.see(it)
		if seen {
			return redelivered, 0
		}
		needsRecord = needsRecord || !numbered
	}
	if needsRecord {
		if first, known := g.events.see(it, seq); known {
			return sameEvent, first
		}
	}
	return pass, 0
}

// knows reports whether onArrival would skip a message, and remembers nothing.
func (g *guards) knows(it *item) bool { return g.series.has(it) || g.events.has(it) }

// beforeRun judges a stored message each time that the queue reaches it.
func (g *guards) beforeRun(it *item) verdict {
	if g.latest.replaced(it) {
		return replaced
	}
	return g.versions.judge(it)
}

// takeKey takes a business key for a running handler, and reports whether it was free.
func (g *guards) takeKey(key string) bool {
	name := kindBusiness + scoped("", key)
	if g.memory.recall(name).found {
		return false
	}
	g.memory.remember(name, &guardRecord{})
	return true
}

// onDone remembers a message that is applied, or is skipped as a duplicate.
func (g *guards) onDone(it *item) {
	g.events.noteApplied(it)
	g.versions.raise(it)
	g.latest.forget(it)
}

// onGiveUp remembers a message that has expired, or is dropped while it is a head.
func (g *guards) onGiveUp(it *item) {
	if g.route.cfg.Versions == Strict && g.versions.applies(it) {
		g.versions.passOver(g.versions.aggregate(it), it.msg.Version)
	}
}

// prune forgets old records a little faster than so many new messages can add
// them. It runs in those messages' transaction, so an idle route writes nothing.
func (g *guards) prune(messages int) {
	cfg, counts, maxRanges := &g.route.cfg, g.memory.counts, g.route.env.maxRanges
	now, limit := g.route.now(), 2*messages+64
	if counts.eventBytes > 0 {
		g.memory.prune(kindEvent, now-cfg.Retention, limit)
	}
	for range 2 { // The first pass may only re-index ranges that were used since.
		if counts.ranges > maxRanges {
			g.memory.prune(kindRange, now, int(min(counts.ranges-maxRanges, uint64(limit))))
		}
	}
	if cfg.KeyRetention > 0 {
		g.memory.prune(kindBusiness, now-cfg.KeyRetention, limit)
		if cfg.Versions != Strict { // A strict route would wait for version 1 again.
			g.memory.prune(kindVersion, now-cfg.KeyRetention, limit)
		}
	}
}
