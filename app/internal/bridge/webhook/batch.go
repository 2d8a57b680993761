package webhook

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/inbox"
)

// slice is how long a batch starts requests. Results are recorded only when it ends,
// so a longer one would hold up receipts, and have more repeated after a kill.
const slice = time.Second

// result is what became of one request. Without an error it is a success.
type result struct {
	err    error
	outage bool
	// wait is what Retry-After asked for, or zero.
	wait time.Duration
}

// batchRun decides which message of a batch is posted when. Messages that must keep
// their order form a queue, which has one request out at a time.
type batchRun struct {
	batch   []inbox.Message
	options Options
	// lastStart is the time into the batch after which a request could be cut short.
	lastStart time.Duration

	// ready has the first message of each queue that may go on, earliest first.
	ready []int
	// behind has the next message in each message's queue, or 0.
	behind   []int
	outcomes inbox.Outcomes
	// outage is the one that asked for the longest wait, and among those the earliest
	// message's. That message is at outageAt.
	outage   result
	outageAt int
}

func newBatchRun(batch []inbox.Message, o Options, lastStart time.Duration) *batchRun {
	b := &batchRun{batch: batch, options: o, lastStart: lastStart, behind: make([]int, len(batch))}
	b.outcomes = slices.Repeat(inbox.Outcomes{inbox.ErrNotTried}, len(batch))
	last := map[queue]int{}
	for i, m := range batch {
		q := queueOf(m, o)
		if before, ok := last[q]; ok {
			b.behind[before] = i
		} else {
			b.ready = append(b.ready, i)
		}
		last[q] = i
	}
	return b
}

type queue struct{ key, sender string }

// queueOf joins the messages that the inbox keeps in order, and a sender's that have no key.
func queueOf(m inbox.Message, o Options) queue {
	if key := (bridge.Order{Ordered: o.Ordered, Global: o.Global}).Key(&m); key != "" {
		return queue{key: key}
	}
	return queue{sender: m.Sender}
}

// post returns when no request is out and none may start. After the slice, requests
// start only while the batch has to wait anyway, for one that began within it.
func (b *batchRun) post(ctx context.Context, send func(inbox.Message) result) {
	type ended struct {
		index   int
		inSlice bool
		result  result
	}
	answers := make(chan ended)
	began, out, outFromSlice := time.Now(), 0, 0
	for {
		elapsed := time.Since(began)
		inSlice := elapsed < slice
		mayStart := b.outage.err == nil && ctx.Err() == nil && elapsed <= b.lastStart && (inSlice || outFromSlice > 0)
		for ; mayStart && len(b.ready) > 0 && out < b.options.Concurrency; out++ {
			i := b.ready[0]
			b.ready = b.ready[1:]
			if inSlice {
				outFromSlice++
			}
			go func() { answers <- ended{i, inSlice, send(b.batch[i])} }()
		}
		if out == 0 {
			return
		}
		a := <-answers
		out--
		if a.inSlice {
			outFromSlice--
		}
		b.conclude(a.index, a.result)
	}
}

// conclude notes a message's result, and lets its queue go on if it may.
func (b *batchRun) conclude(i int, r result) {
	if r.outage {
		if b.outage.err == nil || r.wait > b.outage.wait || r.wait == b.outage.wait && i < b.outageAt {
			b.outage, b.outageAt = r, i
		}
		return
	}
	b.outcomes[i] = r.err
	if r.wait > 0 {
		b.outcomes[i] = inbox.RetryAfter(r.wait, r.err)
	}
	holdsBack := r.err != nil && (b.options.Ordered || b.batch[i].Key != "")
	if next := b.behind[i]; next != 0 && !holdsBack {
		at, _ := slices.BinarySearch(b.ready, next)
		b.ready = slices.Insert(b.ready, at, next)
	}
}

// report answers as a handler of HandleBatch does. An outage is no message's own, so
// it takes the place of the first that has no result. It names the message that met it,
// in case that is the only one to do so.
func (b *batchRun) report() error {
	if b.outage.err != nil {
		i := slices.Index(b.outcomes, inbox.ErrNotTried)
		cause := fmt.Errorf("at message %d, %w", b.batch[b.outageAt].Seq, b.outage.err)
		b.outcomes[i] = inbox.Unavailable(inbox.RetryAfter(b.outage.wait, cause))
	}
	if !slices.ContainsFunc(b.outcomes, func(err error) bool { return err != nil }) {
		return nil
	}
	return b.outcomes
}
