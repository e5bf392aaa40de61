package outboxtest

import (
	_ "embed"
	"encoding/json"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/headers"
	"github.com/pgoutbox/pgoutbox/internal/lane"
)

//go:embed added.sql
var addedQuery string

// Added returns the messages that the open transaction tx has added to topic, in order, delayed ones included.
// It reads the tables, so it sees what hooks, dedup keys and triggers did, and nothing from other transactions.
func Added(t testing.TB, tx pgx.Tx, topic string, opts ...Option) []*pgoutbox.Message {
	t.Helper()
	return added(t, tx, topic, opts)
}

// AddedSQL is [Added] for a database/sql transaction.
func AddedSQL(t testing.TB, tx pgoutbox.SQLTx, topic string, opts ...Option) []*pgoutbox.Message {
	t.Helper()
	return added(t, dbwrap.FromSQL(tx), topic, opts)
}

func added(t testing.TB, tx dbsqlc.DBTX, topic string, opts []Option) []*pgoutbox.Message {
	t.Helper()
	schema := schemaOf(t, opts)
	ctx, cancel := operationContext()
	defer cancel()
	var rows []struct {
		pgoutbox.Message
		Lane          int16  `json:"lane"`
		PackedHeaders []byte `json:"packed_headers"`
	}
	var encoded string
	err := tx.QueryRow(ctx, schema.Qualify(addedQuery), topic).Scan(&encoded)
	if err == nil {
		err = json.Unmarshal([]byte(encoded), &rows)
	}
	if err != nil {
		t.Fatalf("outboxtest: read topic %q in schema %q: %v", topic, schema.Name(), err)
	}

	var msgs []*pgoutbox.Message
	for _, row := range rows {
		row.Topic, row.Priority, row.Headers = topic, lane.Priority(row.Lane), headers.Decode(row.PackedHeaders)
		msgs = append(msgs, &row.Message)
	}
	return msgs
}
