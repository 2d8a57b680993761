package streams

import (
	"context"
	"strings"

	"github.com/edgepost/edgepost/internal/streamctl"
)

// Purged is the form of app.Purged within this package.
type Purged struct {
	Messages, Unread uint64
	KeptLast         bool
}

// Purge removes all of a stream's messages, or those from or for one node.
func (k *Keeper) Purge(ctx context.Context, name, node string) (purged Purged, err error) {
	err = k.operate(ctx, name, func(j *job) (err error) {
		var filter string
		if node != "" {
			prefixOf := k.opts.Fleet.From
			if j.isForNodes() {
				prefixOf = k.opts.Fleet.To
			}
			if filter, err = k.filterOf(prefixOf, node); err != nil {
				return err
			}
		}
		purged, err = j.purge(ctx, filter)
		return err
	})
	if err == nil {
		k.opts.Logger.Warn("an operator purged a stream", "stream", name, "node", node, "messages", purged.Messages, "unread", purged.Unread)
	}
	return purged, err
}

func (j *job) purge(ctx context.Context, filter string) (purged Purged, err error) {
	if err := j.findReaders(ctx); err != nil {
		return purged, err
	}
	before := j.info.Last + 1
	if filter != "" {
		if before, purged.KeptLast, err = j.prepareHoles(ctx, filter); err != nil {
			return purged, err
		}
	}
	// front is how far the purge removes only what a cut could.
	front, inFront := j.info.First, true
	err = j.ctl.Scan(ctx, j.info.Name, filter, j.info.First, func(m streamctl.Message) bool {
		taken, _ := j.readers.judge(m)
		if m.Seq < before && !taken {
			purged.Unread++
		}
		if inFront = inFront && taken && m.Seq < before && (filter == "" || m.Seq == front); inFront {
			front = m.Seq + 1
		}
		return m.Seq < before
	})
	if err != nil {
		return purged, err
	}
	if front > j.info.First {
		j.keeper.cuts.record(ctx, j.info, front, &j.readers)
	}
	clear(j.state.sweeps)
	purged.Messages, err = j.ctl.Purge(ctx, j.info.Name, filter, before)
	return purged, err
}

// prepareHoles returns the sequence before which the messages on filter can go
// and cause no resend, and whether that spares the last of them.
func (j *job) prepareHoles(ctx context.Context, filter string) (before uint64, keepsLast bool, err error) {
	last, err := j.ctl.Last(ctx, j.info.Name, filter)
	if err != nil || last.Seq == 0 {
		return 0, false, err
	}
	alone := true // No other message lies before that one, so the purge leaves no hole.
	err = j.ctl.Scan(ctx, j.info.Name, "", j.info.First, func(m streamctl.Message) bool {
		alone = m.Seq > last.Seq || strings.HasPrefix(m.Subject, strings.TrimSuffix(filter, ">"))
		return alone && m.Seq < last.Seq
	})
	if err != nil || alone {
		return last.Seq + 1, false, err
	}
	node := j.keeper.senderOf(last.Subject)
	if !j.keeper.isEnrolled(node) {
		err = j.announceHoles(ctx)
	}
	if node == "" {
		return last.Seq + 1, false, err
	}
	return last.Seq, true, err
}
