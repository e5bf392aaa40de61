package notify

import (
	"context"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
)

// none is the [Transport] of a client that was given no PubSub. It hears
// nothing, and its adds wake nobody.
type none struct{}

// publish notifies on the default channel all the same. An operator's client has
// no PubSub, and the subscribers of a topic that it resumes probably listen there.
func (none) publish(ctx context.Context, r *Router, topics []string) error {
	return notifyOn(ctx, r.db.Pool, DefaultChannel, notesFor(topics)...)
}

func (none) listen(context.Context, *Router, string, time.Duration, func()) (stop func(), err error) {
	return func() {}, nil
}

func (none) inInsert(*Router, string) InsertWakeUp { return InsertWakeUp{} }

func (none) afterAdd(context.Context, *Router, dbwrap.Tx, string, *Deferred) error { return nil }

func (none) afterUnseenCommit(*Router, string) {}
