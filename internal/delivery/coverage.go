package delivery

import (
	"errors"
	"slices"

	"github.com/pgoutbox/pgoutbox/internal/rules"
	"github.com/pgoutbox/pgoutbox/internal/verdict"
	"github.com/pgoutbox/pgoutbox/sqlc"
)

// An error that names messages says that all others are delivered. But a middleware
// stands between an [Each] and the outbox. It may have given the Each only part of
// the batch, or may drop its error. So an Each also tells the flush itself what it did.

// eachNotes is what the Each runs of one flush have told it. FlushContext.mu guards it.
type eachNotes struct {
	// intactRuns counts those that had the flush's own context and messages.
	intactRuns int
	// lastErr is the error of the last run that had one.
	lastErr error
	// sent says, of each message that a run was given, whether it was delivered. It
	// is nil while every run was given exactly the flush's messages.
	sent map[int64]bool
	// open has the positions that were left without a result, with their calls if any.
	open map[int]*call
	// tangled says that a run began while another had left messages open.
	tangled bool
	// completeErr is not from an Each, but from [NamesAllUndelivered].
	completeErr error
}

// gave reports whether err is that of an Each, wrapped or not.
func (n *eachNotes) gave(err error) bool { return n.lastErr != nil && errors.Is(err, n.lastErr) }

// keptTopicsApart reports whether err is from a flusher that is known to skip a key only in the topic where it failed.
func (n *eachNotes) keptTopicsApart(err error) bool {
	return n.gave(err) || n.completeErr != nil && errors.Is(err, n.completeErr)
}

// eachStart is how a run of an Each stands to its flush.
type eachStart struct {
	// exact says that it has the flush's own messages, in their order.
	exact bool
	// refused says that it must make no call, as that could overtake a detached one.
	refused bool
	// topics has each message's topic by its id, if the batch mixes topics. The field
	// of the message will not do, as a middleware may have changed it.
	topics map[int64]string
	// detaching is set if calls may be detached.
	detaching *detachingRun
}

func (f *FlushContext) eachStarting(msgs []*sqlc.Message, detaches bool) (start eachStart) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.finished {
		return start
	}
	d := f.delivery
	start.exact, start.topics = f.isExactly(msgs), f.topicsByID()
	if len(f.each.open) > 0 {
		start.refused, f.each.tangled = true, true
	}
	if !detaches || d.Calls == nil || d.Calls.off.Load() || d.Batch.Exclusive || f.tx != nil {
		return start
	}
	inPiece := make(map[int64]int, len(f.piece))
	for _, i := range f.piece {
		inPiece[d.Batch.Rows[i].ID] = i
	}
	origins := make(map[int64]origin, len(msgs))
	for _, msg := range msgs {
		if i, ok := inPiece[msg.ID]; ok && d.Batch.Rows[i].Key == msg.Key {
			row := &d.Batch.Rows[i]
			origins[msg.ID] = origin{position: i, key: slowKeyOf(row), retry: row.Group == rules.Retries}
		}
	}
	if len(origins) < len(msgs) {
		return start // A middleware has made messages of its own.
	}
	d.bindCalls()
	start.detaching = &detachingRun{calls: d.Calls, ends: d.CallsEndWith, origins: origins}
	return start
}

// isExactly reports whether msgs are the flush's own messages, in their order. It needs the lock.
func (f *FlushContext) isExactly(msgs []*sqlc.Message) bool {
	rows := f.delivery.Batch.Rows
	return slices.EqualFunc(f.piece, msgs, func(i int, msg *sqlc.Message) bool { return rows[i].ID == msg.ID && rows[i].Key == msg.Key })
}

// topicsByID returns nil unless the batch mixes topics. It needs the lock.
func (f *FlushContext) topicsByID() map[int64]string {
	d := f.delivery
	if d.Parts == nil {
		return nil
	}
	topics := make(map[int64]string, len(f.piece))
	for _, i := range f.piece {
		topics[d.Batch.Rows[i].ID] = d.Batch.Rows[i].Topic
	}
	return topics
}

// eachEnded records what a run returned.
func (f *FlushContext) eachEnded(run *eachRun, msgs []*sqlc.Message, exact, intact bool, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if intact {
		f.each.intactRuns++
	}
	if err != nil {
		f.each.lastErr = err
	}
	if exact || f.finished {
		return
	}
	if f.each.sent == nil {
		f.each.sent = map[int64]bool{}
	}
	named, _ := verdict.Failed(err)
	stopped := map[topicKey]bool{}
	for _, msg := range msgs {
		_, failed := named[msg.ID]
		key := run.keyOf(msg)
		f.each.sent[msg.ID] = !failed && !stopped[key]
		stopped[key] = !f.each.sent[msg.ID] && rules.InOrder(msg.Key, run.exclusive)
	}
}

// noteOpen records a message that has no result. It reports false if the flush is
// over, as it is when a middleware has stopped waiting for its flusher.
func (f *FlushContext) noteOpen(position int, running *call) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.finished {
		return false
	}
	if f.each.open == nil {
		f.each.open = map[int]*call{}
	}
	f.each.open[position] = running
	return true
}

// honoursOpen reports whether a flush that returned err can be settled with the
// messages that were left open. It must name them, and must have made no writes for them.
func (f *FlushContext) honoursOpen(err error) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.each.open) == 0 {
		return true
	}
	named, _ := verdict.Failed(err)
	for i := range f.each.open {
		if verdict.Of(named[f.delivery.Batch.Rows[i].ID]).Call == 0 {
			return false
		}
	}
	return f.tx == nil && !f.each.tangled
}

// unsent lists the messages of p that err takes for delivered, though no Each sent
// them. One that a middleware left out on purpose looks the same, and comes again too.
// Only a later message of its key that was sent shows that it was not just left for later.
func (d *Delivery) unsent(p rules.Piece, notes *eachNotes, err error) (unsent map[int]bool) {
	if notes.sent == nil || !notes.gave(err) {
		return nil
	}
	unsent = map[int]bool{}
	passed := map[topicKey]bool{}
	for _, i := range slices.Backward(p) {
		row := &d.Batch.Rows[i]
		sent, given := notes.sent[row.ID]
		key := topicKey{row.Topic, row.Key}
		unsent[i] = !sent && (given || !passed[key])
		passed[key] = passed[key] || sent && row.Key != ""
	}
	return unsent
}
