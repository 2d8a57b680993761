// Package jetstream is the link to a NATS server or cluster. It keeps the
// connection up, stores messages in order and reads streams without gaps. It can
// send messages in packs, and unpack those for a hub. It must not know stores,
// lanes or routes. Package transport states the contract.
//
// # States
//
// A [Link] starts down. It is up while it has a session, down again when that
// ends, and closed for good by [Link.Close]. While it is down, a link from [Dial]
// dials with a backoff, and one from [Wrap] waits for its connection to be up,
// and closes with it.
//
// A session is connecting, then current, then ended. It ends when its connection
// breaks or stalls, when the link is closed or reloaded with other settings, when
// the server refuses the subscription for replies, or when packs that a plain
// message must follow turn out to be lost. All that it has learnt of the broker
// ends with it, since the next session may reach a broker that was restored.
//
// # Invariants
//
//   - No message is stored ahead of an earlier one. Messages go one at a time, in
//     a batch that the server stops at the first gap, or in numbered packs that no
//     hub unpacks past a gap. A plain message waits for the packs before it.
//   - An error from Send concerns the first message that was not acknowledged. A
//     fault further on in a batch is reported as an outage, and the next call
//     sends one message at a time until it gets there.
//   - An anchor holds if the message at its sequence has the same time and ID. If
//     that message may not be read, or retention may have removed it, the stream's
//     creation time and last sequence decide. A waiting anchor also holds while
//     packs of its node wait and the hub has not given its run up.
//   - A reader's position belongs to the caller. Each Read makes a new consumer,
//     and fails at a gap in the numbers of its deliveries. A message is
//     acknowledged only after the caller has accepted its batch.
//
// # Goroutines and locks
//
// One goroutine for each link, in Link.run, makes the sessions and watches the
// current one. A wrapped link has a second, which follows its connection. Send
// and Read run on the caller's goroutine, which owns the state of the call, and
// Unpack adds one for each node that it serves. Any call on the NATS client can
// block behind a write, so it runs on a short-lived goroutine, in conn.Conn.Do.
//
// Link.mu guards the current session and what Reload changes. Each part of a
// session guards its own state. Only the first subscription for replies, the
// lookup of a stream and a signal keep others waiting for the network.
//
// # Files
//
//	link.go, dial.go, wrap.go  the link, and the two ways in which it gets sessions
//	options.go, message.go     settings, and messages as NATS takes them
//	session.go                 joins the parts below
//	send.go, batch.go          sending one message at a time, and in batches
//	send_window.go             how many bytes a sender keeps on their way
//	held.go                    waiting for room in a node's share of a stream
//	pack_choice.go             whether a call goes in packs
//	pack_hub.go                asking whether a hub unpacks
//	pack_writer.go             sending in packs
//	pack_tracker.go            following packs until they are unpacked
//	anchor.go, readback.go     taking and checking anchors, and reading messages back for that
//	read.go, read_start.go     one call of Read, and where it starts
//	cursor.go                  how far a read has got
//	pull.go, pull_request.go   getting messages from a consumer, a request at a time
//	consumer.go, owner.go      making consumers, and telling one's own from a twin's
//	leaf.go, flow.go           how large a message, and how many bytes, may be on their way
//	control.go                 looking into streams and changing them, for whoever frees them
//	internal/conn              one connection: socket, stall detection, replies, denials
//	internal/jsapi             JetStream's API, and the cache of streams
//	internal/unpack            the hub's unpacker, behind unpack.go
package jetstream
