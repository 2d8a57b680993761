package outbox

// The retry lane carries dead letters that were revived after their own lane
// had passed their place. Messages with a key wait for it to drain. So to keep
// a key's order, no copy may come before an earlier message of its key.

// moveCopies calls move for each pending copy that is wanted. It must take the
// copy out of the retry lane.
func (l *ledger) moveCopies(wanted func(*row) bool, move func(retries *book, r row) error) error {
	retries, err := l.book(l.numbered(retryLog))
	if err != nil {
		return err
	}
	var seqs []uint64
	for e, err := range retries.log.Scan(retries.sent + 1) {
		if err != nil {
			return err
		}
		if r := decodeRow(e); r.whole() && wanted(&r) {
			seqs = append(seqs, r.seq)
		}
	}
	for _, seq := range seqs {
		r, _, err := retries.row(seq)
		if err == nil {
			err = move(retries, r)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// returnCopies puts copies back in their places, where a rewound lane will
// pass those again.
func (l *ledger) returnCopies() error {
	books, err := l.allBooks()
	if err != nil {
		return err
	}
	homes := map[uint16]*book{}
	for _, b := range books {
		homes[b.lane.number] = b
	}
	ahead := func(r *row) bool {
		home := homes[r.origin.lane]
		return home != nil && home.sent < r.origin.seq && r.origin.seq <= home.last
	}
	return l.moveCopies(ahead, func(retries *book, r row) error {
		if err := retries.takeOut(&r); err != nil {
			return err
		}
		return homes[r.origin.lane].putBack(r.origin.seq, r.encode())
	})
}

// parkLaterCopies makes dead letters of the copies that must follow d, which
// the relay would do only on reaching them.
func (l *ledger) parkLaterCopies(d *deadLetter) error {
	if d.Key == "" || d.replay != 0 {
		return nil
	}
	later := func(r *row) bool { return r.Key == d.Key && r.origin.lane == d.origin.lane && r.origin.seq > d.seq }
	return l.moveCopies(later, func(retries *book, r row) error { return l.park(retries, r, follower()) })
}

// parkHeldCopies does the work of parkLaterCopies for all dead letters, in one
// pass over the retry lane.
func (l *ledger) parkHeldCopies() error {
	keyed := func(r *row) bool { return r.Key != "" }
	return l.moveCopies(keyed, func(retries *book, r row) error {
		earlier, err := l.deadBefore(&r.entry)
		if err != nil || earlier == 0 {
			return err
		}
		return l.park(retries, r, follower())
	})
}
