// Package heap keeps the memory of a process with a NATS server from growing with
// the bytes that pass through it. It measures and changes the whole process, so
// only the binary uses it.
//
// The server reads and writes streams in blocks of 8 MiB. It holds on to them in
// two ways, and has a setting for neither.
//
// A block that was only read goes through a weak pointer, a cleanup and a pool.
// That takes three collections, during which it counts as live. By default Go lets
// a heap double between collections, so each would put the next further off.
// [Pace] prevents that.
//
// A block that was read while it was being written stays for ten seconds, whatever
// the collector does. A [Brake] bounds what is written in that time.
//
// Neither is a limit on the heap. Both tell blocks and payloads, which hold no
// pointers, from the memory that a hub of thousands of nodes needs.
package heap
