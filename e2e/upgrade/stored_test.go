package upgrade

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5"
)

// The stored topics have the rows that were there before the upgrade. Nobody consumes them until it is over.
const (
	storedReady    = "stored.ready"
	storedDelayed  = "stored.delayed"
	storedStuck    = "stored.stuck"
	storedDead     = "stored.dead"
	storedArchived = "stored.archived"
	storedDedup    = "stored.dedup"
	storedReceiver = "stored.receiver"
)

// size says how much is stored.
type size struct {
	// rows is the least number of rows in each large table.
	rows int
	// padding is added to each payload, in bytes.
	padding int
}

// boundedTables are those that do not grow with the number of messages, and what bounds each.
var boundedTables = map[string]string{
	"pgoutbox_migrations": "a row per version",
	"settings":            "one row",
	"epoch":               "one row",
	"topics":              "a row per topic that has a setting or a lease",
	"sessions":            "a row per running client",
	"consumers":           "a row per running client and topic",
	"suspects":            "a row per flush that is being watched for a crash",
}

// largeTable says how a table that can grow is filled.
type largeTable struct {
	// insert reads the function stored. Its argument is the number of rows.
	insert string
	// owner is the column whose value starts with "stored." in those rows.
	owner string
}

// storedFunction makes the nth message of a batch, for n from 1 to total, as the release's producers would have. A
// batch's number keeps its ids and event ids apart from the others'. [storedMessage] is the same in Go.
// Ids and keys rise with n where they can, since an index fills far faster in order.
const storedFunction = `
CREATE FUNCTION stored(batch bigint, total int, keys int)
RETURNS TABLE (id bigint, event_id uuid, lane int, key text, headers bytea, payload bytea) LANGUAGE sql STABLE AS $$
    SELECT batch * %d + n, lpad(to_hex(batch * %[1]d + n), 32, '0')::uuid,
           CASE WHEN keys = 0 THEN 0 ELSE 4 + get_byte(sha256(key::bytea), 0) %% 32 END, key,
           int4send(1) || 'n'::bytea || int4send(length(n::text)) || n::text::bytea,
           ('{"n":' || n || '}' || repeat(' ', %d))::bytea
    FROM (SELECT n, CASE WHEN keys = 0 THEN '' ELSE lpad(((n - 1) %% keys)::text, 7, '0') END AS key
          FROM (SELECT generate_series(1, total) AS n) numbers) keyed
$$`

// The batches of stored messages. Each has idsPerBatch ids to itself.
const (
	readyBatch = iota
	stuckBatch
	delayedBatch
	deadBatch
	archivedBatch
	inboxBatch
	batches

	idsPerBatch = 10_000_000
	// sharedKeys is how many keys the ready, dead and archived messages have.
	sharedKeys = 1000
	// Every stuck key has a message that has failed. The first few also have a second one, behind it.
	keysWithFollowers = 1000
	delayedMessages   = 1000
)

var largeTables = map[string]largeTable{
	"messages": {owner: "topic", insert: fmt.Sprintf(`
		INSERT INTO outbox.messages (topic, id, event_id, lane, key, headers, payload)
		SELECT '%s', * FROM stored(%d, $1, %d)`, storedReady, readyBatch, sharedKeys)},
	"waiting": {owner: "topic", insert: fmt.Sprintf(`
		INSERT INTO outbox.waiting (topic, queued_at, due_at, failed_at, attempts, last_error, id, event_id, lane, key, headers, payload)
		SELECT '%s', now(), NULL, CASE WHEN first THEN now() END, first::int, CASE WHEN first THEN 'refused' ELSE '' END, s.*
		FROM stored(%d, $1::int + %d, $1) s, LATERAL (SELECT s.id %% %d <= $1 AS first) f
		UNION ALL SELECT '%s', now() + '1 day', now() + '1 day', NULL, 0, '', * FROM stored(%d, %d, 0)`,
		storedStuck, stuckBatch, keysWithFollowers, idsPerBatch, storedDelayed, delayedBatch, delayedMessages)},
	"holds": {owner: "topic", insert: fmt.Sprintf(`
		INSERT INTO outbox.holds (topic, key, lane, from_id, message_id, due_at)
		SELECT '%s', key, lane, id, id, now() + '1 day' FROM stored(%d, $1, $1)`, storedStuck, stuckBatch)},
	"dead": {owner: "topic", insert: fmt.Sprintf(`
		INSERT INTO outbox.dead (topic, inserted_at, attempts, last_error, id, event_id, lane, key, headers, payload)
		SELECT '%s', now(), 10, 'refused', * FROM stored(%d, $1, %d)`, storedDead, deadBatch, sharedKeys)},
	"archive": {owner: "topic", insert: fmt.Sprintf(`
		INSERT INTO outbox.archive (topic, inserted_at, id, event_id, lane, key, headers, payload)
		SELECT '%s', now(), * FROM stored(%d, $1, %d)`, storedArchived, archivedBatch, sharedKeys)},
	"dedup": {owner: "topic", insert: fmt.Sprintf(`
		INSERT INTO outbox.dedup (topic, key) SELECT '%s', key FROM stored(0, $1, $1)`, storedDedup)},
	"inbox": {owner: "receiver", insert: fmt.Sprintf(`
		INSERT INTO outbox.inbox (receiver, event_id) SELECT '%s', event_id FROM stored(%d, $1, 0)`, storedReceiver, inboxBatch)},
}

// store fills each large table of the release's schema. It asks the database which tables there
// are, and fails for one that is not listed as either large or bounded.
func (s *site) store(size size) {
	s.t.Helper()
	for table := range s.columns() {
		if _, large := largeTables[table]; !large && boundedTables[table] == "" {
			s.t.Fatalf("the release has a table %s: add it to largeTables or to boundedTables", table)
		}
	}
	s.exec(fmt.Sprintf(storedFunction, idsPerBatch, size.padding))
	s.exec("SELECT setval('outbox.message_ids', $1)", batches*idsPerBatch)
	s.exec("INSERT INTO outbox.topics (name, archive_for) VALUES ($1, '1 day')", storedArchived)
	s.eachLargeTable(func(name string, table largeTable) error {
		err := pgx.BeginFunc(s.t.Context(), s.pool, func(tx pgx.Tx) error {
			// With wal_level = minimal, filling a table that the same transaction has truncated writes no WAL.
			if _, err := tx.Exec(s.t.Context(), "TRUNCATE outbox."+name); err != nil {
				return err
			}
			_, err := tx.Exec(s.t.Context(), table.insert, size.rows)
			return err
		})
		if err == nil {
			_, err = s.pool.Exec(s.t.Context(), "ANALYZE outbox."+name)
		}
		return err
	})
}

// columns returns each table of the outbox with its columns, separated by commas.
func (s *site) columns() map[string]string {
	s.t.Helper()
	rows, err := s.pool.Query(s.t.Context(), `
		SELECT c.relname, string_agg(quote_ident(a.attname), ', ' ORDER BY a.attnum)
		FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
		WHERE c.relnamespace = 'outbox'::regnamespace AND c.relkind IN ('r', 'p') GROUP BY 1`)
	s.must(err)
	var table, columns string
	all := map[string]string{}
	_, err = pgx.ForEachRow(rows, []any{&table, &columns}, func() error { all[table] = columns; return nil })
	s.must(err)
	return all
}

type checksum struct {
	rows int
	hash string
}

// checksums sums up the given columns of the stored rows, for each large table.
func (s *site) checksums(columns map[string]string) map[string]checksum {
	s.t.Helper()
	var mu sync.Mutex
	sums := map[string]checksum{}
	s.eachLargeTable(func(name string, table largeTable) error {
		var sum checksum
		err := s.pool.QueryRow(s.t.Context(), fmt.Sprintf(
			"SELECT count(*), coalesce(sum(hash_record_extended(ROW(%s), 0)), 0)::text FROM outbox.%s WHERE %s LIKE 'stored.%%'",
			columns[name], name, table.owner)).Scan(&sum.rows, &sum.hash)
		mu.Lock()
		defer mu.Unlock()
		sums[name] = sum
		return err
	})
	return sums
}

// eachLargeTable works on all of them at once.
func (s *site) eachLargeTable(do func(name string, table largeTable) error) {
	s.t.Helper()
	var working sync.WaitGroup
	for name, table := range largeTables {
		working.Go(func() {
			if err := do(name, table); err != nil {
				s.t.Errorf("table %s: %v", name, err)
			}
		})
	}
	working.Wait()
	if s.t.Failed() {
		s.t.FailNow()
	}
}

// lockForWriting is a statement that needs the lock which any write to a large table needs.
func lockForWriting() string {
	return "BEGIN; LOCK outbox." + strings.Join(slices.Sorted(maps.Keys(largeTables)), ", outbox.") + " IN ROW EXCLUSIVE MODE; COMMIT"
}
