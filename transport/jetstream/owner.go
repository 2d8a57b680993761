package jetstream

import (
	"context"
	"fmt"
	"time"

	"github.com/edgepost/edgepost/transport/jetstream/internal/jsapi"
)

// ownership makes sure that a reader's first messages come from its own
// consumer, and not from one that a twin node put under the same granted name.
// From then on, the numbers of the deliveries show such a change.
type ownership struct {
	consumers *consumers
	consumer  consumerConfig
	created   time.Time  // the consumer's
	proven    bool       // messages have come from it
	answer    chan error // to the question that followed the open request, if one did
}

func (o *ownership) isSettled() bool { return o.proven || o.consumers.granted == "" }

// askAhead puts the question right behind a request for messages, which saves a
// round trip. Only the session's own server is sure to take the two in that order.
func (o *ownership) askAhead(ctx context.Context) {
	if o.isSettled() || !o.consumers.leaf.isAdjacent(o.consumers.stream) {
		return
	}
	answer := make(chan error, 1)
	o.answer = answer
	go func() { answer <- o.ask(ctx) }()
}

// awaitAndDrop drops the answer, which says nothing of a later request. It waits
// for it, since a question that came late could make the consumer anew.
func (o *ownership) awaitAndDrop() {
	if o.answer != nil {
		<-o.answer //nolint:errcheck // check asks again
		o.answer = nil
	}
}

// check is called when messages have come for the latest request.
func (o *ownership) check(ctx context.Context) (err error) {
	switch {
	case o.isSettled():
	case o.answer != nil:
		err = <-o.answer
	default:
		err = o.ask(ctx)
	}
	o.proven, o.answer = err == nil, nil
	return err
}

// ask creates the consumer again, since a node may not ask for its info.
func (o *ownership) ask(ctx context.Context) error {
	info, err := o.consumers.create(ctx, o.consumer)
	if jsapi.Code(err) != 0 || err == nil && !info.Created.Equal(o.created) {
		return fmt.Errorf("someone else took consumer %s: do two nodes have one name?", o.consumer.Name)
	}
	return err
}
