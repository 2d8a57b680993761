// Package applied says how a destination notes which messages have had their effect
// there. It knows no system and no store: PostgreSQL keeps the rows in a table, and
// Kafka in a compacted topic.
//
// A record belongs to a scope, such as one route, and is a set of rows. The IDs that an
// outbox makes count up, so one row holds a block of them as ranges. Any other ID has a
// row to itself. All that goes into a row's key or value is a stored format.
package applied

// MaxRows is how many blocks a scope remembers, and also how many single IDs.
// They are counted apart, so that a flood of one kind leaves the other alone.
const MaxRows = 100_000
