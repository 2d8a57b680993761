package inbox

import "time"

// Handed is a message that was handed over and is not yet settled.
type Handed struct {
	Seq   uint64
	Lease string
	// Expires is true if the message can expire. Left is then the time that
	// it has, which is zero or less once it has expired, provided that Known
	// is true. After a restart that is so once the broker has told the time.
	Expires, Known bool
	Left           time.Duration
}

// Handed lists what a route has handed over, in the order of Seq, as tx sees
// it. The inbox cannot take a message back, so whoever has one that expires
// settles it as [Expired].
func (in *Inbox[Tx]) Handed(tx Tx, route string) ([]Handed, error) {
	r, err := in.named(route)
	if err != nil {
		return nil, err
	}
	data, err := in.db.Data(tx)
	if err != nil {
		return nil, err
	}
	t, prefix := r.begin(data), r.key(tagHanded, "")
	var all []Handed
	for _, e := range t.scan(prefix, prefix, -1) {
		// The stub has all that is needed, which saves reading every payload.
		it := &item{}
		if it.Seq = fromEnd(e.Key, 0); e.Damaged || !it.readStub(e.Value) {
			it = t.at(handed, e)
		}
		h := Handed{Seq: it.Seq, Lease: r.leaseOf(it), Expires: it.deadline != 0}
		if h.Expires {
			h.Left, h.Known = r.timeLeft(it)
		}
		all = append(all, h)
	}
	return all, t.err
}
