package inbox

import (
	"maps"
	"slices"

	"github.com/edgepost/edgepost/internal/record"
)

// account is what one sender has in a route. Expired dead letters are left out,
// since they give way to any message, and so are damaged ones, which name no sender.
type account struct {
	messages, backlog, bytes uint64
	// turn is the last that the sender was given, and inLine has the Seqs of its
	// latest messages that were given none.
	turn   uint64
	inLine marks
}

func (a *account) numbers() [7]*uint64 {
	return [...]*uint64{&a.messages, &a.backlog, &a.bytes, &a.turn, &a.inLine.any, &a.inLine.urgent, &a.inLine.keyed}
}

// marks hold where a sender's latest waiting message of each kind is, to tell
// whether a new one may pass them. An account has Seqs there, and a hold has
// stream sequences.
type marks struct{ any, urgent, keyed uint64 }

func (m *marks) note(it *item, at uint64) {
	m.any = max(m.any, at)
	if it.urgent() {
		m.urgent = max(m.urgent, at)
	}
	if it.msg.Key != "" {
		m.keyed = max(m.keyed, at)
	}
}

// lets reports whether an item may pass the messages that lie at from or later.
// Only an urgent one passes any, and none that may be of its lane or have its key.
func (m *marks) lets(it *item, from uint64) bool {
	if !it.urgent() {
		return m.any < from
	}
	return m.urgent < from && (it.msg.Key == "" || m.keyed < from)
}

// accountCounters is the accounts' part of the stored counters.
type accountCounters struct {
	// from is the Seq of the first message that the accounts cover. An account
	// that was stored under another is void.
	from uint64
	// bySender is false if all senders count as one, who has no name.
	bySender bool
	// The account that was opened last is kept here, in place of any record of its
	// own. So a flood, and a route with one sender, write no second record.
	sender   string
	resident account
	// bytes is the sum of all accounts, and expired that of expired dead letters.
	bytes, expired uint64
}

// payer says what a stored message's bytes are counted under.
type payer uint8

const (
	paidByNobody payer = iota
	paidBySender
	paidAsExpired
)

func payerOf(it *item) payer {
	switch {
	case it.damaged:
		return paidByNobody
	case it.expired:
		return paidAsExpired
	}
	return paidBySender
}

// accounts owns a route's accounts. It holds those that it has changed until
// flush is called.
type accounts struct {
	keys   *keyspace
	counts *accountCounters
	// changed has those that have left the counters in this transaction.
	changed map[string]account
}

// restart voids all accounts, and leaves the messages before from out of new ones.
func (as *accounts) restart(from uint64, bySender bool) {
	*as.counts, as.changed = accountCounters{from: from, bySender: bySender}, nil
}

func (as *accounts) key(sender string) []byte { return as.keys.key(tagAccount, scoped(sender, "")) }

// of returns a copy of a sender's account.
func (as *accounts) of(sender string) (a account) {
	if !as.counts.bySender || sender == as.counts.sender {
		return as.counts.resident
	}
	if a, ok := as.changed[sender]; ok {
		return a
	}
	value, _, _ := as.keys.get(as.key(sender))
	r := record.Read(value)
	for _, n := range a.numbers() {
		*n = r.Uint()
	}
	if r.Uint() != as.counts.from || r.Err() != nil {
		return account{}
	}
	return a
}

// open returns a sender's account, to be changed before another is opened.
func (as *accounts) open(sender string) *account {
	if c := as.counts; c.bySender && sender != c.sender {
		if as.changed == nil {
			as.changed = map[string]account{}
		}
		as.changed[c.sender] = c.resident
		c.resident = as.of(sender)
		c.sender = sender
		delete(as.changed, sender)
	}
	return &as.counts.resident
}

// charge adds an item that was just stored to its sender's account.
func (as *accounts) charge(it *item) {
	it.payer = payerOf(it)
	if it.payer == paidByNobody || it.msg.Seq < as.counts.from {
		return
	}
	if it.payer == paidAsExpired {
		as.counts.expired += it.cost
		return
	}
	a := as.open(it.msg.Sender)
	a.messages++
	if it.phase.inBacklog() {
		a.backlog++
	}
	a.bytes += it.cost
	as.counts.bytes += it.cost
}

// refund undoes charge.
func (as *accounts) refund(it *item) {
	if it.payer == paidByNobody || it.msg.Seq < as.counts.from {
		return
	}
	if it.payer == paidAsExpired {
		subtract(&as.counts.expired, it.cost)
		return
	}
	a := as.open(it.msg.Sender)
	subtract(&a.messages, 1)
	if it.phase.inBacklog() {
		subtract(&a.backlog, 1)
	}
	subtract(&a.bytes, it.cost)
	subtract(&as.counts.bytes, it.cost)
}

// flush stores the changed accounts, and deletes those that are empty.
func (as *accounts) flush() {
	for _, sender := range slices.Sorted(maps.Keys(as.changed)) {
		a := as.changed[sender]
		if a.messages == 0 {
			as.keys.delete(as.key(sender))
			continue
		}
		var w record.Writer
		for _, n := range a.numbers() {
			w.Uint(*n)
		}
		w.Uint(as.counts.from)
		as.keys.put(as.key(sender), w)
	}
	as.changed = nil
}
