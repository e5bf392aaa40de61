package pgoutbox

import (
	"context"

	"github.com/pgoutbox/pgoutbox/internal/operate"
)

// Erase deletes for good every message that [Client.Find] would find, and says how many.
// Use it when a customer asks to be forgotten. The later messages of their keys go on.
//
// If a flush or a detached call has a match, Erase waits for it, and then erases what is
// left: a retry, a dead letter, an archived message, or the copies of a fan-out. So too with
// a redrive or a replay. Once it has returned nil, no match is left that was committed
// before the call, and no copy of one. Stop the producers first: a later message may stay.
//
// To forget an event, go by its id, key or header. A message's error and state change as it is
// worked on. So a filter with Error, or with only some of the pending states, takes just
// the messages that match as Erase comes to them, and not what a flush makes of one.
//
// The filter must name an event id, a key, a header or an error, or else both a topic and
// its states. Any other is refused with [ErrEmptyFilter], so a customer's id that is empty
// by mistake cannot erase a whole topic. Limit and After must not be set, and Progress gets
// no cursor. The work commits in steps, so after an error the count says how far it came,
// and it is safe to call Erase again.
//
// It cannot reach what was delivered, backups, the write-ahead log, or deleted rows that
// vacuum has not yet cleared. For dedup keys, see [Client.EraseDedupKeys].
func (c *Client) Erase(ctx context.Context, f FindFilter) (int64, error) {
	return c.operator.Erase(ctx, f.internal())
}

// CountErasable returns how many messages [Client.Erase] would take, and refuses the same filters.
func (c *Client) CountErasable(ctx context.Context, f FindFilter) (int64, error) {
	return c.operator.CountErasable(ctx, f.internal())
}

// DedupFilter picks the dedup keys that the outbox remembers. See [MessageOpts].
type DedupFilter struct {
	// Topic, if set, leaves out the keys of other topics.
	Topic string
	// Key is a whole dedup key, and Prefix the start of any number. Set one of them.
	Key, Prefix string
}

// EraseDedupKeys forgets the dedup keys that match, and says how many. A dedup key is kept
// apart from its message, for the time of [WithDedupWindow], so [Client.Erase] leaves it.
// Once it is forgotten, a repeat of its message is added like a new one.
//
// It spares a key that an open transaction is adding. It commits in steps, so after an
// error the count says how far it came.
func (c *Client) EraseDedupKeys(ctx context.Context, f DedupFilter) (int64, error) {
	return c.operator.EraseDedupKeys(ctx, operate.DedupFilter(f))
}
