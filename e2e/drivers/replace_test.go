package drivers_test

import (
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/outboxtest"
)

func TestMessagesAreReplacedAndCancelled(t *testing.T) {
	const awkward = `{"a,b"} \x00 'é' NULL $1`
	due := func(key, payload string) pgoutbox.MessageOpts {
		return pgoutbox.MessageOpts{ReplaceKey: key, Payload: []byte(payload), DeliverAt: time.Unix(0, 0)}
	}
	eachDriver(t, func(s *service) {
		s.commit(due(awkward, "replaced"), text("plain"), due("NULL", "replaced"), due("c", "cancelled"))
		s.commit(due(awkward, "from Go"))
		must(s, s.transact(func(tx pgoutbox.SQLTx) error {
			query := "SELECT " + s.schema + ".add_message($1, $2, deliver_at => now(), replace_key => $3), " + s.schema + ".cancel_message($1, $4)"
			return tx.QueryRowContext(s.Context(), query, s.topic, "from SQL", "NULL", "c").Scan(new(int64), new(bool))
		}))
		outboxtest.RequirePayloads(s, s.drain(), "plain", "from Go", "from SQL")
	})
}
