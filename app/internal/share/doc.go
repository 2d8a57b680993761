// Package share divides one stream among the nodes that send to it, so that a
// node which floods it waits and the others go on. It keeps a tally of what each
// node holds, and decides whether a message may be stored. It knows nothing of
// the protocol: the hub's gate and its unpacker ask it, and do the refusing.
//
// # The tally
//
// A server tells the bytes of a whole stream, but only the number of messages on
// each subject. So the tally counts bytes as they are admitted, and a survey
// corrects it by those numbers: a node that has fewer messages than were counted
// has lost its oldest. If the bytes then do not add up to the stream's, every
// message is weighed in the background. The tally is saved at a stop, which
// spares the next start that reading.
//
// # States
//
// A node is within its share, or short of room. One that is short waits for a
// moment, in which its taken messages are freed. After that it is held: its
// messages are refused at once, until it has room and a margin.
//
// # Goroutines and locks
//
// Run has one goroutine for surveys and one for weighing. Shares.mu guards the
// tally, and is never held during a call to the server.
//
// # Files
//
//	share.go   admitting and refusing messages
//	rule.go    how much a node may hold
//	tally.go   what each node holds, and its correction
//	sizes.go   the sizes of one node's messages, in little memory
//	survey.go  the background work
//	report.go  the status, the metrics and the list of nodes
//	saved.go   the tally between two runs
package share
