package inbox

import "errors"

// preview returns the next messages that would run if each before them succeeded. It
// finds them by settling each as done, so the caller must roll t back. That way order
// keys, versions and turns apply to a batch just as they do to single messages.
func preview(t *txn, limit int) (items []item) {
	t.notifier.onSettle, t.notifier.onDeadLetter, t.notifier.onReceipt = nil, nil, nil
	expired := t.counts.totals.expired
	for size := 0; ; {
		it := t.queue.next()
		// If a later version were recorded first, one that has expired would count as applied.
		passesExpired := t.route.cfg.Versions != IgnoreVersions && t.counts.totals.expired != expired
		if it == nil || passesExpired || len(items) > 0 && isSuspect(&t.counts, it) {
			return items
		}
		items, size = append(items, *it), size+len(it.msg.Data)
		if len(items) == limit || size >= grantBytes {
			return items
		}
		t.settler.finish(it, false)
	}
}

// result is what a handler said of a message that it had in a batch.
type result struct {
	seq uint64
	// tries, orderKey and turn are the message's, as they were in the preview.
	tries    uint64
	orderKey string
	turn     []byte
	err      error
}

// sortOut returns the results that are to be recorded, and the first outage. It
// leaves out a failure behind a message of the same order key that is not done, since
// the failed one would become the key's head and pass the other.
func sortOut(items []item, outcomes Outcomes) (results []result, outage error) {
	results = make([]result, 0, len(outcomes))
	blocked := map[string]bool{}
	for i, err := range outcomes {
		it := &items[i]
		untried := errors.Is(err, ErrNotTried)
		if outage == nil && blameless(err) {
			outage = err
		}
		if succeeded(err) || !untried && !blameless(err) && !blocked[it.orderKey] {
			results = append(results, result{it.msg.Seq, it.attempts.tries, it.orderKey, it.turn, err})
		}
		if !succeeded(err) && it.orderKey != "" {
			blocked[it.orderKey] = true
		}
	}
	return results, outage
}

// recordResults concludes messages until t has done enough, and returns how many results it took.
func recordResults(t *txn, results []result) (n int) {
	for ; n < len(results) && !t.log.spent(); t.log.steps++ {
		r := results[n]
		n++
		it := t.log.find(r.seq)
		if it == nil || it.phase == dead || it.attempts.tries != r.tries {
			continue // A commit that was in doubt has recorded it.
		}
		if it.orderKey != r.orderKey {
			t.order.release(it) // The item is fresh, or the route's settings have changed.
			it.orderKey = r.orderKey
		}
		it.turn = r.turn
		// An operator may have retried an earlier message of its key meanwhile.
		if succeeded(r.err) || it.head || !t.log.hasHead(it.orderKey) {
			t.settler.conclude(it, r.err)
		}
	}
	return n
}
