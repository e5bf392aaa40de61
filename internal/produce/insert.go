package produce

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/headers"
	"github.com/pgoutbox/pgoutbox/internal/lane"
	"github.com/pgoutbox/pgoutbox/internal/notify"
)

// statementBytes keeps a statement far from PostgreSQL's limit of 1 GiB.
const statementBytes = 32 << 20

// inserter stores the checked messages of one add.
type inserter struct {
	queries *dbsqlc.Queries // in the caller's transaction
	topic   string
	// traceHeaders come from the observer, and are added to each message.
	traceHeaders map[string]string
	wakeUp       notify.InsertWakeUp
}

// insert stores msgs in as few statements as it can, and returns their ids.
func (in *inserter) insert(ctx context.Context, msgs []Message) ([]int64, error) {
	var ids []int64
	for msgs = withoutRepeats(msgs); len(msgs) > 0; {
		n := fitStatement(msgs)
		added, xid, err := in.statement(ctx, msgs[:n])
		if err != nil {
			return nil, err
		}
		in.wakeUp.FollowUp(xid)
		ids, msgs = append(ids, added...), msgs[n:]
	}
	return ids, nil
}

// statement runs the cheapest of the three statements that can store msgs. xid
// is for [notify.InsertWakeUp.FollowUp].
func (in *inserter) statement(ctx context.Context, msgs []Message) (ids []int64, xid int64, err error) {
	wake := in.wakeUp
	scheduled := slices.ContainsFunc(msgs, func(m Message) bool { return m.delayed() || m.DedupKey != "" })
	if m := &msgs[0]; len(msgs) == 1 && !scheduled {
		added, err := in.queries.AddOne(ctx, dbsqlc.AddOneParams{
			Topic: in.topic, Lane: lane.Of(m.Key, m.Priority), EventID: m.eventID(), Key: m.Key,
			Headers: in.packHeaders(m), Payload: m.Payload, Channel: wake.Channel, Note: wake.Note, WakeLock: wake.Lock,
		})
		return []int64{added.ID}, added.FollowUp, err
	}

	// No array has a NULL in it, which the user's transaction would misread with array_nulls off.
	n := len(msgs)
	p := dbsqlc.AddManyParams{
		Topic: in.topic, Channel: wake.Channel, Note: wake.Note, WakeLock: wake.Lock, Lanes: make([]int16, n),
		EventIds: make([]pgtype.UUID, n), Keys: make([]string, n), Headers: make([][]byte, n), Payloads: make([][]byte, n),
	}
	for i := range msgs {
		m := &msgs[i]
		p.Lanes[i], p.EventIds[i], p.Keys[i] = lane.Of(m.Key, m.Priority), m.eventID(), m.Key
		if p.Headers[i], p.Payloads[i] = in.packHeaders(m), m.Payload; p.Headers[i] == nil {
			p.Headers[i] = []byte{}
		}
	}
	if !scheduled {
		added, err := in.queries.AddMany(ctx, p)
		return added.Ids, added.FollowUp, err
	}

	s := dbsqlc.AddScheduledParams{
		Topic: in.topic, Channel: wake.Channel, Note: wake.Note, WakeLock: wake.Lock,
		Lanes: p.Lanes, EventIds: p.EventIds, Keys: p.Keys, Headers: p.Headers, Payloads: p.Payloads,
		Delays: make([]time.Duration, n), DeliverAts: make([]pgtype.Timestamptz, n), DedupKeys: make([]string, n),
	}
	for i := range msgs {
		m := &msgs[i]
		s.Delays[i], s.DedupKeys[i] = m.Delay, m.DedupKey
		if s.DeliverAts[i] = dbwrap.Time(m.DeliverAt); m.DeliverAt.IsZero() {
			s.DeliverAts[i].InfinityModifier = pgtype.NegativeInfinity
		}
	}
	added, err := in.queries.AddScheduled(ctx, s)
	return added.Ids, added.FollowUp, err
}

// withoutRepeats keeps the first message of each dedup key. PostgreSQL refuses
// a statement that would write the same key twice.
func withoutRepeats(msgs []Message) []Message {
	if len(msgs) == 1 || !slices.ContainsFunc(msgs, func(m Message) bool { return m.DedupKey != "" }) {
		return msgs
	}
	seen := map[string]bool{}
	return slices.DeleteFunc(msgs, func(m Message) bool {
		repeat := seen[m.DedupKey]
		seen[m.DedupKey] = m.DedupKey != ""
		return repeat
	})
}

// fitStatement returns how many of msgs go in the next statement: at least one.
func fitStatement(msgs []Message) int {
	const rowOverhead = 64
	size := 0
	for i := range msgs {
		m := &msgs[i]
		if size += rowOverhead + len(m.Payload) + len(m.Key) + len(m.DedupKey) + headers.Size(m.Headers); size > statementBytes && i > 0 {
			return i
		}
	}
	return len(msgs)
}

func (m *Message) eventID() pgtype.UUID {
	if m.EventID != uuid.Nil {
		return dbwrap.UUID(m.EventID)
	}
	return dbwrap.UUID(uuid.Must(uuid.NewV7())) // crypto/rand does not fail.
}

// packHeaders adds the trace headers that the message lacks. Tracing must never
// get a message refused, so they are left out if they would break a limit.
func (in *inserter) packHeaders(m *Message) []byte {
	if len(in.traceHeaders) > 0 {
		merged := maps.Clone(in.traceHeaders)
		maps.Copy(merged, m.Headers)
		if headersProblem(merged) == "" {
			return headers.Encode(merged)
		}
	}
	return headers.Encode(m.Headers)
}
