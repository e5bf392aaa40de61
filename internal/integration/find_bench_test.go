package integration

import (
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// aMillion is so many messages of 200 bytes and one header, in 10,000 topics and 200,000 keys.
const aMillion = `SELECT nextval('{schema}.message_ids') AS id, md5(i::text)::uuid AS event_id, 'tenant.' || i % 10000 AS topic,
	'key-' || i % 200000 AS key, 4 + get_byte(sha256(('key-' || i % 200000)::bytea), 0) % 32 AS lane,
	int4send(1) || 'n'::bytea || int4send(length(i::text)) || i::text::bytea AS headers, repeat(md5(i::text), 7)::char(200)::text::bytea AS payload
	FROM generate_series(1, 1000000) i`

// BenchmarkFind makes the table in docs/finding.md.
func BenchmarkFind(b *testing.B) {
	pool, schema := pgtest.Pool(b), pgtest.Schema(b)
	client, err := pgoutbox.New(b.Context(), pool, pgoutbox.WithSchema(schema), pgoutbox.WithMaintenance(false))
	noError(b, err)
	defer func() { noError(b, client.Close(b.Context())) }()
	exec := func(statements ...string) {
		for _, statement := range statements {
			_, err := pool.Exec(b.Context(), strings.ReplaceAll(statement, "{schema}", schema))
			noError(b, err)
		}
	}
	find := func(name string, want int, filter pgoutbox.FindFilter) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				found, err := client.Find(b.Context(), filter)
				noError(b, err)
				equal(b, "found", len(found), want)
			}
		})
	}
	const columns = "id, event_id, topic, key, lane, headers, payload"
	exec("INSERT INTO {schema}.dead ("+columns+", inserted_at, attempts, last_error) SELECT *, now(), 1, 'refused ' || event_id FROM ("+aMillion+") m",
		"INSERT INTO {schema}.archive ("+columns+", inserted_at) SELECT *, now() FROM ("+aMillion+") m",
		"VACUUM ANALYZE {schema}.dead, {schema}.archive", "CHECKPOINT")
	var event uuid.UUID
	noError(b, pool.QueryRow(b.Context(), "SELECT md5('500007')::uuid").Scan(&event))

	find("event", 2, pgoutbox.FindFilter{EventID: event})
	find("key", 10, pgoutbox.FindFilter{Key: "key-7"})
	find("error", 1, pgoutbox.FindFilter{Error: event.String()})
	find("header", 2, pgoutbox.FindFilter{Headers: map[string]string{"n": "500007"}})

	exec("INSERT INTO {schema}.messages ("+columns+") "+aMillion, "VACUUM ANALYZE {schema}.messages", "CHECKPOINT")
	find("event with pending", 3, pgoutbox.FindFilter{EventID: event})
	find("event in one topic with pending", 3, pgoutbox.FindFilter{EventID: event, Topic: "tenant.7"})

	exec("TRUNCATE {schema}.messages", "DROP INDEX {schema}.dead_by_event, {schema}.dead_by_key, {schema}.archive_by_event, {schema}.archive_by_key")
	find("event with no indexes", 2, pgoutbox.FindFilter{EventID: event})
}
