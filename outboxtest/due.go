package outboxtest

import (
	_ "embed"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox/internal/notify"
	"github.com/pgoutbox/pgoutbox/internal/support/limits"
)

//go:embed due.sql
var dueQuery string

// MakeDue ends the wait of the topic's delayed, retrying and snoozed messages, so that a test
// of tomorrow's reminder or of a fifth attempt need not sleep. [Drain] then delivers them. They
// all come due at once, so only the order within each key is kept. Their counts of attempts stay
// as they are, and one that fails again waits again.
//
// If the test has a subscriber running, MakeDue wakes it, provided that it uses
// [pgoutbox.NewPGPubSub] with the default channel. Otherwise the subscriber finds the
// messages when it next polls. A subscriber that is waiting because its whole destination
// has failed still finishes that wait first.
func MakeDue(t testing.TB, pool *pgxpool.Pool, topic string, opts ...Option) {
	t.Helper()
	schema := schemaOf(t, opts)
	ctx, cancel := operationContext()
	defer cancel()
	err := limits.CheckTopic(topic)
	if err == nil {
		_, err = pool.Exec(ctx, schema.Qualify(dueQuery), topic, notify.DefaultChannel)
	}
	if err != nil {
		t.Fatalf("outboxtest: make topic %q due in schema %q: %v", topic, schema.Name(), err)
	}
}
