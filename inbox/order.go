package inbox

import "time"

// ordering makes the messages of one order key run one at a time. It owns the
// records that say which order keys have a head, and which lack a version.
type ordering struct {
	route    *route
	keys     *keyspace
	log      *messageLog
	versions *versionGuard
	totals   *totals
}

// keyOf returns an item's order key, or "" if it keeps order with no other.
func (o *ordering) keyOf(it *item) string {
	switch {
	case o.route.cfg.Ordered:
		return scoped("", "")
	case it.msg.Key == "":
		return ""
	case it.ident.source == fromPut: // Two spellings of a UUID are two keys here.
		return scoped("", it.msg.Key)
	}
	return o.versions.aggregate(it)
}

// rekey gives an item its order key. It has another if it is fresh, or if the route's
// settings have changed.
func (o *ordering) rekey(it *item, orderKey string) {
	if it.orderKey != orderKey {
		o.release(it)
		it.orderKey = orderKey
	}
}

// moveAsHead moves an item to a phase in which later messages wait for it.
func (o *ordering) moveAsHead(it *item, to phase) {
	if it.orderKey != "" && !it.head {
		it.head = true
		o.keys.put(o.keys.key(tagHead, it.orderKey), nil)
		if o.log.counts.in[waiting] > 0 {
			o.keys.delete(o.keys.key(tagGap, it.orderKey))
		}
	}
	o.log.move(it, to)
}

func (o *ordering) clearHead(it *item) {
	if it.head {
		it.head = false
		o.keys.delete(o.keys.key(tagHead, it.orderKey))
	}
}

// release lets the other messages of an item's order key go on without it.
func (o *ordering) release(it *item) {
	o.clearHead(it)
	o.advance(it.orderKey)
}

// wait puts an item among those that wait for its order key.
func (o *ordering) wait(it *item) {
	o.clearHead(it)
	it.rank = 0
	if o.route.cfg.Versions == Strict {
		it.rank = it.msg.Version
	}
	o.log.move(it, waiting)
}

// advance gives an order key that has no head its next one, or notes the gap.
func (o *ordering) advance(orderKey string) {
	if orderKey == "" || o.log.counts.in[waiting] == 0 {
		return
	}
	e, ok := o.log.first(waiting, orderKey)
	if !ok || o.log.hasHead(orderKey) {
		return
	}
	if rank := fromEnd(e.Key, 1); rank > 0 && o.versions.early(rank, o.versions.last(orderKey)) {
		o.keys.put(o.keys.key(tagGap, orderKey), nil)
		return
	}
	it := o.log.at(waiting, e)
	if it.stray {
		o.totals.damaged++
		o.log.unindex(it)
		o.advance(orderKey)
		return
	}
	it.orderKey = orderKey
	var at time.Duration
	if o.route.bySender() && o.log.accounts.of(it.msg.Sender).messages >= o.route.longBacklog() {
		at = o.route.now() // That is behind all that are due. Otherwise a long queue would always come first.
	}
	o.dueAt(it, at)
}

// schedule makes an item due after a delay, as the head of its order key. Those
// with no delay come up in the order of their arrival.
func (o *ordering) schedule(it *item, delay time.Duration) {
	var at time.Duration
	if delay > 0 {
		at = o.route.after(delay)
	}
	o.dueAt(it, at)
}

func (o *ordering) dueAt(it *item, at time.Duration) {
	it.boot, it.until, it.token = o.log.boot, at, 0
	o.moveAsHead(it, due)
}
