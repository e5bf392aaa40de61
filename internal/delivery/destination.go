package delivery

import (
	"context"

	"github.com/pgoutbox/pgoutbox/sqlc"
)

// The outbox cannot trust a user's flusher to tell the same key in two topics apart, so after
// a failure it sends that key's messages again in all of them. The library's own destinations
// do tell them apart. These two functions let them do so safely, and spare them the repeats.

// TrueTopics returns a function that is the same for two messages of ctx's flush only if they
// are of one topic, whatever a middleware has written into them. It returns nil outside a flush.
func TrueTopics(ctx context.Context) func(*sqlc.Message) string {
	f := flushOf(ctx)
	if f == nil {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.finished {
		return nil
	}
	topics := f.topicsByID()
	return func(msg *sqlc.Message) string { return topics[msg.ID] }
}

// NamesAllUndelivered tells ctx's flush that err names every one of msgs that was not delivered.
// That counts only if msgs is the whole flush, and the flush goes on to return err.
func NamesAllUndelivered(ctx context.Context, msgs []*sqlc.Message, err error) {
	f := flushOf(ctx)
	if f == nil || err == nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.finished && f.isExactly(msgs) {
		f.each.completeErr = err
	}
}
