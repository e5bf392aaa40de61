// Package pgoutbox is a transactional outbox for PostgreSQL.
//
// A service that changes its database and then tells another system can crash in
// between, and the two then disagree. With an outbox it writes the message to a
// table, in the same transaction as the change. Both commit or neither does, and the
// message is delivered from the table afterwards, however many tries that takes.
//
// # Adding
//
// [New] creates the outbox's tables and returns a [Client]. [Client.AddMessages]
// stores messages in your pgx transaction, under a topic: any name that you choose
// for a stream of messages with one destination. [Client.AddMessagesSQL] does the
// same for database/sql, and the SQL function add_message for any language.
// [MessageOpts] sets a message's key, headers, delay, priority and dedup key.
//
// A delayed message can have a name, its ReplaceKey. Adding another with that name moves
// it, and [Client.Cancel] removes it, both as part of your transaction.
//
// An add takes one round trip. In a transaction from [Client.Begin] it takes none,
// since the messages go together with the COMMIT.
//
// # Delivering
//
// A [Flusher] is the code that sends a topic's messages on. Give it to
// [Client.AddFlusher]. [EachMessage] makes one from a function, and the packages
// under destinations have ones for brokers and webhooks.
//
// Delivery goes in passes. A pass claims a batch of messages, so that no other
// consumer gets them, flushes it, and removes it, all in one transaction.
// [Client.Subscribe] makes passes for as long as your service runs, and
// [Client.ProcessMessages] makes one. [Client.SubscribePattern] serves every topic
// whose name matches, as when each tenant has its own.
//
// After a crash in mid-pass the batch is simply still there, and is flushed again.
// So delivery is at least once. Receivers recognize a repeat by its event id, and
// [Client.HandleOnce] does that for one that has PostgreSQL.
//
// An idle subscriber polls for new messages. With [WithPubSub] and [NewPGPubSub],
// each commit also sends it a wake-up, and it starts at once.
//
// # Order
//
// Messages that have the same key are delivered in order, however many consumers
// there are. Different keys go side by side.
//
// A topic can also be exclusive: see [WithExclusive]. One client then holds its lease
// and delivers it in order across keys too, while the others stand by to take over.
//
// # Failure
//
// By default, an error for a whole batch leaves it in the topic, to be tried again.
// With [WithRetry], or with [EachMessage], the failing message is singled out and
// retried after growing delays. Its key waits for it. When it runs out of attempts
// it becomes a dead letter, which is kept for a person to look at with
// [Client.ListDead], and to send again with [Client.RedriveDead].
//
// A flusher can say which messages failed with [Failures], and what kind of failure
// it was with [Permanent], [RetryAfter], [Snooze] and [Unavailable].
//
// One key's trouble does not delay another. New messages go ahead of retries, however
// many there are. For keys that are slow there is [WithDetachAfter], and for keys that
// send bursts [WithFairKeys].
//
// # Operating
//
// [Client.Stats] shows what is waiting in each topic, with a [Finding] for whatever is
// wrong, and [Client.Health] whether this client is working. [Client.Find] says where an
// event is, and [Client.Erase] removes it for good. [WithObserver] feeds metrics and traces.
// The command pgoutbox offers the same from a terminal, and as a dashboard.
//
// Call [Client.Close] when your service stops, so that the flushes under way finish
// and nothing is repeated.
package pgoutbox
