package integration

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgoutbox/pgoutbox"
)

// addInSQL calls add_message with these arguments, and returns the id or 0 for NULL.
func (f *fixture) addInSQL(arguments string, args ...any) int64 {
	f.t.Helper()
	return scalar[int64](f, "SELECT coalesce({schema}.add_message("+arguments+"), 0)", args...)
}

func TestSQLAddTakesTextBytesAndJSON(t *testing.T) {
	f := setup(t)
	f.addInSQL(`'orders', '{"id":1}', key => 'order-1'`)
	f.addInSQL(`'orders', '\x41 é'::text`)
	f.addInSQL(`'orders', '\x00ff'::bytea`)
	f.addInSQL(`'orders', '{"b":1,"a":2}'::jsonb`)
	f.addInSQL(`'orders', '{"b":1,"a":2}'::json, headers => jsonb_build_object('a', NULL, 'b', 'kept')`)
	f.addInSQL(`'orders', row_to_json(ROW(1)), headers => '{"only": null}'`)
	got := f.drain(topic)
	sequence(t, "deliveries", payloads(got), `{"id":1}`, `\x41 é`, "\x00\xff", `{"a": 2, "b": 1}`, `{"b":1,"a":2}`, `{"f1":1}`)
	equal(t, "headers, but for the null ones", fmt.Sprint(got[4].Headers, got[5].Headers == nil), "map[b:kept] true")
	equal(t, "key", got[0].Key, "order-1")
	equal(t, "event id version", got[1].EventID.Version(), 7)
	equal(t, "event id variant", got[1].EventID.Variant(), uuid.RFC4122)
	equal(t, "event ids differ", got[1].EventID != got[2].EventID, true)
	equal(t, "headers are nil", got[1].Headers == nil, true)
}

func TestSQLAddTakesEveryOption(t *testing.T) {
	f := setup(t)
	eventID := uuid.New()
	f.addInSQL(`'orders', 'delayed', delay => interval '1 hour'`)
	f.addInSQL(`'orders', 'scheduled', deliver_at => now() + interval '1 hour'`)
	f.addInSQL(`'orders', 'overdue', deliver_at => now() - interval '1 hour'`)
	id := f.addInSQL(`'orders', 'full', headers => '{"h": "é\"", "e": ""}', event_id => $1, priority => 3, dedup_key => 'd'`, eventID)
	equal(t, "id of a repeat", f.addInSQL(`'orders', 'repeat', dedup_key => 'd'`), 0)
	equal(t, "ids of a repeat in Go", len(f.add(topic, unique("d")...)), 0)
	f.addInSQL(`'orders', 'zeros', key => '', dedup_key => '', headers => '{}', event_id => $1, delay => interval '0', priority => 0`, uuid.Nil)
	f.addInSQL(`'orders', 'nulls', key => NULL, dedup_key => '', headers => NULL, event_id => NULL, delay => NULL, priority => NULL`)

	got := f.drain(topic)
	sequence(t, "deliveries", payloads(got), "full", "overdue", "zeros", "nulls")
	equal(t, "id", got[0].ID, id)
	equal(t, "event id", got[0].EventID, eventID)
	equal(t, "priority", got[0].Priority, 3)
	equal(t, "headers", fmt.Sprint(got[0].Headers), `map[e: h:é"]`)
	equal(t, "a zero event id is replaced", got[2].EventID.Version(), 7)
	equal(t, "empty headers are nil", got[2].Headers == nil, true)
}

func TestSQLAddMakesTheSameChecks(t *testing.T) {
	f := setup(t)
	for arguments, cause := range map[string]string{
		`'', 'x'`:                    "topic",
		`NULL, 'x'`:                  "topic",
		`repeat('é', 128), 'x'`:      "255",
		`'t', ''`:                    "payload",
		`'t', NULL::bytea`:           "payload",
		`'t', NULL::jsonb`:           "payload",
		`'t', repeat('x', 67108865)`: "payload",

		`'t', 'x', key => repeat('é', 513)`:                                  "1024",
		`'t', 'x', dedup_key => repeat('é', 513)`:                            "1024",
		`'t', 'x', headers => jsonb_build_object('h', repeat('v', 65536))`:   "header",
		`'t', 'x', headers => '{"PGOutbox-id": "1"}'`:                        "pgoutbox-",
		`'t', 'x', headers => '{"h": 1}'`:                                    "header",
		`'t', 'x', headers => '["h"]'`:                                       "header",
		`'t', 'x', priority => 4`:                                            "priority",
		`'t', 'x', priority => -1`:                                           "priority",
		`'t', 'x', delay => interval '1 s', deliver_at => clock_timestamp()`: "delay",
		`'t', 'x', key => 'k', delay => interval '1 s'`:                      "key",
		`'t', 'x', key => 'k', deliver_at => clock_timestamp()`:              "key",
		`'t', 'x', key => 'k', priority => 1`:                                "key",
	} {
		_, err := f.pool.Exec(f.ctx, f.sql("SELECT {schema}.add_message("+arguments+")"))
		if refusal, ok := errors.AsType[*pgconn.PgError](err); !ok || !strings.Contains(strings.ToLower(refusal.Message), cause) {
			t.Errorf("add_message(%s): got %v, want an error about %q", arguments, err, cause)
		}
	}
	equal(t, "pending", f.pending(), 0)
	f.addInSQL(`repeat('t', 255), 'x', key => repeat('é', 512), headers => jsonb_build_object('h', repeat('"', 65535))`)
}

func TestSQLAndGoShareTheOrderOfAKey(t *testing.T) {
	f := setup(t)
	keys := append(numbered("key", 40), "é", "注文", `\x41`, strings.Repeat("k", 1024))
	for _, key := range keys {
		f.add(topic, keyed(key, "from Go")...)
	}
	flush := f.gate(topic)
	done := f.goProcess(topic)
	held := map[string]bool{}
	for _, m := range await(t, "the flush", flush.entered) {
		held[m.Key] = true
	}
	for key := range held {
		f.addInSQL(`'orders', 'from SQL', key => $1`, key)
	}
	equal(t, "deliveries that overtook the flush", holds(f.start().drain(topic), "from SQL"), false)
	flush.open()
	noError(t, await(t, "the pass", done))
	f.drain(topic)
	equal(t, "pending", f.pending(), 0)
}

func TestSQLAddInATriggerWakesASubscriber(t *testing.T) {
	f := inOwnDatabase(t)
	f = f.waking(pgoutbox.WithNotifyChannel("pgoutbox_pubsub"))
	f.exec(`CREATE TABLE orders (id int);
		CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql AS
		$$ BEGIN PERFORM outbox.add_message('orders', to_jsonb(NEW), key => NEW.id::text); RETURN NULL; END $$;
		CREATE TRIGGER announce AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION announce()`)
	flusher := f.sleeper(topic)

	// A transaction that stays open must not cost the others their wake-up.
	_, err := f.begin().Exec(f.ctx, "INSERT INTO orders VALUES (1)")
	noError(t, err)
	f.exec("INSERT INTO orders VALUES (2)")
	sequence(t, "deliveries", flusher.wait(t, 1), `{"id": 2}`)
}
