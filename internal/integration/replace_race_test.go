package integration

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
)

const serializationFailure = "40001"

var isolationLevels = []pgx.TxIsoLevel{pgx.ReadCommitted, pgx.RepeatableRead, pgx.Serializable}

// beginAt is begin at an isolation level. The transaction has taken its snapshot.
func (f *fixture) beginAt(level pgx.TxIsoLevel) pgx.Tx {
	f.t.Helper()
	tx := f.begin()
	f.execIn(tx, "SET TRANSACTION ISOLATION LEVEL "+string(level)+"; SELECT 1")
	return tx
}

func TestSecondUseOfAReplaceKeyWaitsForTheFirst(t *testing.T) {
	t.Parallel()
	for _, level := range isolationLevels {
		t.Run(string(level), func(t *testing.T) {
			long.Cases(t, "read committed")
			f := setup(t, pgoutbox.WithMaintenance(false))
			// use replaces the message with this payload, or with none cancels it.
			use := func(tx pgx.Tx, payload string) error {
				if payload == "" {
					_, err := f.Cancel(f.ctx, tx, topic, "a")
					return err
				}
				return f.AddMessages(f.ctx, tx, topic, []pgoutbox.MessageOpts{reminder("a", payload)})
			}
			for _, earlier := range []string{"", "earlier"} {
				for _, uses := range [][2]string{{"first", "second"}, {"first", ""}, {"", "second"}} {
					noError(t, pgx.BeginFunc(f.ctx, f.pool, func(tx pgx.Tx) error { return use(tx, earlier) }))
					first, second := f.beginAt(level), f.beginAt(level)
					noError(t, use(first, uses[0]))
					used := async(func() error { return use(second, uses[1]) })
					f.waitBlocked()
					noError(t, first.Commit(f.ctx))

					winner, err := uses[1], await(t, "the second", used)
					if level != pgx.ReadCommitted && uses[0] != "" {
						equal(t, "code", dbwrap.Code(err), serializationFailure)
						winner, err = uses[0], second.Rollback(f.ctx)
					} else {
						err = errors.Join(err, second.Commit(f.ctx))
					}
					noError(t, err)
					sequence(t, fmt.Sprintf("waiting after %q and %q", earlier, uses), f.waitingPayloads(), strings.Fields(winner)...)
				}
			}
		})
	}
}

func TestDeliverySinceTheSnapshotDoesNotFailAProducer(t *testing.T) {
	f := setup(t, pgoutbox.WithMaintenance(false))
	for _, level := range isolationLevels {
		f.add(topic, dueReminder("a", "a1"), dueReminder("b", "b1"))
		tx := f.beginAt(level)
		sequence(t, "deliveries", payloads(f.drain(topic)), "a1", "b1")
		equal(t, "found", f.cancelIn(tx, "a"), false)
		f.replaceIn(tx, reminder("b", "b2"))
		noError(t, tx.Commit(f.ctx))
		sequence(t, "waiting", f.waitingPayloads(), "b2")
	}
}

// keyUse is a row of the table uses. A transaction writes it while it has the key's lock,
// so the table has each key's committed history, in order.
type keyUse struct {
	Key string
	// Payload starts with "due" or "far", and is empty for a cancel.
	Payload string
	Found   bool
}

// useKeysAtRandom replaces some of a few keys in any order, or cancels one, from Go or SQL.
func (f *fixture) useKeysAtRandom(tx pgx.Tx, name string) (err error) {
	keys := []string{"a", "b", "c", "d"}
	uses := []keyUse{{Key: keys[rand.N(len(keys))]}}
	switch first := &uses[0]; rand.N(6) {
	case 0:
		first.Found, err = f.Cancel(f.ctx, tx, topic, first.Key)
	case 1:
		err = tx.QueryRow(f.ctx, f.sql("SELECT {schema}.cancel_message($1, $2)"), topic, first.Key).Scan(&first.Found)
	case 2:
		first.Payload = "far " + name
		_, err = tx.Exec(f.ctx, f.sql("SELECT {schema}.add_message($1, $2, delay => '1h', replace_key => $3)"), topic, first.Payload, first.Key)
	default:
		uses = nil
		var msgs []pgoutbox.MessageOpts
		for i := range 1 + rand.N(4) {
			key := keys[rand.N(len(keys))]
			msg := reminder(key, fmt.Sprint("far ", name, "/", i))
			if rand.N(2) == 0 {
				msg = dueReminder(key, fmt.Sprint("due ", name, "/", i))
			}
			msg.Priority = rand.N(4)
			msgs, uses = append(msgs, msg), append(uses, keyUse{Key: key, Payload: string(msg.Payload)})
		}
		err = f.AddMessages(f.ctx, tx, topic, msgs)
	}
	for _, u := range uses {
		if err == nil {
			_, err = tx.Exec(f.ctx, f.sql("INSERT INTO {schema}.uses VALUES ($1, $2, $3)"), u.Key, u.Payload, u.Found)
		}
	}
	return err
}

func TestConcurrentReplacesAndCancelsActInSomeOrder(t *testing.T) {
	t.Parallel()
	for _, level := range isolationLevels {
		t.Run(string(level), func(t *testing.T) {
			long.Cases(t, "read committed")
			f := setup(t, pgoutbox.WithMaintenanceInterval(tick))
			f.exec("CREATE TABLE {schema}.uses (key text, payload text, found boolean, n serial)")
			got := f.record(topic)
			f.subscribe(topic, pgoutbox.WithConcurrency(2))
			var producers []<-chan error
			for p := range 6 {
				producers = append(producers, async(func() error { return f.produceAtRandom(level, p) }))
			}
			for _, done := range producers {
				noError(t, await(t, "a producer", done))
			}
			f.until("what is due to be delivered", "SELECT NOT EXISTS (SELECT FROM {schema}.waiting WHERE due_at < now())")

			rows, _ := f.pool.Query(f.ctx, f.sql("SELECT key, payload, found FROM {schema}.uses ORDER BY n"))
			uses, err := pgx.CollectRows(rows, pgx.RowToStructByPos[keyUse])
			noError(t, err)
			equal(t, "many uses committed", len(uses) > 20, true)
			checkKeyUses(t, uses, got.payloads(), f.waitingPayloads())
		})
	}
}

// produceAtRandom runs transactions of both kinds, and rolls some back.
func (f *fixture) produceAtRandom(level pgx.TxIsoLevel, producer int) error {
	for i := range 60 {
		begin := f.BeginTx
		if i%2 == 0 {
			begin = f.pool.BeginTx
		}
		tx, err := begin(f.ctx, pgx.TxOptions{IsoLevel: level})
		if err != nil {
			return err
		}
		if err = f.useKeysAtRandom(tx, fmt.Sprint(producer, "/", i)); err == nil && rand.N(5) > 0 {
			err = tx.Commit(f.ctx)
		}
		_ = tx.Rollback(f.ctx)
		if err != nil && (level == pgx.ReadCommitted || dbwrap.Code(err) != serializationFailure) {
			return err
		}
	}
	return nil
}

// checkKeyUses replays the history. A message that is due may be delivered or removed, but not both.
func checkKeyUses(t *testing.T, uses []keyUse, delivered, waiting []string) {
	t.Helper()
	equal(t, "distinct deliveries", len(slices.Compact(slices.Sorted(slices.Values(delivered)))), len(delivered))
	for _, payload := range delivered {
		committed := slices.ContainsFunc(uses, func(u keyUse) bool { return u.Payload == payload })
		equal(t, payload+" was committed, and due", committed && strings.HasPrefix(payload, "due"), true)
	}
	latest := map[string]string{}
	undelivered := map[string]int{} // of each key's messages, less one for each cancel that found any
	for _, u := range uses {
		switch {
		case u.Payload != "" && !slices.Contains(delivered, u.Payload):
			undelivered[u.Key]++
		case u.Found:
			equal(t, "a cancel that found a message had one to find", undelivered[u.Key] > 0, true)
			undelivered[u.Key]--
		case u.Payload == "":
			equal(t, "a cancel missed "+latest[u.Key], strings.HasPrefix(latest[u.Key], "far"), false)
		}
		latest[u.Key] = u.Payload
	}
	var want []string
	for _, payload := range latest {
		if strings.HasPrefix(payload, "far") {
			want = append(want, payload)
		} else if payload != "" {
			equal(t, payload+" was delivered", slices.Contains(delivered, payload), true)
		}
	}
	sameSet(t, "waiting", waiting, want...)
}
