// Package transport says what edgepost needs of a broker, and knows no broker
// and no store. Programs get a [Link] from package jetstream or embedded.
//
// A Link is up, down or closed, and reconnects by itself. A [Session] is one
// unbroken connection. A link stores nothing: its caller keeps the messages, the
// anchors and the positions, and brings them to each new session.
//
// Sending keeps order, and may repeat. [Sender.Send] stores no message unless
// all before it were stored. After an error, the messages that were not
// acknowledged may be stored or not, so the caller sends them again with the
// same IDs, by which the broker or the receiver drops a repeat. Only
// [ErrRejected] is a verdict on a message. Every other error is an outage.
//
// An acknowledgement is not final, since a broker can lose its latest writes or
// be restored from a backup. So the caller takes an [Anchor] after sending, and
// keeps the messages until it trusts the broker with them. [Sender.Holds] says
// whether the stream still has all that led up to an anchor. If not, the caller
// sends again from the last anchor that holds.
//
// Reading skips nothing, and may repeat. [Reader.Read] passes messages in stream
// order, each [Batch] with the [Position] to go on from. If the stream was
// re-created or rolled back, reading goes back and reports [Batch.Reset]. What
// retention took before it was read is reported in [Batch.Removed].
//
// A session may also be a [Resumer], a [Signaler] and, if it sends packs, a [Lander].
package transport
