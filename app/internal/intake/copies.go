package intake

import (
	"fmt"

	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
)

const (
	// MaxCopyBytes is how much of copies ends a transaction. A batch of a thousand messages
	// to a large group would otherwise write millions of records in one, which bbolt keeps in memory.
	MaxCopyBytes = 16_000_000
	// copyOverhead is about what a copy takes beside its message's own texts.
	copyOverhead = 100
)

// ErrEnough has [Commit] end the transaction before the message that meets it.
var ErrEnough = fmt.Errorf("the transaction is %w of copies for groups", store.ErrFull)

// Copies measures what one transaction's messages to groups have written.
type Copies struct{ bytes int }

// Enough reports whether further messages belong in another transaction.
func (c *Copies) Enough() bool { return c.bytes >= MaxCopyBytes }

// Count adds the copies of m, if its ID is that of a message to a group.
func (c *Copies) Count(id string, m outbox.Message) {
	span, toGroup := ids.ParseSpan(id)
	if !toGroup {
		return
	}
	size := copyOverhead + len(m.Subject) + len(m.Data) + len(m.Event) + len(m.Key)
	for name, value := range m.Headers {
		size += len(name) + len(value)
	}
	c.bytes += span.Count * size
}
