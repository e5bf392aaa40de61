package pgoutbox

import (
	"context"

	"github.com/pgoutbox/pgoutbox/internal/operate"
)

// Erase deletes for good every message that [Client.Find] would find, and returns how
// many. Use it when a customer asks to be forgotten. The later messages of their keys go
// on.
//
// The filter must name an event id, a key, a header or an error, or else both a topic and
// its states. Any other is refused with [ErrEmptyFilter], so a customer's id that is
// empty by mistake cannot erase a whole topic. Limit and After must not be set, and
// Progress gets no cursor.
//
// A matching message may be in the middle of being delivered, redriven or replayed. Erase
// waits for that to end, and then erases whatever came of it: a retry, a dead letter, an
// archived message, or the copies of a fan-out. So once it has returned nil, no matching
// message that was committed before the call is left, and no copy of one. A message that
// is added during the call may stay, so stop adding that customer's first.
//
// That promise holds if you pick by event id, key or header, which never change. A
// message's error and state do change as it is worked on. So a filter with Error, or with
// only some of the pending states, erases just the messages that match at the moment when
// Erase reads them.
//
// The work takes several transactions. After an error, the count says how many were
// erased, and it is safe to call Erase again.
//
// Erase cannot reach what was sent to a destination, backups, the write-ahead log, or
// deleted rows that vacuum has not yet cleared. For dedup keys, see
// [Client.EraseDedupKeys].
func (c *Client) Erase(ctx context.Context, f FindFilter) (int64, error) {
	return c.operator.Erase(ctx, f.internal())
}

// CountErasable returns how many messages [Client.Erase] would delete, so that you can
// ask a person first. It refuses the same filters.
func (c *Client) CountErasable(ctx context.Context, f FindFilter) (int64, error) {
	return c.operator.CountErasable(ctx, f.internal())
}

// DedupFilter picks from the dedup keys that the outbox remembers: see
// [MessageOpts.DedupKey].
type DedupFilter struct {
	// Topic, if set, leaves out the keys of other topics.
	Topic string
	// Key picks one dedup key, and Prefix all that start with it. Set exactly one of the
	// two.
	Key, Prefix string
}

// EraseDedupKeys forgets the dedup keys that match, and returns how many. Use it if your
// dedup keys hold personal data. They are kept apart from their messages, for the time of
// [WithDedupWindow], so [Client.Erase] leaves them. Once a key is forgotten, a repeat of
// its message is added like a new one.
//
// It leaves a key that an open transaction is adding. It works in several transactions,
// so after an error the count says how many were erased.
func (c *Client) EraseDedupKeys(ctx context.Context, f DedupFilter) (int64, error) {
	return c.operator.EraseDedupKeys(ctx, operate.DedupFilter(f))
}
