package integration

import (
	"fmt"
	"os"
	"testing"

	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
)

func TestSQLAndGoShareReplaceKeys(t *testing.T) {
	f := setup(t)
	for _, payload := range []string{`'{}'`, `'{}'::text`, `'{}'::varchar`, `'{}'::bytea`, `'{}'::json`, `'{}'::jsonb`} {
		f.add(topic, reminder("a", "from Go"))
		for _, key := range []string{`'a'`, `'a'::text`, `'a'::varchar`, `'a' COLLATE "POSIX"`} {
			f.addInSQL(`'orders', ` + payload + `, delay => '1h', priority => 2, replace_key => ` + key)
			sequence(t, "waiting", f.waitingPayloads(), "{}")
		}
	}
	equal(t, "found by Go", f.cancel("a"), true)

	f.addInSQL(`topic => $1, replace_key => $2, payload => $3, deliver_at => now(), key => NULL, headers => '{"h": "v"}'`, topic, "a", "bound")
	f.add(topic, reminder("b", "from Go"))
	sequence(t, "found by SQL", column[bool](f, "SELECT {schema}.cancel_message($1, k) FROM unnest('{b,b,c}'::text[]) k", topic), true, false, false)
	f.addInSQL(`'orders', 'null', replace_key => NULL, key => 'k'`)
	f.addInSQL(`'orders', 'empty', replace_key => ''`)
	got := f.drain(topic)
	sequence(t, "deliveries", payloads(got), "bound", "null", "empty")
	equal(t, "fields", fmt.Sprint(got[0].Headers, got[1].Key), "map[h:v]k")
}

func TestSQLRefusesABadReplaceKey(t *testing.T) {
	f := setup(t)
	for call, problem := range map[string]string{
		`add_message('orders', 'x', replace_key => 'a')`:                               "needs delay or deliver_at",
		`add_message('orders', 'x', replace_key => 'a', delay => '0')`:                 "needs delay or deliver_at",
		`add_message('orders', 'x', replace_key => repeat('é', 513), delay => '1h')`:   "1024 bytes",
		`add_message('orders', 'x', replace_key => 'a', delay => '1h', key => 'k')`:    "a key cannot be combined",
		`add_message('orders', 'x', replace_key => 'a', delay => '1h', priority => 4)`: "priority",
		`cancel_message('orders', NULL)`:                                               "replace key must be",
		`cancel_message('orders', repeat('x', 1025))`:                                  "replace key must be",
		`cancel_message('', 'a')`:                                                      "topic must be",
	} {
		_, err := f.pool.Exec(f.ctx, f.sql("SELECT {schema}."+call))
		mentions(t, err, problem)
		equal(t, "code", dbwrap.Code(err), "22023")
	}
}

func TestCallsOfVersionOneResolveAsBefore(t *testing.T) {
	script, err := os.ReadFile("testdata/schema-1.sql")
	noError(t, err)
	f := inOwnDatabase(t)
	f.psql(string(script))
	f.exec(`CREATE DOMAIN own_text AS text; CREATE VIEW users_view AS SELECT {schema}.add_message('orders', 'x', 'k')`)
	var calls []string
	for _, payload := range []string{`'{}'`, `NULL`, `'{}'::text`, `'{}'::varchar`, `'{}'::bytea`, `'{}'::jsonb`} {
		calls = append(calls, payload, payload+`, key => 'k'`, payload+`, delay => '1h'`)
		for _, key := range []string{`'k'`, `NULL`, `'k'::text`, `'k'::varchar`, `'k'::char(1)`, `'k'::name`, `'k'::own_text`} {
			for _, rest := range []string{``, `, '{}'`, `, priority => 0`, `, NULL, NULL, NULL, NULL, 0, NULL, 'c'`} {
				calls = append(calls, payload+", "+key+rest)
			}
		}
	}
	// A view's rule has the oid of the function that its call resolved to.
	resolve := func(view string) []string {
		sql := "CREATE VIEW " + view + " AS SELECT 0"
		for i, call := range calls {
			sql += fmt.Sprintf(", {schema}.add_message('orders', %s) AS c%d", call, i)
		}
		f.exec(sql)
		return column[string](f, `SELECT m[1] FROM pg_rewrite, regexp_matches(ev_action::text, ':funcid (\d+)', 'g') m WHERE ev_class = $1::text::regclass`, view)
	}
	before := resolve("before")
	equal(t, "every call is listed", len(before) >= len(calls), true)
	noError(t, f.migrate())
	sequence(t, "the functions", resolve("after"), before...)

	f.exec("SELECT * FROM users_view")
	f.addInSQL("$1, $2, $3", topic, "bound", "k")
	sequence(t, "keys", column[string](f, "SELECT key FROM {schema}.messages WHERE payload IN ('x', 'bound')"), "k", "k")
}
