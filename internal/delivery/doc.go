// Package delivery gives a claimed batch to the flusher, and decides what becomes
// of each message in it. Every rule about whether and when a message is retried
// lives here. How a whole subscription slows down is for package consume, which
// goes by the [Ending] that it is told.
//
// [Deliverer.Flush] calls the flusher, once if all goes well. After a failure it
// calls it again on pieces of the batch, to find the message at fault.
// [Delivery.Settle] then has package claim store the result, and commit.
//
//	rules.go      what a flusher's error means for each message, and what to flush next
//	outage.go     telling a bad message from a destination that is down
//	policy.go     how long to wait, and when to give up
//	probation.go  finding a message that crashes the process
//	flush.go      one call of the flusher; flushtx.go is the transaction that it may use
//	each.go       a flusher made of one call per message
//	settle.go     from fates to rows, and the commit
//
// # Invariants
//
//   - A message counts as delivered only if the flusher said so. In doubt it goes back.
//   - Once a message has failed, no later one of its key counts as delivered.
//   - What a flusher wrote through Tx() commits only if every message that it may
//     have written for is gone with the same commit.
//   - A message's fate is logged and observed only after it has committed.
//
// # Lock order
//
// A [Delivery] belongs to one goroutine. FlushContext.mu is held across statements
// on the claim's connection, and no other lock is taken under it. Probation uses
// the session's connection while the claim is open. That cannot deadlock, since the
// claim locks the topic's row only in the round trip that commits it.
package delivery
