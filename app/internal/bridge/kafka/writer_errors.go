package kafka

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
)

// writeError is about the first record of a transaction that has failed.
type writeError struct {
	index int
	topic string
	// together counts the records that went to its partition at once, and bytes is their size.
	together, bytes int
	// told is the cause as an outage tells it.
	cause, told error
}

func (e *writeError) Error() string { return e.told.Error() }

func (e *writeError) Unwrap() error { return e.cause }

func (e *writeError) tooLarge() bool {
	return errors.Is(e.cause, kerr.MessageTooLarge) || errors.Is(e.cause, kerr.RecordListTooLarge)
}

// aboutContent reports whether the broker would have taken other records.
func (e *writeError) aboutContent() bool {
	return e.tooLarge() || errors.Is(e.cause, kerr.InvalidRecord) || errors.Is(e.cause, kerr.InvalidTimestamp)
}

// forgotten reports whether the brokers no longer know a writer, as after days without a write.
func forgotten(err error) bool {
	return errors.Is(err, kerr.InvalidProducerIDMapping) || errors.Is(err, kerr.UnknownProducerID)
}

// explain says what failed, and what a user can do about it.
func (w *writer) explain(doing string, err error) error {
	switch {
	case errors.Is(err, kerr.ProducerFenced), errors.Is(err, kerr.InvalidProducerEpoch):
		return fmt.Errorf("another writer has taken the transactional ID %s, or a transaction took too long; "+
			"if two installations write to this topic, give their routes different names: %w", w.id, err)
	case errors.Is(err, kerr.TransactionalIDAuthorizationFailed):
		return fmt.Errorf("the login needs the ACL Write on the transactional ID %s: %w", w.id, err)
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		return fmt.Errorf("%s: the login needs the ACL Write on it: %w", doing, err)
	case errors.Is(err, kerr.InvalidTimestamp):
		return fmt.Errorf("%s: the broker refuses the present time, so check this machine's clock: %w", doing, err)
	}
	return w.client.failedTo(doing, err)
}

// failedTo is [client.explain] with what was tried. It returns nil for nil.
func (c *client) failedTo(doing string, err error) error {
	err = c.explain(err)
	_, known := errors.AsType[*connectionError](err)
	switch {
	case err == nil, known:
		return err
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("%s: no answer within the route's timeout: %w", doing, err)
	}
	return fmt.Errorf("%s: %w", doing, err)
}
