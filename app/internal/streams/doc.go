// Package streams is the part that keeps the streams which edgepost made from
// filling for good. It frees what all readers have taken, says why a stream is
// nearly full, and resizes and purges for an operator. It knows no broker and no
// other part.
//
// A stream's readers are the node's routes and the stream's consumers. A message
// is taken once all that select it have it, and one of them is a route in use or
// a durable consumer.
//
// # Two ways to free
//
// A cut removes the stream's front in one call, as far as all of it is taken.
// Where a message that is not taken stands in the way, a sweep deletes the taken
// messages behind it one by one, and leaves holes.
//
// # Invariants
//
//   - No sender sees a loss. An anchor before the stream's front counts as held.
//     An enrolled node takes any later message of its own as proof, so a hole is
//     never made of a node's last message. Other senders look up the anchor's very
//     message, so the stream announces its holes before one is made of theirs.
//   - No route counts a freed sequence as removed. Only a cut moves the front, and
//     each cut is recorded before it is made.
//   - What is sent to nodes is never freed, since its readers are elsewhere.
//
// # Files
//
//	keeper.go   the loop
//	room.go     when a stream is nearly full
//	readers.go  who reads a stream, and how far they are
//	free.go     cuts
//	sweep.go    sweeps
//	window.go   the duplicate window during a flood
//	absent.go   routes that only the store knows
//	cuts.go     what the store keeps: the latest cuts, and released routes
//	link.go     the link through which routes learn of cuts
//	operate.go  listing, and what all of an operator's calls share
//	resize.go   limits
//	purge.go    purges
//	trouble.go  what the status and the log say
package streams
