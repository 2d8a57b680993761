package inbox

import (
	"errors"
	"time"
)

// queue picks the next message that may run.
type queue struct {
	route   *route
	log     *messageLog
	guards  *guards
	order   *ordering
	settler *settler
}

// next returns the next message that may run, and leaves it in its phase. On the
// way it settles or moves those that may not. If it returns nil, see idle.
func (q *queue) next() *item {
	for ; !q.log.spent(); q.log.steps++ {
		it := q.log.candidate(q.route.now(), &q.route.env.broker)
		if it == nil || q.log.keys.err != nil {
			return nil
		}
		if q.admit(it) && q.log.keys.err == nil {
			return it
		}
	}
	return nil
}

// idle returns how long no message will come up by itself.
func (q *queue) idle() time.Duration {
	switch {
	case q.log.spent():
		return 0
	case q.log.nextDue == 0 || q.log.nextDue == forever:
		return forever
	}
	return max(q.log.nextDue-q.route.now(), 0)
}

// admit reports whether an item may run now. If not, it settles or moves the item.
func (q *queue) admit(it *item) bool {
	if it.damaged {
		q.settler.quarantine(it)
		return false
	}
	q.order.rekey(it, q.order.keyOf(it))
	v := q.guards.beforeRun(it)
	// A strict route orders by version, so a stale version is behind no message.
	skipsAhead := q.route.cfg.Versions == Strict && (v == applied || v == tooLate)
	switch left, known := q.route.timeLeft(it); {
	case v == replaced:
		q.settler.finish(it, true)
	case !skipsAhead && !it.head && q.log.hasHead(it.orderKey):
		q.order.wait(it)
	case v == applied:
		q.settler.finish(it, true)
	case v == tooLate:
		q.settler.skipLate(it)
	case v == tooEarly:
		q.order.wait(it)
		q.order.advance(it.orderKey)
	case !known:
		q.order.moveAsHead(it, untimed)
	case left <= 0:
		q.settler.expire(it)
	case it.ident.fault != "":
		q.settler.deadLetter(it, errors.New(it.ident.fault))
	default:
		return true
	}
	return false
}
