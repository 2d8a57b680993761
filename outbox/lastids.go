package outbox

import (
	"context"
	"fmt"
)

// LastIDs returns the last ID of each series that the outbox may still send from,
// among the messages that are committed and among those that the broker may have.
// They tell, with no clock, whether a message that is sent later is older than the call.
func (o *Outbox[Tx]) LastIDs(ctx context.Context) (committed, sent []string, err error) {
	// The relay's progress is read before the snapshot is taken, so that what it
	// saves meanwhile is in one of the two.
	acked := make([]uint64, len(o.storage.lanes))
	for i, ln := range o.storage.lanes {
		if p := ln.unsaved.Load(); p != nil {
			acked[i] = p.to.seq
		}
	}
	err = o.storage.view(ctx, inAllLanes(func(_ *txn, all []*laneTxn) error {
		for i, lt := range all {
			list, err := lt.series()
			if err != nil {
				return err
			}
			committed = append(committed, list.lastIDs(lt.state.last)...)
			sent = append(sent, list.lastIDs(max(acked[i], lt.state.firstDroppable()-1))...)
		}
		return nil
	}))
	if err != nil {
		return nil, nil, fmt.Errorf("read the outbox's last IDs: %w", err)
	}
	return committed, sent, nil
}

// lastIDs returns the last ID of each series, among the sequences up to through.
func (list seriesList) lastIDs(through uint64) (last []string) {
	for i, s := range list {
		end := through
		if i+1 < len(list) {
			end = min(end, list[i+1].first-1)
		}
		if s.first <= end {
			last = append(last, list.id(end).String())
		}
	}
	return last
}
