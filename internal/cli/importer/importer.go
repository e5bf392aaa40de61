// Package importer moves the pending messages and ttls of a
// hatchet-dev/pgoutbox schema into an outbox in the same database.
//
// Each batch leaves the old table and enters the outbox in one transaction, so
// an import can stop at any point and run again with nothing lost or doubled.
package importer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/support/progress"
)

// batchBytes bounds the payloads in memory. A larger message goes alone.
const batchBytes = 16 << 20

// At a stricter isolation level, a row that another import has just moved would
// be an error. And a plan made while the outbox was empty would scan all of it
// for every batch.
const beginBatch = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off"

// Importer moves messages from the schema From to the outbox in the schema To.
type Importer struct {
	Pool      *pgxpool.Pool
	From, To  string
	BatchSize int

	client *pgoutbox.Client // during Run
}

// Run carries out plan, and records in it what was done. The outbox may refuse
// a topic or a message: the rest of that topic then stays, to keep its order,
// and the other topics still move.
func (im *Importer) Run(ctx context.Context, plan *Plan) error {
	if err := im.open(ctx); err != nil {
		return err
	}
	defer func() { _ = im.client.Close(ctx) }() // It has held nothing.

	var refusals []error
	for i := range plan.Topics {
		topic := &plan.Topics[i]
		err := im.moveTopic(ctx, plan, topic)
		if err == nil {
			continue
		}
		refusals = append(refusals, fmt.Errorf("topic %.80q: %w", topic.Name, err))
		if !errors.Is(err, pgoutbox.ErrInvalidTopic) && !errors.Is(err, pgoutbox.ErrInvalidMessage) {
			return errors.Join(refusals...)
		}
	}
	err := im.Pool.QueryRow(ctx, "SELECT count(*) FROM "+im.table("messages")).Scan(&plan.Left)
	return errors.Join(append(refusals, err)...)
}

// open makes a client that accepts payloads as large as the outbox's producers do.
func (im *Importer) open(ctx context.Context) error {
	var maxPayload int
	err := im.Pool.QueryRow(ctx, "SELECT max_payload FROM "+pgx.Identifier{im.To, "settings"}.Sanitize()).Scan(&maxPayload)
	if err == nil {
		im.client, err = pgoutbox.New(ctx, im.Pool, pgoutbox.WithSchema(im.To), pgoutbox.WithMaxPayloadSize(maxPayload),
			pgoutbox.WithAutoMigrate(false), pgoutbox.WithMaintenance(false))
	}
	return err
}

func (im *Importer) moveTopic(ctx context.Context, plan *Plan, topic *Topic) error {
	if topic.ttl > 0 {
		if err := im.client.SetExpiration(ctx, topic.Name, topic.ttl); err != nil {
			return err
		}
	}
	after, limit := topic.firstID-1, im.BatchSize
	for after < topic.lastID {
		var ids []int64
		err := pgx.BeginTxFunc(ctx, im.Pool, pgx.TxOptions{BeginQuery: beginBatch}, func(tx pgx.Tx) (err error) {
			if ids, err = im.lockBatch(ctx, tx, topic, after, limit); err != nil || len(ids) == 0 {
				return err
			}
			return im.moveBatch(ctx, tx, topic.Name, ids)
		})
		if errors.Is(err, pgoutbox.ErrInvalidMessage) && len(ids) > 1 {
			// Move what comes before the refused message, and end by naming it.
			limit = len(ids) / 2
			continue
		}
		if errors.Is(err, pgoutbox.ErrInvalidMessage) {
			return fmt.Errorf("old message %d: %w", ids[0], err)
		}
		if err != nil || len(ids) == 0 {
			return err
		}
		// After large payloads, do not measure a full batch only to take a few.
		after, limit = ids[len(ids)-1], min(im.BatchSize, 2*len(ids))
		topic.Moved += int64(len(ids))
		plan.Moved += int64(len(ids))
		progress.Report(ctx, plan.Moved)
	}
	return nil
}

// lockBatch locks the next messages, and returns as many of their ids as fit
// in a batch. It waits for locked rows, since skipping one would break the order.
func (im *Importer) lockBatch(ctx context.Context, tx pgx.Tx, topic *Topic, after int64, limit int) ([]int64, error) {
	rows, err := tx.Query(ctx, `
		SELECT id, octet_length(payload::text) FROM (
			SELECT id, payload FROM `+im.table("messages")+`
			WHERE topic = $1 AND id > $2 AND id <= $3 ORDER BY id LIMIT $4 FOR UPDATE
		) locked ORDER BY id`, topic.Name, after, topic.lastID, limit)
	if err != nil {
		return nil, err
	}
	var (
		ids             []int64
		id, size, total int64
	)
	_, err = pgx.ForEachRow(rows, []any{&id, &size}, func() error {
		if total += size; total <= batchBytes || len(ids) == 0 {
			ids = append(ids, id)
		}
		return nil
	})
	return ids, err
}

func (im *Importer) moveBatch(ctx context.Context, tx pgx.Tx, topic string, ids []int64) error {
	// The text of the jsonb is what the old library gave its flushers.
	rows, err := tx.Query(ctx, `
		WITH moved AS (DELETE FROM `+im.table("messages")+` WHERE topic = $1 AND id = ANY ($2::bigint[]) RETURNING *)
		SELECT payload::text, inserted_at FROM moved ORDER BY id`, topic, ids)
	if err != nil {
		return err
	}
	var insertedAt []time.Time
	msgs, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (msg pgoutbox.MessageOpts, err error) {
		var at time.Time
		err = row.Scan(&msg.Payload, &at)
		insertedAt = append(insertedAt, at)
		return msg, err
	})
	if err != nil {
		return err
	}
	var added []int64
	if err := im.client.AddMessages(ctx, tx, topic, msgs, pgoutbox.WithAddedIDs(&added)); err != nil {
		return err
	}
	// As after a redrive, flushers see the original time, and the ttl starts afresh.
	_, err = tx.Exec(ctx, `
		UPDATE `+pgx.Identifier{im.To, "messages"}.Sanitize()+`
		SET queued_at = inserted_at, inserted_at = ($3::timestamptz[])[width_bucket(id, $2::bigint[])]
		WHERE topic = $1 AND lane = 0 AND id BETWEEN $4 AND $5 AND id = ($2::bigint[])[width_bucket(id, $2::bigint[])]`,
		topic, added, insertedAt, added[0], added[len(added)-1])
	return err
}

func (im *Importer) table(name string) string { return pgx.Identifier{im.From, name}.Sanitize() }
