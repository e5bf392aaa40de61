// Package consume decides when a topic is worked on, and by whom. Its unit of
// work is the pass: claim a batch, flush it, settle it. What to take is for
// package claim to say, and what a failure means for package rules.
//
// [Consumer.Process] makes one pass. [Consumer.Subscribe] runs workers, each a
// loop of passes that sleeps while there is nothing to do.
//
//	pass.go          one pass, from claim to commit; read this first
//	subscription.go  the workers' loop
//	alarm.go         what a worker sleeps on: wake-ups from package notify, due times, polls
//	poller.go        one query that looks for work for all idle subscriptions
//	pace.go          backing off after failed passes, and pausing between small ones
//	permits.go       sharing a pool's connections among topics
//	ratelimit.go     a topic's budget of messages
//	rescue.go        freeing what dead and frozen clients have
//	strays.go        finding messages that came by another road, where no claim looks
//	presence.go      telling other clients what this one consumes
//
// # Invariants
//
//   - A subscription with work is never left asleep: a wake-up that comes during a
//     pass is kept for the next sleep, and the poll covers one that never comes.
//   - Passes leave one connection of their pool free, if it has more than one.
//   - A flush ends with its timeout, its caller, its lease, its session, or a Close
//     that has run out of time. Close alone lets it finish.
//
// # Lock order
//
// A pass takes pace.turn if it is a probe, rateLimit.turn, a permit, and then a
// connection. It never takes a second connection from the pool while it has one.
// Before the permit it takes presence.registering, and under that rescuer.mu. Both are
// held across statements, and are let go before the permit is taken.
//
// The other locks are short, and are never held across a statement or the user's
// code. None of them is taken under another.
package consume
