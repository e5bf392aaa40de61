package produce

import (
	"context"
	"fmt"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
	"github.com/pgoutbox/pgoutbox/internal/support/limits"
)

// A message with a replace key is an ordinary delayed one, and the table replace_keys points at it.
// The SQL function move_replace_key does the work, so producers in Go and in SQL share its locks.

// Cancel removes in tx the waiting message that has the key. The topic's name has been checked.
func (p *Producer) Cancel(ctx context.Context, tx dbwrap.Tx, topic, replaceKey string) (found bool, err error) {
	problem := limits.TextProblem("replace key", replaceKey, limits.Key)
	if replaceKey == "" {
		problem = "the replace key must not be empty"
	}
	if problem != "" {
		return false, errs.Topic(topic, "cancel", fmt.Errorf("%w: %s", errs.ErrInvalidMessage, problem))
	}
	if tx == nil {
		return false, errs.Topic(topic, "cancel", errs.ErrNoTransaction)
	}
	// A [Tx] sends its adds before this, as before any statement.
	found, err = p.DB.Schema.On(tx).Cancel(ctx, topic, replaceKey)
	p.DB.NoticeInTx(tx, err)
	return found, errs.Topic(topic, "cancel", err)
}

// addScheduled runs AddScheduled, or its costlier form if some of the rows have a replace key.
func (in inserter) addScheduled(ctx context.Context, rows []row, p dbsqlc.AddScheduledParams) (dbsqlc.AddScheduledRow, error) {
	keys := column(rows, "", func(r *row) (string, bool) { return r.ReplaceKey, r.ReplaceKey != "" })
	if len(keys) == 0 || in.keysLater {
		return in.queries.AddScheduled(ctx, p)
	}
	added, err := in.queries.AddReplacing(ctx, dbsqlc.AddReplacingParams{
		Topic: p.Topic, Topics: p.Topics, Lanes: p.Lanes, EventIds: p.EventIds, Keys: p.Keys, Headers: p.Headers, Payloads: p.Payloads,
		Channel: p.Channel, Note: p.Note, WakeLock: p.WakeLock,
		Delays: p.Delays, DeliverAts: p.DeliverAts, DedupKeys: p.DedupKeys, ReplaceKeys: keys,
	})
	return dbsqlc.AddScheduledRow{Ids: added.Ids, Positions: added.Positions, FollowUp: added.FollowUp}, err
}

// moveReplaceKeys gives their keys to rows that were stored without them.
func (in inserter) moveReplaceKeys(ctx context.Context, rows []row, ids outcome) error {
	var p dbsqlc.MoveReplaceKeysParams
	for i, r := range rows {
		if r.ReplaceKey != "" && ids[i] != dropped {
			p.Topics, p.ReplaceKeys = append(p.Topics, r.topic), append(p.ReplaceKeys, r.ReplaceKey)
			p.Lanes, p.Ids = append(p.Lanes, r.lane), append(p.Ids, ids[i])
		}
	}
	if p.Ids == nil {
		return nil
	}
	return in.queries.MoveReplaceKeys(ctx, p)
}
