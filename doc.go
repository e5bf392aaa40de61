// Package pgoutbox is a transactional outbox for PostgreSQL.
//
// A service that changes its database and then tells another system can crash in between,
// and the two then disagree. With an outbox it writes the message to a table, in the same
// transaction as the change. Both commit or neither does, and the message is delivered
// from the table afterwards, however many tries that takes.
//
// # A service
//
// This is all the setup that most services need. ctx ends when the service is told to
// stop, as one from [os/signal.NotifyContext] does.
//
//	func serve(ctx context.Context, pool *pgxpool.Pool) (err error) {
//		wakeUps, err := pgoutbox.NewPGPubSub(ctx, pool)
//		if err != nil {
//			return err
//		}
//		outbox, err := pgoutbox.New(ctx, pool,
//			pgoutbox.WithPubSub(wakeUps),               // deliver at once, not at the next poll
//			pgoutbox.WithRetry(pgoutbox.RetryPolicy{}), // retry a bad message, then set it aside
//			pgoutbox.WithSlog(slog.Default()),          // show the errors that are retried
//		)
//		if err != nil {
//			return err
//		}
//		defer func() { err = errors.Join(err, outbox.Close(context.Background())) }()
//
//		outbox.AddFlusher("orders", pgoutbox.EachMessage(sendToWarehouse))
//		return outbox.Run(ctx)
//	}
//
// [New] creates the outbox's tables, in a schema of their own, and returns a [Client].
// Any number of clients, in any number of processes, can share those tables. To create
// them in a step of your deploy instead, see [Migrate].
//
// # Adding
//
// A message is a payload of bytes. You add it to a topic, which is a queue with a name of
// your choice, in the transaction that makes your own change:
//
//	return pgx.BeginFunc(ctx, outbox, func(tx pgx.Tx) error {
//		if _, err := tx.Exec(ctx, "UPDATE orders SET paid = true WHERE id = $1", id); err != nil {
//			return err
//		}
//		return outbox.AddMessages(ctx, tx, "orders", []pgoutbox.MessageOpts{{Key: id, Payload: payload}})
//	})
//
// That transaction comes from [Client.Begin], and sends its messages together with the
// COMMIT. [Client.AddMessages] works in any other pgx transaction too, at the cost of one
// round trip. There is [Client.AddMessagesSQL] for database/sql, and the SQL function
// add_message for other languages. [MessageOpts] has all that a message can carry.
//
// # Delivering
//
// A [Flusher] is the code that sends a topic's messages on. [EachMessage] makes one from
// a function:
//
//	func sendToWarehouse(ctx context.Context, msg *pgoutbox.Message) error {
//		return warehouse.Ship(ctx, msg.EventID, msg.Payload)
//	}
//
// [Client.Run] keeps delivering every topic that has a flusher. It takes a batch of
// messages in a transaction, which keeps them from every other client, and calls the
// flusher. That call is a flush. If it succeeds, the transaction removes the messages and
// commits. [Client.Subscribe] does the same for one topic, and [Client.ProcessMessages]
// for one batch.
//
// When a topic is empty, the client polls it every five seconds. With [WithPubSub], each
// commit also sends a wake-up, and delivery starts within milliseconds.
//
// After a crash in the middle of a flush, the batch is still there, and is flushed again.
// So delivery is at least once: nothing is lost, but a message can arrive twice. Each has
// an event id, a UUID that never changes, by which a receiver can recognize the repeat.
//
// A topic has one flusher. To send it to several places, copy it with [Client.FanOut].
//
// # Typed events
//
// If a topic's payloads are JSON, declare their type once with a [JSONTopic]:
//
//	const payments pgoutbox.JSONTopic[Payment] = "payments"
//
//	payments.Handle(outbox, func(ctx context.Context, paid Payment, _ *pgoutbox.Message) error {
//		return sendReceipt(ctx, paid)
//	})
//
//	return pgx.BeginFunc(ctx, outbox, func(tx pgx.Tx) error {
//		return payments.Add(ctx, outbox, tx, Payment{ID: id}, pgoutbox.MessageOpts{Key: id})
//	})
//
// # Order
//
// A message's key says what it is about, such as one order or one customer. A topic's
// messages with the same key are delivered in order, however many clients deliver it.
// Those with different keys, or with none, may be delivered side by side.
//
// If a whole topic must be in order, make it exclusive with [WithExclusive]. One client
// then holds its lease, the right to deliver it, and the others stand by to take over.
//
// # Failure
//
// When a message fails, it is tried again after a delay that grows each time. The later
// messages of its key wait for it, and other keys go on. After its last attempt it
// becomes a dead letter: it is set aside with its error, and its key moves on.
// [Client.ListDead] shows dead letters, and [Client.RedriveDead] sends them again.
//
// A [RetryPolicy] sets the delays and the number of attempts. Do give one to [WithRetry].
// Without it, a flusher that fails a whole batch gets that same batch for ever. A flusher
// of whole batches can also say which messages failed, with [Failures].
//
// Wrap an error to say what kind of failure it is:
//
//	return pgoutbox.Permanent(cause)     // No retry can succeed: make a dead letter now.
//	return pgoutbox.RetryAfter(cause, d) // Count the attempt, and wait at least d.
//	return pgoutbox.Snooze(cause, d)     // Nothing is wrong: let this key wait d, and count no attempt.
//	return pgoutbox.Unavailable(cause)   // The destination is down: let the topic wait, and count no attempt.
//
// # Many tenants
//
// One key's failures do not delay another key, because new messages go ahead of retries.
// If your keys are tenants, [WithDetachAfter] also keeps a slow one from holding up the
// rest, and [WithFairKeys] does so for one that adds a burst.
//
// Or give each tenant a topic, which can then be paused or limited ([WithRateLimit]) by
// itself. One subscription delivers all the topics that match a pattern, new ones
// included:
//
//	return outbox.SubscribePattern(context.WithoutCancel(ctx), "tenant.*", flusher,
//		pgoutbox.WithStop(ctx.Done())) // When ctx ends, finish the flushes and return nil.
//
// # Scheduling
//
// A message with a Delay or a DeliverAt stays in the database until it is due:
//
//	reminder := pgoutbox.MessageOpts{Payload: payload, DeliverAt: dayBefore, ReplaceKey: bookingID}
//
// Its ReplaceKey is a name. Adding another message with that name replaces it, and
// [Client.Cancel] removes it, both as part of your transaction. A message can also have a
// Priority, and a topic a time after which its messages expire: see
// [WithTopicExpiration].
//
// # Exactly-once writes
//
// A flusher that writes to the same database can use the transaction that removes its
// messages. Both then commit together, so each write takes effect exactly once:
//
//	func countVote(ctx context.Context, msg *pgoutbox.Message) error {
//		tx, err := pgoutbox.TxFromContext(ctx)
//		if err != nil {
//			return err
//		}
//		_, err = tx.Exec(ctx, "UPDATE polls SET votes = votes + 1 WHERE id = $1", msg.Key)
//		return err
//	}
//
// A receiver with a PostgreSQL of its own gets the same from [Client.HandleOnce], which
// remembers the event ids that it has seen. And on the way in, a message's DedupKey keeps
// a repeated request from adding it twice.
//
// # Shutting down
//
// When its context ends, Run starts no more flushes, and waits for those under way. So a
// clean shutdown repeats no message. Then stop whatever still adds messages, call
// [Client.Close], and close the pool last. Close also hands any exclusive topic over to
// another client at once.
//
// # Operating
//
// Run retries errors and does not return them, so watch for trouble in these ways:
//   - [Client.Stats] counts what is waiting in each topic, with a [Finding] for whatever
//     is wrong and what to do about it.
//   - [Client.Health] says whether this client is working, and [Client.HealthHandler]
//     serves that as a readiness probe.
//   - [WithObserver] feeds metrics and traces.
//
// [Client.Pause] stops a topic while its destination is repaired. [Client.Find] says
// where an event is, and [Client.Erase] removes it for good. If a topic keeps its
// delivered messages ([WithTopicArchive]), [Client.Replay] sends them again.
//
// # Testing
//
// Test against a real PostgreSQL. The package outboxtest shows what a transaction has
// added, and delivers a topic with no subscriber and no sleep:
//
//	outboxtest.RequirePayloads(t, outboxtest.Drain(t, outbox, "orders"), `{"id":"order-1"}`)
//
// Code that must be tested with no database can take the interface [Outbox].
//
// # Other packages
//
// Under destinations are ready-made flushers for Kafka, NATS, RabbitMQ, Redis and webhooks:
//   - [github.com/pgoutbox/pgoutbox/destinations/kafka]
//   - [github.com/pgoutbox/pgoutbox/destinations/nats]
//   - [github.com/pgoutbox/pgoutbox/destinations/rabbitmq]
//   - [github.com/pgoutbox/pgoutbox/destinations/redis]
//   - [github.com/pgoutbox/pgoutbox/destinations/webhook]
//
// These help to run and to test a service:
//   - [github.com/pgoutbox/pgoutbox/outboxotel] reports to OpenTelemetry.
//   - [github.com/pgoutbox/pgoutbox/dashboard] is a set of web pages to mount on your server.
//   - [github.com/pgoutbox/pgoutbox/outboxtest] has the helpers for tests.
//   - [github.com/pgoutbox/pgoutbox/cmd/pgoutbox] offers the operations from a terminal. It
//     also has a relay, which delivers topics to those destinations with no Go to write.
package pgoutbox
