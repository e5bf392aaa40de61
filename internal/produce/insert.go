package produce

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/notify"
)

// statementBytes keeps a statement far from PostgreSQL's limit of 1 GiB.
const statementBytes = 32 << 20

// inserter stores rows, with the cheapest statement that can do what is asked.
type inserter struct {
	queries *dbsqlc.Queries // in the caller's transaction
	// wakeUp is for the rows' one topic. It is zero if they are woken for in another way.
	wakeUp  notify.InsertWakeUp
	wantIDs bool
	// keysLater leaves the rows' replace keys to a statement of their own.
	keysLater bool
}

// outcome has an entry for each row: the id that it got, 0 if it was stored by a
// statement that returns no ids, or dropped.
type outcome []int64

// dropped is for a row whose dedup key was taken.
const dropped = -1

// stored counts the rows that were not dropped.
func (o outcome) stored() (n int) {
	for _, id := range o {
		if id != dropped {
			n++
		}
	}
	return n
}

// insert stores rows in as few statements as it can.
func (in inserter) insert(ctx context.Context, rows []row) (outcome, error) {
	ids := make(outcome, len(rows))
	for from := 0; from < len(rows); {
		to := from + fitStatement(rows[from:])
		// If each of several statements locked its own replace keys, two adds could deadlock.
		in.keysLater = to-from < len(rows)
		xid, err := in.statement(ctx, rows[from:to], ids[from:to])
		if err != nil {
			return nil, err
		}
		in.wakeUp.FollowUp(xid)
		from = to
	}
	if in.keysLater {
		return ids, in.moveReplaceKeys(ctx, rows, ids)
	}
	return ids, nil
}

// fitStatement returns how many of the rows go in the next statement: at least one.
func fitStatement(rows []row) int {
	size := 0
	for i := range rows {
		if size += rows[i].size(); size > statementBytes && i > 0 {
			return i
		}
	}
	return len(rows)
}

// statement stores rows and fills in their outcome. xid is for [notify.InsertWakeUp.FollowUp].
func (in inserter) statement(ctx context.Context, rows []row, ids outcome) (xid int64, err error) {
	for i := range rows {
		if rows[i].scheduled() {
			return in.scheduled(ctx, rows, ids)
		}
	}
	if len(rows) == 1 {
		return in.one(ctx, &rows[0], ids)
	}
	return in.many(ctx, rows, ids)
}

func (in inserter) one(ctx context.Context, r *row, ids outcome) (xid int64, err error) {
	wake, eventID := in.wakeUp, dbwrap.UUID(r.EventID)
	if !in.wantIDs && wake.Channel == "" {
		if r.lane == 0 && r.packedHeaders == nil {
			return 0, in.queries.InsertBare(ctx, r.topic, eventID, r.Payload)
		}
		return 0, in.queries.InsertOne(ctx, dbsqlc.InsertOneParams{
			Topic: r.topic, Lane: r.lane, EventID: eventID, Key: r.Key, Headers: r.packedHeaders, Payload: r.Payload,
		})
	}
	added, err := in.queries.AddOne(ctx, dbsqlc.AddOneParams{
		Topic: r.topic, Lane: r.lane, EventID: eventID, Key: r.Key, Headers: r.packedHeaders, Payload: r.Payload,
		Channel: wake.Channel, Note: wake.Note, WakeLock: wake.Lock,
	})
	ids[0] = added.ID
	return added.FollowUp, err
}

func (in inserter) many(ctx context.Context, rows []row, ids outcome) (xid int64, err error) {
	c, wake := columnsOf(rows), in.wakeUp
	if !in.wantIDs && wake.Channel == "" {
		return 0, in.queries.InsertMany(ctx, c)
	}
	params := dbsqlc.AddManyParams{
		Topic: c.Topic, Topics: c.Topics, Lanes: c.Lanes, EventIds: c.EventIds, Keys: c.Keys, Headers: c.Headers, Payloads: c.Payloads,
		Channel: wake.Channel, Note: wake.Note, WakeLock: wake.Lock,
	}
	if !in.wantIDs {
		return in.queries.InsertManyAndWake(ctx, dbsqlc.InsertManyAndWakeParams(params))
	}
	added, err := in.queries.AddMany(ctx, params)
	copy(ids, added.Ids)
	return added.FollowUp, err
}

// scheduled is statement for rows of which some have a delay or a dedup key.
func (in inserter) scheduled(ctx context.Context, rows []row, ids outcome) (xid int64, err error) {
	rows, places := withoutRepeats(rows)
	c, wake := columnsOf(rows), in.wakeUp
	added, err := in.addScheduled(ctx, rows, dbsqlc.AddScheduledParams{
		Topic: c.Topic, Topics: c.Topics, Lanes: c.Lanes, EventIds: c.EventIds, Keys: c.Keys, Headers: c.Headers, Payloads: c.Payloads,
		Channel: wake.Channel, Note: wake.Note, WakeLock: wake.Lock,
		Delays:    column(rows, 0, func(r *row) (time.Duration, bool) { return r.storedDelay(), r.Delay != 0 }),
		DedupKeys: column(rows, "", func(r *row) (string, bool) { return r.DedupKey, r.DedupKey != "" }),
		DeliverAts: column(rows, pgtype.Timestamptz{InfinityModifier: pgtype.NegativeInfinity, Valid: true},
			func(r *row) (pgtype.Timestamptz, bool) { return dbwrap.Time(r.DeliverAt), !r.DeliverAt.IsZero() }),
	})
	if err != nil {
		return 0, err
	}
	for i := range ids {
		ids[i] = dropped
	}
	for i, position := range added.Positions {
		ids[places[position-1]] = added.Ids[i]
	}
	return added.FollowUp, nil
}

// withoutRepeats keeps the first row of each topic and dedup key, and says where each was.
// PostgreSQL refuses a statement that would write the same key twice.
func withoutRepeats(rows []row) (kept []row, places []int) {
	type name struct{ topic, dedupKey string }
	seen := map[name]bool{}
	for i, r := range rows {
		if r.DedupKey != "" {
			if seen[name{r.topic, r.DedupKey}] {
				continue
			}
			seen[name{r.topic, r.DedupKey}] = true
		}
		kept, places = append(kept, r), append(places, i)
	}
	return kept, places
}

// columnsOf returns the arrays that every statement for many rows takes.
func columnsOf(rows []row) dbsqlc.InsertManyParams {
	topic := rows[0].topic
	return dbsqlc.InsertManyParams{
		Topic:    topic,
		Topics:   column(rows, topic, func(r *row) (string, bool) { return r.topic, r.topic != topic }),
		Lanes:    column(rows, 0, func(r *row) (int16, bool) { return r.lane, r.lane != 0 }),
		EventIds: column(rows, pgtype.UUID{}, func(r *row) (pgtype.UUID, bool) { return dbwrap.UUID(r.EventID), true }),
		Keys:     column(rows, "", func(r *row) (string, bool) { return r.Key, r.Key != "" }),
		Headers:  column(rows, []byte{}, func(r *row) ([]byte, bool) { return r.packedHeaders, r.packedHeaders != nil }),
		Payloads: column(rows, nil, func(r *row) ([]byte, bool) { return r.Payload, true }),
	}
}

// column returns one field of the rows as an array. field reports false for a row that has
// the usual value. The array ends at the last row that has another, and the statement supplies the rest.
//
// Before that, unset stands for the usual value. It must not be NULL, which the user's
// transaction would misread with array_nulls off.
func column[T any](rows []row, unset T, field func(*row) (value T, set bool)) []T {
	values := []T{}
	for i := len(rows) - 1; i >= 0; i-- {
		value, set := field(&rows[i])
		switch {
		case set && len(values) == 0:
			values = make([]T, i+1)
			values[i] = value
		case set:
			values[i] = value
		case len(values) > 0:
			values[i] = unset
		}
	}
	return values
}
