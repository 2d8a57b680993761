package bridge

import (
	"context"

	"github.com/edgepost/edgepost/inbox"
)

// Destination is where a route delivers. The frame makes one call at a time.
//
// No error may hold a secret, since it goes to the log, the status and receipts.
type Destination interface {
	// Connect is called at the start and before each batch, and returns at once if
	// the destination is ready. Any error is an outage.
	Connect(ctx context.Context) error
	// Deliver takes a batch in order, and answers as a handler of
	// [inbox.Inbox.HandleBatch] does. A connection that has failed is dropped, for
	// Connect to make a new one.
	Deliver(ctx context.Context, batch []inbox.Message) error
	// Close is the last call.
	Close() error
}
