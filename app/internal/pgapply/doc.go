// Package pgapply gives each message of a route its effect in a PostgreSQL database
// once. It serves the binary's destination and package app/postgres, which only say how
// messages are written. It knows no settings, and makes no connection.
//
// A transaction has three steps, each one round trip:
//
//  1. Take the scope's lock, and read the record of what was applied. The lock makes a
//     second hub wait, and so the next try waits for a commit whose answer was lost.
//  2. Write the messages that the record lacks.
//  3. Add them to the record, and commit.
//
// A transaction commits whole or not at all. After a failure the messages before the
// failed one are written again. Savepoints would spare that, but cost every message
// time, and over 64 in one transaction slow down the database's other readers.
//
// Nothing of the record is kept in memory, and nothing is left in the session. So the
// database may be restored or reached through a pooler at any time.
package pgapply
