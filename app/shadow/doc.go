// Package shadow keeps state in step between a hub and its nodes. The hub sets desired
// values for all nodes, for groups and for single nodes, and each node sets reported values.
// Both change in your own transactions, and reach the other end whenever the link is up.
//
// A node that is new, restored or long away ends with exactly the hub's values. It never
// shows half of what one transaction changed.
//
// Inside, each end has an original, which it writes, and a replica of what the other end
// writes. The packages under internal keep those and exchange their differences, the same
// way in both directions. This package joins them to a node. It runs one goroutine for each
// node that a hub has heard of, one that hears of commits, and one that mends damage.
package shadow
