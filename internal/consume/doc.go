// Package consume decides when a topic is worked on, and by whom. Its unit of
// work is the pass: claim a batch, flush it, settle it. What to take is for
// package claim to say, and what a failure means for package rules.
//
// [Consumer.Process] makes one pass. [Consumer.Subscribe] and [Consumer.SubscribePattern]
// leave it to the client's scheduler, which starts workers while there are passes to make.
//
//	pass.go          one pass, from claim to commit; read this first. scope.go is its context
//	mixedpass.go     a pass for several topics of a pattern
//	scheduler.go     which topics get the next pass; read this second
//	feed.go          when one topic wants a pass, and with which others
//	lines.go         the queues in which topics wait for one
//	places.go        which topic gets a place that a detached call has left
//	worker.go        making the passes, and taking in how they went
//	subscription.go  a subscription's start and end
//	run.go           a subscription for every topic that has a flusher
//	pattern.go       which topics are a pattern's, and forgetting the idle ones
//	settings.go      saving a subscription's ttl and archive for each of its topics
//	poller.go        one round trip that looks for work for all idle plain subscriptions
//	discover.go      the same for a pattern
//	pace.go          backing off after failed passes
//	gather.go        pausing between small ones, while the database is busy
//	permits.go       sharing a pool's connections among subscriptions
//	ratelimit.go     a topic's budget of messages
//	rescue.go        freeing what dead and frozen clients have
//	strays.go        finding messages that came by another road, where no claim looks
//	presence.go      telling other clients what this one consumes
//
// # Invariants
//
//   - A topic with work is never left waiting: a wake-up that comes during a pass
//     is kept for the next, and the poll covers one that never comes.
//   - A topic that is backing off, or whose last flush timed out, shares no batch with a healthy one.
//   - Passes leave one connection of their pool free, if it has more than one.
//   - A flush ends with its timeout, its caller, its lease, its session, or a Close
//     that has run out of time. Close alone lets it finish.
//
// # Lock order
//
// A pass takes a permit, and then a connection. It never takes a second connection from
// the pool while it has one. Before the permit it takes Consumer.saving, and later
// presence.registering, and under that rescuer.mu. They are held across statements, and are let go before the permit is taken.
//
// The other locks are short, and are never held across a statement or the user's code.
// poller.mu and the locks of package notify come before scheduler.mu, and the rest after it.
package consume
