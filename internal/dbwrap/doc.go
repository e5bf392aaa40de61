// Package dbwrap runs the statements of package dbsqlc in the way that an
// outbox needs. There are four ways:
//
//   - [Schema.On] runs them as they are, in the user's transaction.
//   - [ThenCommit] sends one together with that transaction's COMMIT.
//   - [Schema.Isolated], which is what a [DB] does, gives each a short
//     transaction of its own.
//   - [Schema.Pipeline] sends several in one round trip, for a claim.
//
// Invariants:
//   - Every statement is rewritten for the user's schema. No other text of the
//     user's is ever put into SQL.
//   - The library's own transactions are READ COMMITTED, whatever the database's
//     default. Claims depend on each statement seeing what committed before it.
//   - They do not depend on the user's timeouts or output styles: see settings.go.
//   - On a pooled connection, settings are changed for one transaction only. It goes
//     back to its pool with no transaction open.
//
// The package takes no locks of its own.
package dbwrap
