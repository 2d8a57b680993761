package inbox

import (
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/store"
)

// txn is one route within one transaction. It only joins the parts, which are
// listed from the bottom up. All that they know is read from the transaction,
// so a rollback or a rerun leaves no trace.
type txn struct {
	route    *route
	data     store.Data
	keys     keyspace
	counts   counters
	log      messageLog
	memory   memory
	guards   guards
	order    ordering
	counters counterStore
	notifier notifier
	settler  settler
	queue    queue
	leases   leases
}

func begin(r *route, data store.Data) *txn {
	t := &txn{route: r, data: data, keys: keyspace{keys: data.Keys(), route: r.number}}
	keys, log, order, totals := &t.keys, &t.log, &t.order, &t.counts.totals
	t.log = messageLog{keys: keys, records: data.Log(layout.FirstInboxLog + r.number), counts: &t.counts.log, boot: r.env.boot}
	t.log.accounts = accounts{keys: keys, counts: &t.counts.accounts}
	t.log.turns = turns{route: r, keys: keys, accounts: &log.accounts, log: &t.counts.log, counts: &t.counts.turns}
	t.memory = memory{keys: keys, counts: &t.counts.memory, totals: totals, clock: &r.env.clock}
	t.guards = newGuards(r, &t.memory, log)
	t.order = ordering{route: r, keys: keys, log: log, versions: &t.guards.versions, totals: totals}
	t.counters = counterStore{route: r, data: data, keys: keys, log: log, now: &t.counts}
	t.notifier = notifier{route: r, keys: keys, log: log, counters: &t.counters}
	t.settler = settler{route: r, log: log, guards: &t.guards, order: order, notifier: &t.notifier, totals: totals}
	t.queue = queue{route: r, log: log, guards: &t.guards, order: order, settler: &t.settler}
	t.leases = leases{route: r, data: data, log: log, order: order, queue: &t.queue, settler: &t.settler}
	t.counters.load()
	return t
}
