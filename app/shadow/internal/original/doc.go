// Package original keeps the half of a shadow that this end writes, and reads from it
// the batches that bring a replica up to date. It works in the caller's transaction,
// and knows no link.
//
// Values belong to a target. A node's view lays its own target over those of its groups,
// and those over the target all. A node's reports are a single target.
//
// Each change of a key takes the next number, and a target's index lists its keys by
// their latest number. So a reader that follows the index meets each key once, however
// often it changed, and meets it again if it changes meanwhile. A reader that reaches the
// end within one snapshot therefore has exactly the values of that snapshot.
//
// A removed key stays as a tombstone, so that replicas hear of it. The oldest tombstones
// give way to the quota and raise their target's floor. A replica that is below a floor,
// or whose revision this store never had, gets the whole set.
//
// A node's membership of a group is an entry of the node's target, under a key that no
// user can have. A reader that meets it in the index goes through the group's keys.
package original
