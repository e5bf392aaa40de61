// Package claim takes a batch of messages from a topic and stores what became
// of them, in one transaction. It knows the tables and their locks. It knows
// nothing of flushers: package rules decides, and this one takes and stores.
//
// A claim deletes its rows at once, and keeps them in memory. COMMIT therefore
// acknowledges the batch, and a rollback or a crash puts it back. In order:
//
//   - survey.go begins the transaction and reads what the topic has ready, with glance.go.
//     provisional.go starts again if a producer that the floors ignored has ended.
//   - take.go takes rows, with slots.go for those that have an order to keep,
//     holds.go for those behind a hold, retries.go for those that have failed,
//     fair.go for equal shares, and byid.go for a claim of given ids.
//   - mixed.go does both for several topics at once.
//   - row.go reads the rows, and buffer.go has the memory for them. passed.go lifts
//     the floors past them.
//   - savepoint.go lends the transaction to the flusher, and watch.go looks after it
//     while the flusher does not use it.
//   - settle.go stores again the rows that are not simply gone, and commits. retake.go
//     spares it those that go back as they were, calls.go is for detached calls,
//     and troubles.go for what is stored about the topic itself.
//
// When a message of a key is to be retried, it moves to the table waiting, and its
// key gets a row in the table holds. The key's later messages stay where they are until a
// claim meets them. That claim parks them: it moves them behind the hold,
// without delivering them.
//
// # Invariants
//
//   - A row that was taken is acknowledged, or stored again, or rolled back.
//   - Only a claim that has locked a slot takes from it, or makes or removes the
//     holds of its keys. It reads the slot in a later statement than the one that
//     locked it, and skips no row there. That is what keeps a key in order.
//   - A hold becomes released or slow only together with a new due time.
//     Otherwise it could lie below the floor of the rows that have never failed.
//   - A claim under a lease commits only if its fencing token is still the topic's.
//   - No claim reads below its topic's floors, so it costs one batch however
//     many deleted rows lie before them.
//
// # Lock order
//
// In PostgreSQL: the gate, the tags, slots and rows of messages, the topic's troubles,
// rows of holds, and last the topic's row. See [Locks]. Slots are only ever tried, and
// rows outside slots are skipped if locked, so two claims never wait for each other.
//
// In Go the package has no locks. A [Topic] is safe for concurrent use, and a
// [Claim] belongs to one goroutine at a time.
package claim
