package conn

import "sync/atomic"

// Transfers counts the large messages that cross a leaf node's connection. All
// other requests and replies queue behind them there, while pings come back.
type Transfers struct{ begun, ended atomic.Int64 }

// Begin notes a transfer. Its owner must watch it by other means than
// [Mailbox.Await], and call End within a limited time.
func (t *Transfers) Begin() { t.begun.Add(1) }

// End notes that a transfer is over, or given up.
func (t *Transfers) End() { t.ended.Add(1) }
