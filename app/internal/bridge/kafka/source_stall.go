package kafka

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// stallAfter is how many failures in a row are a stall. A planned change of leader takes fewer.
const stallAfter = 4

// trouble is a run of failures.
type trouble struct {
	failures int
	cause    error
}

// add stays with one broker's failure while it is a stall. The client tries them in
// turn, and the log would otherwise get a line at each try.
func (t *trouble) add(cause error) {
	old, _ := errors.AsType[*connectionError](t.stall())
	now, _ := errors.AsType[*connectionError](cause)
	t.failures++
	if old == nil || now == nil || old.broker == now.broker {
		t.cause = cause
	}
}

// stall returns the cause once it has lasted. A timeout has taken long enough by itself.
func (t *trouble) stall() error {
	if t.failures >= stallAfter || errors.Is(t.cause, os.ErrDeadlineExceeded) || errors.Is(t.cause, context.DeadlineExceeded) {
		return t.cause
	}
	return nil
}

// stall names one cause, since a broker that is down may have a thousand partitions.
func (r *reader) stall() error {
	if cause := r.lookTrouble.stall(); cause != nil {
		return inOurWords(cause)
	}
	var first *partition
	others := 0
	for _, p := range r.partitions {
		switch {
		case r.stallOf(p) == nil:
		case first == nil:
			first = p
		default:
			others++
		}
	}
	switch {
	case first == nil:
		return nil
	case others > 0:
		return fmt.Errorf("partition %d and %d more: %w", first.id, others, inOurWords(r.stallOf(first)))
	}
	return fmt.Errorf("partition %d: %w", first.id, inOurWords(r.stallOf(first)))
}

func (r *reader) stallOf(p *partition) error {
	cause := p.trouble.stall()
	if cause == nil && !p.heldSince.IsZero() && time.Since(p.heldSince) > r.source.longTransaction() {
		return fmt.Errorf("a transaction that began at offset %d is still open, and holds up the records behind it: "+
			"if its producer is gone, look for it with kafka-transactions.sh find-hanging", r.offsets.at(p.id).offset)
	}
	return cause
}

// inOurWords says what to do about the answers that an operator can mend.
func inOurWords(cause error) error {
	switch {
	case isMissingTopic(cause):
		return errors.New("the cluster has no such topic: create it, or correct the key topic")
	case errors.Is(cause, os.ErrDeadlineExceeded):
		return fmt.Errorf("a broker does not answer: %w", cause)
	case errors.Is(cause, kerr.TopicAuthorizationFailed):
		return errors.New("the user is not authorized to read the topic: allow it Read and Describe there")
	}
	return cause
}

func isMissingTopic(err error) bool {
	return errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.UnknownTopicID)
}
