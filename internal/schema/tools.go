package schema

import (
	"fmt"
	"strings"

	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
)

// opening comes before the migrations when the transaction is someone else's. Its
// arguments are the table of versions, the version to start from, the key of the
// lock that [Migrations.Apply] takes, and the schema's name.
//
// A migration passes notes from one statement to a later one in settings that last as
// long as the transaction. Without one it would stop halfway, so that is checked first.
//
// A table of versions with no rows was truncated, or came from a schema-only dump.
// It says nothing of the version, and passes the check.
const opening = `-- The migrations shorten lock_timeout. The last statement puts it back.
SELECT set_config('pgoutbox.lock_timeout', current_setting('lock_timeout'), true);

DO $$
DECLARE
    installed bigint := 0;
BEGIN
    IF coalesce(current_setting('pgoutbox.lock_timeout', true), '') = '' THEN
        RAISE EXCEPTION 'pgoutbox: this script must run inside one transaction';
    END IF;
    -- A client that would migrate the schema itself waits for this lock.
    PERFORM pg_advisory_xact_lock(%[3]d);
    IF to_regclass('%[1]s') IS NOT NULL THEN
        SELECT max(version_id) INTO installed FROM %[1]s WHERE is_applied;
    END IF;
    IF installed <> %[2]d THEN
        RAISE EXCEPTION 'pgoutbox: schema %[4]s is at version %%, but this script starts from version %[2]d', installed
            USING HINT = format('Print it with "pgoutbox migrate sql --after %%s".', installed);
    END IF;
END
$$;
`

const closing = "SELECT set_config('lock_timeout', current_setting('pgoutbox.lock_timeout'), true);\n"

// WithoutTransactions rewrites what [Migrations.Script] returned for a schema and a
// version, so that all of it runs in a transaction that a migration tool has begun.
// An empty script stays empty.
func WithoutTransactions(script string, schema *dbwrap.Schema, after int64) string {
	if script == "" {
		return ""
	}
	var out strings.Builder
	fmt.Fprintf(&out, opening, schema.Quoted()+"."+versionTable, after, schema.LockKey("migrate", ""), schema.Quoted())
	for line := range strings.Lines(script) {
		// The BEGIN of a function's body has no semicolon.
		if line != "BEGIN;\n" && line != "COMMIT;\n" {
			out.WriteString(line)
		}
	}
	out.WriteString(closing)
	return out.String()
}

// gooseFile has goose send the script in one piece, since it would otherwise split a
// function's body at its semicolons. With no Down section, "goose down" would report
// success and leave the tables, and the next "goose up" would fail on them.
const gooseFile = `-- +goose Up
-- +goose StatementBegin
%s-- +goose StatementEnd

-- +goose Down
-- +goose StatementBegin
DO $$ BEGIN
    RAISE EXCEPTION 'pgoutbox: its migrations cannot be undone';
END $$;
-- +goose StatementEnd
`

// ForGoose makes a goose migration of what [WithoutTransactions] returned.
func ForGoose(script string) string {
	if script == "" {
		return "-- +goose Up\n-- pgoutbox has no later migration.\n" // goose refuses an empty file.
	}
	return fmt.Sprintf(gooseFile, script)
}
