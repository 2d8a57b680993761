// Package bridge is the frame for the binary's destinations and sources. Each
// system has a package below this one, which implements [Destination] or [Source]
// and knows no store, no link and no settings file.
//
// The frame holds what all systems share: an outage counts as no attempt and is
// named, a source's position commits with its messages, and a full outbox makes a
// source wait. Package bridgetest holds every system to the same rules.
//
// # Destinations
//
// A [Route] gives an inbox's batches to its destination, and tries that once at the start.
// All systems take a message's headers from outgoing.go, and its order key from [Order].
//
// # Sources
//
// An [Intake] calls its source's Read on the goroutine of Run. The store holds all
// that must last: a source's positions and counts, which commit with its records. The
// report, which the status reads, has its own lock and keeps only stalls.
//
//	intake.go     starting a source again, and its status
//	feed.go       cutting a batch into transactions, waiting, commits in doubt
//	sorter.go     whether a record is a message, a dead letter or a stall
//	positions.go  what is stored
//	report.go     what the log and the status say
package bridge
