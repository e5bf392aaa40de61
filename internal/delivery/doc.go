// Package delivery gives a claimed batch to the flusher, and has package claim
// store what became of it. Package rules says what to flush, and what each failure
// means. This one does everything that needs a clock, a goroutine or the database.
//
// [Deliverer.Flush] calls the flusher, once if all goes well. [Delivery.Settle]
// then stores the result, and commits.
//
//	flush.go      one call of the flusher; flushtx.go is the transaction that it may use
//	settle.go     the commit; place.go turns fates into rows
//	mixed.go      all that for a batch of several topics
//	topic.go      what is remembered from one batch to the next
//	crashes.go    finding a message that crashes the process; suspects.go stores what is found
//	each.go       a flusher made of one call per message
//	coverage.go   what such a flusher tells the flush, past any middleware
//	detach.go     not waiting for its slow calls; calls.go keeps count of them
//	handover.go   storing the result of a call that has outlived its batch
//	lease.go      keeping such a call's key held while the client has no session
//
// # Invariants
//
//   - A message counts as delivered only if the flusher said so. In doubt it goes back.
//   - Once a message has failed, no later one of its key counts as delivered.
//   - What a flusher wrote through Tx() commits only if every message that it may
//     have written for is gone with the same commit.
//   - A detached call runs only while its message is stored as that call's, or is
//     still in its batch. If the batch does not commit, the call is cancelled.
//   - A message's fate is logged and observed only after it has committed.
//
// # Lock order
//
// A [Delivery] belongs to one goroutine. FlushContext.mu is held across statements
// on the claim's connection. Suspects are
// recorded on the session's connection while the claim is open. That cannot deadlock, since
// the claim locks the rows that this needs only in the round trip that commits it.
//
// Calls.settling is held across a short transaction on a pooled connection, which
// needs no permit since it never waits for the user's code. Topic.mu and Calls.mu
// are taken last, and never together.
package delivery
