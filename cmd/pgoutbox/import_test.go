package main_test

import (
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// oldSchema makes the two tables of hatchet-dev/pgoutbox that an import reads.
func (s *site) oldSchema() string {
	s.t.Helper()
	old := pgtest.Schema(s.t)
	s.createOldSchema(old)
	return old
}

// createOldSchema takes the schema's name as SQL, quoted if it needs that.
func (s *site) createOldSchema(old string) {
	s.t.Helper()
	s.exec(fmt.Sprintf(`
		CREATE SCHEMA %[1]s;
		CREATE TABLE %[1]s.topics (topic text PRIMARY KEY, expiration_nanos bigint);
		CREATE TABLE %[1]s.messages (
			id bigint GENERATED ALWAYS AS IDENTITY, inserted_at timestamptz NOT NULL DEFAULT now(),
			topic text NOT NULL, payload jsonb NOT NULL, PRIMARY KEY (topic, id))`, old))
}

// addOld adds the payloads 1 to n, and returns them.
func (s *site) addOld(old, topic string, n int) []string {
	s.t.Helper()
	s.exec("INSERT INTO "+old+".messages (topic, payload) SELECT $1, to_jsonb(i) FROM generate_series(1, $2::int) i", topic, n)
	payloads := make([]string, n)
	for i := range payloads {
		payloads[i] = strconv.Itoa(i + 1)
	}
	return payloads
}

func TestImportMovesMessagesInOrderAndCopiesTTLs(t *testing.T) {
	s := newSite(t)
	old := s.oldSchema()
	orders := s.addOld(old, "orders", 25)
	s.exec("INSERT INTO " + old + `.messages (topic, payload) VALUES ('mail', '{"to":"Zoë"}'), ('mail', 'null')`)
	// Rewriting rows makes the table's own order differ from that of the ids.
	s.exec("UPDATE " + old + ".messages SET inserted_at = '2020-01-01Z'::timestamptz + id * interval '1 day' WHERE id % 3 = 1")
	s.exec("INSERT INTO "+old+".topics VALUES ('orders', $1), ('idle', $1), ('mail', $1), ('plain', NULL)", int64(90*time.Minute))
	s.must(s.client.SetExpiration(s.ctx, "mail", 5*time.Hour))

	s.run("import", "--from-schema", old, "--dry-run").says("idle 0 0 1h30m", "mail 2 0 -", "orders 25 0 1h30m")
	s.answer("n\n", 1, "import", "--from-schema", old).says("Move 27 messages of 3 topics")
	s.delivers("orders")

	s.answer("y\n", 0, "import", "--from-schema", old, "--batch-size=10").says("Moved: 2 of 27", "orders 25 25 1h30m")
	s.run("import", "--from-schema", old).says("Nothing to import.")
	fourth := fromJSON[struct {
		Messages []struct {
			InsertedAt time.Time `json:"inserted_at"`
		}
	}](s.run("peek", "orders", "--json")).Messages[3]
	if age := s.stats("orders").OldestReadyAge; age > time.Hour || !fourth.InsertedAt.Equal(time.Date(2020, 1, 5, 0, 0, 0, 0, time.UTC)) {
		t.Errorf("want the old time and a fresh ttl; got %v and an age of %v", fourth.InsertedAt, age)
	}
	s.delivers("orders", orders...)
	s.delivers("mail", `{"to": "Zoë"}`, "null")
	for topic, want := range map[string]time.Duration{"orders": 90 * time.Minute, "idle": 90 * time.Minute, "mail": 5 * time.Hour} {
		if got := s.stats(topic).TTL; got != want {
			t.Errorf("the ttl of %s is %v, want %v", topic, got, want)
		}
	}
}

func TestImportWorksWhateverTheStyleOfDates(t *testing.T) {
	s := newSite(t)
	old := s.oldSchema()
	orders := s.addOld(old, "orders", 3)
	s.run("import", "--from-schema", old, "--yes", "--database-url", s.url+"&default_query_exec_mode=exec&DateStyle=German")
	s.delivers("orders", orders...)
}

func TestImportTakesAnyNameForTheOldSchema(t *testing.T) {
	long.Test(t, "it makes two schemas for each name")
	t.Parallel()
	// These names are not unique to the test, so it has a database to itself. The
	// outbox takes the name that the importer's SQL uses for the old schema.
	s := newSiteAt(t, pgtest.Database(t), "hatchet")
	modes := []string{"cache_statement", "exec", "simple_protocol"}
	for i, name := range []string{
		"outbox", "outbox.messages", "hatchet.", "Old Outbox", `a"b'c\`, "$1 ${1} %s", "a\n; -- /*", "注文",
	} {
		old, topic := pgx.Identifier{name}.Sanitize(), fmt.Sprint("orders", i)
		s.createOldSchema(old)
		s.exec("INSERT INTO "+old+".topics VALUES ($1, $2)", topic, int64(time.Hour))
		for _, mode := range modes {
			payloads := s.addOld(old, topic, 3)
			s.run("import", "--from-schema", name, "--batch-size=2", "--yes", "--json",
				"--database-url", s.url+"&default_query_exec_mode="+mode).says(`"moved":3,"left":0`)
			s.delivers(topic, payloads...)
		}
		if got := s.stats(topic).TTL; got != time.Hour {
			t.Errorf("from schema %q the ttl is %v, want 1h", name, got)
		}
	}
	s.run("import", "--from-schema", "outbox", "--json").says(`"topics":[]`)
}

func TestImportResumesAfterBeingStopped(t *testing.T) {
	s := newSite(t)
	old := s.oldSchema()
	// The old library's first version had no topics.
	s.exec("DROP TABLE " + old + ".topics")
	orders := s.addOld(old, "orders", 100)
	args := []string{"import", "--from-schema", old, "--batch-size=10", "--yes", "--json"}

	// startBlocked starts imports, and lets them run up to a message that an old consumer has locked.
	startBlocked := func(n, id int) (imports []*clitest.Process, release func()) {
		consumer := s.begin()
		_, err := consumer.Exec(s.ctx, "SELECT FROM "+old+".messages WHERE id = $1 FOR UPDATE", id)
		s.must(err)
		name := fmt.Sprint(old, "_", id)
		for range n {
			imports = append(imports, clitest.Start(t, append(s.env(), "PGAPPNAME="+name), args...))
		}
		pgtest.Eventually(t, "the imports to wait", func() bool {
			return s.count("SELECT count(*) FROM pg_stat_activity WHERE application_name = $1 AND wait_event_type = 'Lock'", name) == n &&
				s.count("SELECT count(*) FROM {schema}.messages") == id/10*10
		})
		return imports, func() { s.must(consumer.Rollback(s.ctx)) }
	}

	imports, release := startBlocked(1, 25)
	imports[0].Signal(syscall.SIGINT)
	printed{imports[0].Wait(), t}.says("moved 20 of 100 messages; a new run takes up the rest")
	release()

	imports, release = startBlocked(1, 45)
	imports[0].Signal(syscall.SIGKILL)
	imports[0].Wait()
	release()

	imports, release = startBlocked(2, 65)
	s.addOld(old, "orders", 1)
	release()
	moved := 0
	for _, p := range imports {
		moved += fromJSON[struct{ Moved int }](printed{p.Wait(), t}.says("Stop its producers")).Moved
	}
	if moved != 60 {
		t.Errorf("two imports at once moved %d, want 60", moved)
	}
	s.run(args...).says(`"moved":1,"left":0`)
	s.delivers("orders", append(orders, "1")...)
}

func TestImportCutsABatchOfLargePayloads(t *testing.T) {
	s := newSite(t)
	old := s.oldSchema()
	s.exec("INSERT INTO " + old + ".messages (topic, payload) SELECT 'big', to_jsonb(repeat(i::text, 6 << 20)) FROM generate_series(1, 3) i")
	s.run("import", "--from-schema", old, "--yes").says("Moved: 2 of 3", "big 3 3")
}

func TestImportLeavesWhatItCannotMove(t *testing.T) {
	s := newSite(t, pgoutbox.WithMaxPayloadSize(1000))
	old := s.oldSchema()
	s.refuses("import").says("--from-schema")
	s.refuses("import", "--from-schema", s.schema).says("are both")
	s.refuses("import", "--from-schema", `no"such`).says("has no table of messages")

	s.addOld(old, strings.Repeat("a", 300), 2)
	orders := s.addOld(old, "orders", 3)
	s.refuses("import", "--from-schema", old, "--yes").says("moved 3 of 5", `topic "aaaa`, "255")
	s.delivers("orders", orders...)

	mail := s.addOld(old, "mail", 3)
	s.exec("INSERT INTO " + old + ".messages (topic, payload) VALUES ('mail', to_jsonb(repeat('x', 1000))), ('mail', '5')")
	s.refuses("import", "--from-schema", old, "--yes").says(`topic "mail": old message 9`)
	s.delivers("mail", mail...)

	s.exec("ALTER TABLE " + old + ".messages ADD sender text")
	s.refuses("import", "--from-schema", old, "--yes").says("is not hatchet-dev/pgoutbox's")
	if left := s.count("SELECT count(*) FROM " + old + ".messages"); left != 4 {
		t.Errorf("%d messages are left, want 4", left)
	}
}

func TestImportAndRepairThroughAPooler(t *testing.T) {
	s := newSite(t)
	old := s.oldSchema()
	orders := s.addOld(old, "orders", 5)
	id := s.addDead("orders", "", "dead")[0]
	s.url = pgtest.PgBouncer(t, s.url) + "&default_query_exec_mode=exec"

	s.run("import", "--from-schema", old, "--batch-size=2", "--yes").says("orders 5 5")
	s.run("dead", "redrive", "--id", idArg(id), "--yes").says("Redrove 1")
	s.run("stats").says("orders 6 ")
	s.delivers("orders", append(orders, "dead")...)
}
