package inbox

import (
	"errors"
	"fmt"
	"slices"
)

// Outcomes is what a handler of [Inbox.HandleBatch] returns if its messages fared
// differently. Each element is the result for the message at its index, as a handler
// of one message would return it. Messages past its end were not tried.
type Outcomes []error

// ErrNotTried stands in [Outcomes] for a message that was left for the next batch.
var ErrNotTried = errors.New("not tried")

// FailedAt returns the [Outcomes] of a batch that ended at message i with err: those
// before it are done, and those after it were not tried.
func FailedAt(i int, err error) error { return append(make(Outcomes, i, i+1), err) }

func (o Outcomes) Error() string {
	for i, err := range o {
		if err != nil && !errors.Is(err, ErrNotTried) {
			return fmt.Sprintf("message %d of the batch: %v", i, err)
		}
	}
	return "no message of the batch failed"
}

func succeeded(err error) bool { return err == nil || errors.Is(err, ErrAlreadyApplied) }

// count returns how many messages were tried, and how many of those did not succeed.
func (o Outcomes) count() (tried, failed int) {
	for _, err := range o {
		if errors.Is(err, ErrNotTried) {
			continue
		}
		tried++
		if !succeeded(err) {
			failed++
		}
	}
	return tried, failed
}

// checked makes an outage of outcomes that do not fit a batch of n, since no message is
// to blame for that.
func (o Outcomes) checked(n int) Outcomes {
	if len(o) == 0 || len(o) > n {
		return Outcomes{Unavailable(fmt.Errorf("the handler gave %d outcomes for %d messages", len(o), n))}
	}
	return o
}

// stopped returns o with no failure, since a stop may have caused it.
func (o Outcomes) stopped() Outcomes {
	o = slices.Clone(o)
	for i, err := range o {
		if !succeeded(err) {
			o[i] = ErrNotTried
		}
	}
	return o
}
