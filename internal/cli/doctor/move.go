package doctor

import (
	"context"
	"fmt"

	"github.com/pgoutbox/pgoutbox/internal/cli/doctor/doctorsql"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
)

// subscriptions finds a move by logical replication that is not over. The old
// database still delivers the rows that arrive here, and they come in any order.
func (e *exam) subscriptions(ctx context.Context) ([]Finding, error) {
	subscriptions, err := e.queries.Subscriptions(ctx, e.Schema, e.relations)
	return findEach(subscriptions, err, func(s doctorsql.SubscriptionsRow) Finding {
		copies := "copies"
		if !s.Enabled {
			copies = "is disabled, but set to copy"
		}
		return warning(
			fmt.Sprintf("Subscription %s %s rows into the outbox. A consumer here would deliver them a second time, or out of order.", s.QuotedName, copies),
			fmt.Sprintf("Start no producers or consumers here until the move is over. Then run the doctor again after: DROP SUBSCRIPTION %s;", s.QuotedName))
	})
}

// ids finds rows that were copied in without their sequence, as logical replication does it.
func (e *exam) ids(ctx context.Context) ([]Finding, error) {
	if !e.schemaUsable {
		return []Finding{skipped("The schema cannot be read.", "")}, nil
	}
	schema, _ := dbwrap.NewSchema(e.Schema) // The name has served to make a client.
	ids, err := doctorsql.New(dbwrap.Qualifying(schema, e.pool)).MessageIDs(ctx)
	if denied(err) {
		return []Finding{skipped("This role may not read the messages.", "")}, nil
	}
	if err != nil || ids.Next > ids.Highest {
		return nil, err
	}
	return []Finding{failure(
		fmt.Sprintf("The sequence message_ids will issue id %d next, but the tables hold ids up to %d. New messages would overtake older ones, or fail to be added.", ids.Next, ids.Highest),
		// With greatest, the statement cannot set the sequence back if it is run late.
		fmt.Sprintf("Once no more rows are being copied in, run as the schema's owner: SELECT setval('%[1]s.message_ids', greatest(%[2]d, last_value)) FROM %[1]s.message_ids;",
			schema.Quoted(), ids.Highest))}, nil
}
