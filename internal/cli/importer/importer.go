// Package importer moves the pending messages and ttls of a
// hatchet-dev/pgoutbox schema into an outbox in the same database.
// [Importer.Plan] counts what there is to move, and [Importer.Run] moves it.
//
// These always hold:
//
//   - Each batch leaves the old table and enters the outbox in one transaction, so
//     an import can stop at any point and run again with nothing lost or doubled.
//   - A topic keeps its order. The import waits for a message that someone else
//     has locked, and ends a topic at a message that the outbox refuses.
//   - An import empties the table that it reads, so it reads only one that has
//     exactly the old library's columns.
//
// A batch locks the old rows first, in the order of their ids, and only then adds
// to the outbox. Two imports at once therefore take turns, and cannot deadlock.
//
// The SQL is in sqlc/importer/ at the root of the repository.
package importer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/cli/importer/importersql"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/support/progress"
)

// batchBytes bounds the payloads in memory. A larger message goes alone.
const batchBytes = 16 << 20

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
	left, err := im.queries(im.Pool).CountOldMessages(ctx)
	if err == nil {
		plan.Left = left
	}
	return errors.Join(append(refusals, err)...)
}

// open makes a client that accepts payloads as large as the outbox's producers do.
func (im *Importer) open(ctx context.Context) error {
	maxPayload, err := im.queries(im.Pool).MaxPayload(ctx)
	if err == nil {
		im.client, err = pgoutbox.New(ctx, im.Pool, pgoutbox.WithSchema(im.To), pgoutbox.WithMaxPayloadSize(int(maxPayload)),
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
		// At a stricter isolation level, a row that another import has just moved would be an error.
		err := pgx.BeginTxFunc(ctx, im.Pool, pgx.TxOptions{BeginQuery: schemas{to: im.To}.Qualify(dbwrap.BeginWithSettings)}, func(tx pgx.Tx) (err error) {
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

// lockBatch locks the next messages, and returns as many of their ids as fit in a batch.
func (im *Importer) lockBatch(ctx context.Context, tx pgx.Tx, topic *Topic, after int64, limit int) ([]int64, error) {
	locked, err := im.queries(tx).LockOldMessages(ctx, importersql.LockOldMessagesParams{
		Topic: topic.Name, AfterID: after, LastID: topic.lastID, MaxMessages: int64(limit),
	})
	var (
		ids   []int64
		total int64
	)
	for _, msg := range locked {
		if total += msg.PayloadBytes; total <= batchBytes || len(ids) == 0 {
			ids = append(ids, msg.ID)
		}
	}
	return ids, err
}

func (im *Importer) moveBatch(ctx context.Context, tx pgx.Tx, topic string, ids []int64) error {
	queries := im.queries(tx)
	taken, err := queries.TakeOldMessages(ctx, topic, ids)
	if err != nil {
		return err
	}
	msgs, insertedAt := make([]pgoutbox.MessageOpts, len(taken)), make([]time.Time, len(taken))
	for i, old := range taken {
		msgs[i].Payload, insertedAt[i] = []byte(old.Payload), old.InsertedAt
	}
	var added []int64
	if err := im.client.AddMessages(ctx, tx, topic, msgs, pgoutbox.WithAddedIDs(&added)); err != nil {
		return err
	}
	return queries.RestoreInsertedAt(ctx, importersql.RestoreInsertedAtParams{
		Topic: topic, IDs: added, Times: insertedAt, FirstID: added[0], LastID: added[len(added)-1],
	})
}
