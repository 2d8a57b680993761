package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/edgepost/edgepost/inbox"
)

// delivery is the way of one batch through one transaction or more.
//
// A broker refuses all the records that came together for one of them, and the transaction
// is lost with them. So the next takes half as many, until the record at fault is alone.
type delivery struct {
	to    *Destination
	batch []inbox.Message
	// topics has that of each message that may go.
	topics   []string
	outcomes inbox.Outcomes
	// waiting has the indexes of the messages that are still to go, in order.
	waiting []int
	// redated has the senders of whom a time was refused. Their records get the present one.
	redated map[string]bool
	// renewed is true once a writer that the brokers had forgotten has been replaced.
	renewed bool
}

func newDelivery(to *Destination, batch []inbox.Message) *delivery {
	return &delivery{
		to: to, batch: batch, topics: make([]string, len(batch)), waiting: make([]int, 0, len(batch)),
		outcomes: slices.Repeat(inbox.Outcomes{inbox.ErrNotTried}, len(batch)), redated: map[string]bool{},
	}
}

// run returns an outage that has ended the batch. It starts no transaction in the second
// half of its time, since that could run into the timeout with a healthy broker.
func (d *delivery) run(ctx context.Context) error {
	began := time.Now()
	err := d.findTopics(ctx)
	for settled := false; err == nil && len(d.waiting) > 0; {
		if deadline, ok := ctx.Deadline(); ok && settled && time.Until(deadline) < time.Since(began) {
			return nil
		}
		before := len(d.waiting)
		err = d.step(ctx)
		settled = settled || len(d.waiting) < before
	}
	return err
}

// findTopics finds each message's topic. One that has none, or whose topic is not there,
// stays behind with those that must follow it.
func (d *delivery) findTopics(ctx context.Context) error {
	faults := make([]error, len(d.batch))
	for i := range d.batch {
		d.topics[i], faults[i] = d.to.topic.fill(&d.batch[i])
	}
	missing, err := d.to.finder.find(ctx, d.to.writer.client, d.topics)
	if err != nil {
		return err
	}
	held := map[string]bool{}
	for i := range d.batch {
		fault := cmp.Or(inbox.Permanent(faults[i]), inbox.Unavailable(missing[d.topics[i]]))
		if fault == nil && len(held) == 0 {
			d.waiting = append(d.waiting, i)
			continue
		}
		switch key := d.to.order.Key(&d.batch[i]); {
		case key != "" && held[key]:
		case fault != nil:
			d.outcomes[i], held[key] = fault, true
		default:
			d.waiting = append(d.waiting, i)
		}
	}
	return nil
}

// step runs one transaction. Its error is an outage.
func (d *delivery) step(ctx context.Context) error {
	if err := d.to.Connect(ctx); err != nil {
		return err
	}
	taken := d.waiting[:min(len(d.waiting), d.to.maxMessages)]
	advance := d.to.progress.advance()
	var maker recordMaker
	records, fresh := make([]kgo.Record, 0, len(taken)), make([]int, 0, len(taken))
	for _, i := range taken {
		m := &d.batch[i]
		if !advance.add(m) {
			continue
		}
		r := maker.record(m, d.topics[i])
		if d.redated[m.Sender] {
			r.Timestamp = time.Now()
		}
		records, fresh = append(records, r), append(fresh, i)
	}
	if err := d.to.commit(ctx, records, advance.records()); err != nil {
		return d.failed(err, fresh)
	}
	for _, i := range taken {
		d.outcomes[i] = inbox.ErrAlreadyApplied
	}
	for _, i := range fresh {
		d.outcomes[i] = nil
	}
	d.waiting = d.waiting[len(taken):]
	d.to.maxMessages = min(max(d.to.maxMessages, 2*len(taken)), maxTransaction)
	return nil
}

// failed decides what follows a transaction with the messages at fresh, and returns err
// if that is an outage.
func (d *delivery) failed(err error, fresh []int) error {
	f, ok := errors.AsType[*writeError](err)
	switch {
	case forgotten(err) && !d.renewed:
		d.renewed = true
	case !ok || !f.aboutContent():
		return err
	case f.tooLarge() && f.together > 1:
		d.to.maxBytes = f.bytes / 2
	case f.topic == ProgressTopic:
		return err
	case f.together > 1:
		d.to.maxMessages = (len(fresh) + 1) / 2
	case errors.Is(f.cause, kerr.InvalidTimestamp):
		sender := d.batch[fresh[f.index]].Sender
		if d.redated[sender] {
			return err
		}
		d.redated[sender] = true
	default:
		d.refuse(fresh[f.index], f)
	}
	return nil
}

// refuse makes a dead letter of message i, and leaves those that must follow it untried.
func (d *delivery) refuse(i int, f *writeError) {
	verdict := fmt.Errorf("topic %s refused the record: %w", f.topic, f.cause)
	if f.tooLarge() {
		verdict = fmt.Errorf("topic %s takes no record of about %d bytes (see its max.message.bytes): %w", f.topic, f.bytes, f.cause)
	}
	d.outcomes[i] = inbox.Permanent(verdict)
	key := d.to.order.Key(&d.batch[i])
	d.waiting = slices.DeleteFunc(d.waiting, func(j int) bool {
		return j == i || j > i && key != "" && d.to.order.Key(&d.batch[j]) == key
	})
}

// report answers as a handler of HandleBatch does. An outage is no message's own, so it
// takes the place of the first that was still to go.
func (d *delivery) report(outage error) error {
	switch {
	case outage != nil && len(d.waiting) == 0:
		return inbox.Unavailable(outage)
	case outage != nil:
		d.outcomes[d.waiting[0]] = inbox.Unavailable(outage)
	case !slices.ContainsFunc(d.outcomes, func(err error) bool { return err != nil }):
		return nil
	}
	return d.outcomes
}
