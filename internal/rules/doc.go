// Package rules decides what a failure means. It has no database, clock or
// goroutine: it is told the time and what the flusher said, and answers. So a
// simulation can run days of traffic through it in a moment.
//
// It never guesses whether the destination is down, since a few bad keys look just
// the same. It answers four questions instead, each by itself:
//
//	topic.go   What goes next? Messages that were never tried. Retries get a bounded share.
//	batch.go   What steps aside? Each message that failed by itself, or was in a flush that timed out.
//	batch.go   Who slows down? The topic, if no message is named. Otherwise only the retries.
//	charge.go  Who is charged? While nothing is delivered, one message per step.
//
// sizes.go says how much a pass takes, and shares.go how slow calls share the concurrency.
// unsettled.go shrinks a batch that keeps being lost before its commit.
//
// One pass uses them in this order: [Topic.Plan], [Batch.Run], [Batch.Decide] and
// [Topic.Record].
//
// # Invariants
//
//   - A message counts as delivered only if the flusher said so.
//   - Once a message has not gone, no later one of its key counts as delivered.
//   - A named failure never delays a message that has not been tried, unless that
//     is of the same key.
//
// The package has no locks. Its caller guards a [Topic] that several passes share.
package rules
