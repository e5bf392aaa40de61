// Package notify carries wake-ups: it tells a sleeping subscription that its
// topic may have work, when some other code has just given it some.
//
// Each client has a [Router]. Adds, retries and an operator's actions tell the
// router, and subscriptions listen to it. The SQL function add_message notifies by
// itself. owed.go is for a transaction whose commit the library sees. Between processes the router uses a [Transport]:
//
//   - postgres.go is our own, on LISTEN and NOTIFY, with listener.go to receive,
//     probe.go to find out whether it can, and followup.go to send after a commit.
//     repeat.go and hush.go spare the producers of a busy topic their part in that.
//   - custom.go is a PubSub of the user's.
//   - none.go is for a client that has neither.
//
// patterns.go has how each of them hears all the topics that match a pattern.
//
// A new way to carry wake-ups is a new Transport. A new reason to wake is a
// call of [Router.Announce]. Timers and polling, which wake a subscription when
// nobody has told it anything, are in package consume.
//
// # Invariants
//
//   - A wake-up is only a hint. It may be lost, repeated or needless, and no
//     message depends on one, because subscriptions also poll.
//   - The wake-up for an added message is sent after its commit, whatever was sent before.
//   - Nothing here makes a producer wait for another, or for a subscriber.
//
// # Lock order
//
// repeater.sending, then followUp.checking, then followUp.mu. repeater.sending, then repeater.mu.
// courier.sending, then courier.mu or whatever a transport takes. The other locks are taken alone. A
// subscription's wake function runs under Router.mu or listener.mu, so it must
// not block or call back into this package.
package notify
