// Package bridge is the frame for the binary's destinations and sources. Each
// system has a package below this one, which implements [Destination] or [Source]
// and knows no store, no link and no settings file.
//
// The frame holds what all systems share: an outage counts as no attempt and is
// named, a source's position commits with its messages, and a full outbox makes a
// source wait. Package bridgetest holds every system to the same rules.
package bridge
