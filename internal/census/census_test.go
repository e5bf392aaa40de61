package census

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/schema"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

const (
	addReady = `INSERT INTO outbox.messages (event_id, topic, lane, payload) VALUES (gen_random_uuid(), $1, $2, '')`
	addTimed = `INSERT INTO outbox.waiting (id, queued_at, due_at, event_id, topic, lane, payload)
		VALUES (nextval('outbox.message_ids'), now(), clock_timestamp(), gen_random_uuid(), $1, $2::int % 4, '')`
	// park moves a topic's oldest message behind a hold.
	park = `WITH m AS (DELETE FROM outbox.messages WHERE topic = $1 AND id = (SELECT min(id) FROM outbox.messages WHERE topic = $1) RETURNING *),
		h AS (INSERT INTO outbox.holds (topic, key, lane, from_id, message_id, due_at)
			SELECT topic, key, lane, 0, 0, clock_timestamp() FROM m ON CONFLICT DO NOTHING)
		INSERT INTO outbox.waiting (id, queued_at, event_id, topic, lane, payload) SELECT id, now(), event_id, topic, lane, payload FROM m`
)

// outbox is a schema of a test's own, with a census of it.
type outbox struct {
	*Census
	t *testing.T
}

func newOutbox(t *testing.T) *outbox {
	name, _ := dbwrap.NewSchema(pgtest.Schema(t))
	o := &outbox{New(dbwrap.New(pgtest.Pool(t), name)), t}
	migrations, err := schema.Load(os.DirFS("../../migrations"), name)
	o.must(err)
	o.must(migrations.Apply(t.Context(), o.db))
	o.must(o.db.StartEpoch(t.Context(), 1))
	return o
}

func (o *outbox) must(err error) {
	o.t.Helper()
	if err != nil {
		o.t.Fatal(err)
	}
}

func (o *outbox) exec(sql string, args ...any) {
	o.t.Helper()
	_, err := o.db.Pool.Exec(o.t.Context(), o.db.Schema.Qualify(sql), args...)
	o.must(err)
}

// open runs a statement in a transaction that it leaves open.
func (o *outbox) open(sql string, args ...any) pgx.Tx {
	o.t.Helper()
	tx, err := o.db.Pool.Begin(o.t.Context())
	o.must(err)
	o.t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	_, err = tx.Exec(o.t.Context(), o.db.Schema.Qualify(sql), args...)
	o.must(err)
	return tx
}

// sampleNext has the census sample the horizon in its next reading.
func sampleNext(c *Census) {
	c.sampleAt = time.Time{}
	c.Horizon.Took(math.MaxInt32, math.MaxInt64)
}

// check compares a reading with what plain queries find. With nil topics it is a listing.
func (o *outbox) check(c *Census, topics []string, depth Depth) {
	o.t.Helper()
	heads, err := c.read(o.t.Context(), topics, depth, nil)
	o.must(err)
	var got []string
	for _, h := range heads.Ready {
		if got = append(got, "ready "+h.Topic); depth == EveryLane {
			got = append(got, fmt.Sprint("lane ", h.Topic, " ", h.Lane, " ", h.ID))
		}
	}
	for _, h := range heads.Waiting {
		if h.TimerDue.Valid {
			got = append(got, fmt.Sprint("timed ", h.Topic, " ", h.TimerDue.Time.UnixMicro()))
		}
		if h.HoldDue.Valid {
			got = append(got, fmt.Sprint("hold ", h.Topic, " ", h.HoldDue.Time.UnixMicro()))
		}
		if h.Held {
			got = append(got, "held "+h.Topic)
		}
	}
	rows, _ := o.db.Pool.Query(o.t.Context(), o.db.Schema.Qualify(`SELECT concat_ws(' ', kind, topic, detail) FROM (
		SELECT 'ready' AS kind, topic, NULL AS detail FROM outbox.messages WHERE $2 > 0
		UNION SELECT 'lane', topic, lane || ' ' || min(id) FROM outbox.messages WHERE $2 = 2 GROUP BY topic, lane
		UNION SELECT 'timed', topic, (extract(epoch FROM min(due_at)) * 1e6)::bigint::text FROM outbox.waiting WHERE due_at IS NOT NULL GROUP BY topic
		UNION SELECT 'hold', topic, (extract(epoch FROM min(due_at)) * 1e6)::bigint::text FROM outbox.holds GROUP BY topic
		UNION SELECT 'held', topic, NULL FROM outbox.waiting WHERE due_at IS NULL
	) x WHERE coalesce(topic = ANY ($1), true) AND starts_with(topic, $3)`), topics, int(depth), c.from)
	want, err := pgx.CollectRows(rows, pgx.RowTo[string])
	o.must(err)
	slices.Sort(got)
	slices.Sort(want)
	if got = slices.Compact(got); !slices.Equal(got, want) {
		o.t.Fatalf("topics %v at depth %d:\n got %q\nwant %q", topics, depth, got, want)
	}
}

func TestReadingsAreExactWhateverWasLearned(t *testing.T) {
	for _, count := range []int{5, 4 * few} {
		t.Run(fmt.Sprint(count, " topics"), func(t *testing.T) {
			t.Parallel()
			o, random := newOutbox(t), rand.New(rand.NewPCG(1, uint64(count)))
			names := make([]string, count)
			for i := range names {
				names[i] = fmt.Sprint("t", i)
			}
			prefixed := o.WithPrefix("t1")
			add := func() (string, any, any) {
				return []string{addReady, addReady, addTimed}[random.IntN(3)], names[random.IntN(count)], random.IntN(36)
			}
			var late pgx.Tx
			// Each round ends with the commit of a producer that has been set aside.
			for rounds, steps := 0, 0; rounds < 4; steps++ {
				if late == nil {
					sql, topic, lane := add()
					late, steps = o.open(sql, topic, lane), 0
				}
				for range 1 + count/few {
					sql, topic, lane := add()
					o.exec(sql, topic, lane)
				}
				topic := names[random.IntN(count)]
				o.exec([]string{
					park,
					"DELETE FROM outbox.messages WHERE topic = $1",
					"DELETE FROM outbox.messages WHERE topic = $1 AND id % 2 = 0",
					"DELETE FROM outbox.waiting WHERE topic = $1",
					"DELETE FROM outbox.holds h WHERE topic = $1 AND NOT EXISTS (SELECT FROM outbox.waiting WHERE topic = $1)",
				}[random.IntN(5)], topic)
				if steps > 25 && len(o.Horizon.Outlook(0).Ignored) > 0 {
					o.must(late.Commit(t.Context()))
					late, rounds = nil, rounds+1
				} else if random.IntN(2) == 0 {
					sampleNext(o.Census)
				}
				depth := Depth(random.IntN(3))
				o.check(o.Census, [][]string{nil, {topic}, names}[random.IntN(3)], depth)
				o.check(prefixed, nil, depth)
			}
		})
	}
}

func TestProducerThatWasSetAsideIsSeenOnceItCommits(t *testing.T) {
	for name, sql := range map[string]string{"ready": addReady, "delayed": addTimed} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o := newOutbox(t)
			late := o.open(sql, "late", 0)
			pgtest.Eventually(t, "the producer to be set aside", func() bool {
				sampleNext(o.Census)
				o.check(o.Census, nil, EveryLane)
				return len(o.Horizon.Outlook(0).Ignored) > 0
			})
			o.must(late.Commit(t.Context()))
			o.check(o.Census, nil, EveryLane)
		})
	}
}

func TestIDsIssuedAgainAreSeen(t *testing.T) {
	for name, event := range map[string]string{
		"after a crash":            "TRUNCATE outbox.epoch; SELECT setval('outbox.message_ids', 1)",
		"in a new epoch":           "UPDATE outbox.epoch SET value = 2; SELECT setval('outbox.message_ids', 1)",
		"from a sequence set back": "SELECT setval('outbox.message_ids', 1)",
	} {
		t.Run(name, func(t *testing.T) {
			o := newOutbox(t)
			o.exec("SELECT setval('outbox.message_ids', 100)")
			o.check(o.Census, nil, EveryLane)
			o.exec(event)
			o.exec(addReady, "orders", 0)
			o.check(o.Census, nil, EveryLane)
			o.check(o.Census, []string{"orders"}, EveryLane)
		})
	}
}

func TestMessageThatWaitsForNoHoldIsSeen(t *testing.T) {
	o := newOutbox(t)
	o.exec(addReady, "orders", 4)
	o.exec(park, "orders")
	o.exec("DELETE FROM outbox.holds")
	for range 2 {
		o.check(o.Census, nil, AnyLane)
	}
}

func TestEmptyTopicsAreNotRemembered(t *testing.T) {
	o := newOutbox(t)
	o.exec(`INSERT INTO outbox.messages (event_id, topic, lane, payload) SELECT gen_random_uuid(), i::text, 0, '' FROM generate_series(1, 1000) i`)
	heads, err := o.List(t.Context(), AnyLane)
	o.must(err)
	o.exec("DELETE FROM outbox.messages")
	o.check(o.Census, nil, AnyLane)
	o.check(o.Census, heads.Filled(), EveryLane)
	if listed, kept := len(heads.Filled()), len(o.ready.topics)+len(o.waiting.topics); listed != 1000 || kept > few {
		t.Errorf("listed %d topics, and kept %d entries after they were emptied", listed, kept)
	}
}
