package redis

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	goredis "github.com/redis/go-redis/v9"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/internal/send"
)

// append sends one round: in one transaction, or in one for each stream if they are sharded.
// Redis does not look inside an entry, so no message is ever at fault.
func (f *Flusher) append(ctx context.Context, parcels []*send.Parcel) error {
	if !f.sharded.Load() {
		unsent, err := f.appendTogether(ctx, parcels)
		if !goredis.HasErrorPrefix(err, "CROSSSLOT") {
			return pgoutbox.Unavailable(err)
		}
		f.sharded.Store(true)
		parcels = unsent
	}
	return f.appendApart(ctx, parcels)
}

// appendTogether appends the parcels in a transaction. It returns those that it has not settled, and why.
func (f *Flusher) appendTogether(ctx context.Context, parcels []*send.Parcel) (unsent []*send.Parcel, err error) {
	stream := parcels[0].Target
	// If the user may not use MULTI, Redis runs the commands after it anyway, and the
	// client reports them all as failed. Each retry would append the batch once more.
	if f.denied.Load() {
		if err := appendNothing(ctx, f.client.TxPipeline(), stream); deniesCommand(err) {
			return parcels, err
		}
	}
	unsent, err = f.transact(ctx, parcels)
	// One forbidden stream aborts the whole transaction, so the others go again without it.
	for goredis.IsExecAbortError(err) && 0 < len(unsent) && len(unsent) < len(parcels) {
		parcels = unsent
		unsent, err = f.transact(ctx, parcels)
	}
	f.denied.Store(deniesCommand(err))
	if goredis.IsReadOnlyError(err) {
		// The primary has become a replica. The client drops a connection that answers
		// READONLY, and so finds the new primary, but not if that was in a transaction.
		_ = appendNothing(ctx, f.client.Pipeline(), stream)
	}
	return unsent, err
}

// appendNothing makes a write that meets the same checks as any other, and then
// fails, because no entry may have its id. It goes through a pipeline, since the client
// keeps separate connections for those.
func appendNothing(ctx context.Context, pipe goredis.Pipeliner, stream string) error {
	pipe.XAdd(ctx, &goredis.XAddArgs{Stream: stream, ID: "0-0", Values: []any{"payload", ""}})
	_, err := pipe.Exec(ctx)
	return err
}

// transact appends the parcels, and settles those that were stored or whose stream is at
// fault. It returns the others, and why they were not stored.
func (f *Flusher) transact(ctx context.Context, parcels []*send.Parcel) (unsent []*send.Parcel, cause error) {
	tx := f.client.TxPipeline()
	replies := make([]*goredis.StringCmd, len(parcels))
	for i, p := range parcels {
		replies[i] = tx.XAdd(ctx, &goredis.XAddArgs{
			Stream: p.Target, MaxLen: f.maxLen, Approx: true, Values: fields(p.Message),
		})
	}
	_, execErr := tx.Exec(ctx)
	for i, reply := range replies {
		switch err := reply.Err(); {
		case err == nil && reply.Val() != "":
			parcels[i].Settle(nil)
		case blamesStream(err):
			parcels[i].Settle(send.TargetDown(err))
		default:
			unsent = append(unsent, parcels[i])
			if cause == nil || goredis.IsExecAbortError(cause) {
				// EXECABORT says only that some command was refused, not why.
				cause = cmp.Or(err, execErr)
			}
		}
	}
	return unsent, cause
}

// blamesStream reports whether an XADD failed for a reason that other streams do not share.
func blamesStream(err error) bool {
	return goredis.HasErrorPrefix(err, "WRONGTYPE") || goredis.HasErrorPrefix(err, "The stream has exhausted") ||
		goredis.IsPermissionError(err) && !deniesCommand(err)
}

// deniesCommand reports whether the access rules refuse a command as such, and not just
// its key. Both are NOPERM, and only the text tells them apart.
func deniesCommand(err error) bool {
	return goredis.IsPermissionError(err) && !strings.Contains(err.Error(), "permissions to access")
}

// fields returns names and values in turn, in the form that go-redis takes.
func fields(msg *pgoutbox.Message) []any {
	values := make([]any, 0, 8+2*len(msg.Headers))
	values = append(values, "event_id", msg.EventID.String(), "topic", msg.Topic, "payload", msg.Payload)
	if msg.Key != "" {
		values = append(values, "key", msg.Key)
	}
	if len(msg.Headers) > 0 {
		for _, name := range slices.Sorted(maps.Keys(msg.Headers)) {
			values = append(values, "header:"+name, msg.Headers[name])
		}
	}
	return values
}
