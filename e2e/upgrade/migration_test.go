package upgrade

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox"
)

// pauses makes a migration wait for an advisory lock at the points where it holds the most locks: after
// it has built an index, and just before it commits, when it records its version. The test has that lock.
const pauses = `
CREATE FUNCTION pause() RETURNS void LANGUAGE sql SET lock_timeout = 0
AS 'SELECT pg_advisory_lock(1); SELECT pg_advisory_unlock(1)';

CREATE FUNCTION pause_after_index() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN PERFORM public.pause(); END';
CREATE EVENT TRIGGER pause ON ddl_command_end WHEN TAG IN ('CREATE INDEX') EXECUTE FUNCTION pause_after_index();

CREATE FUNCTION pause_before_commit() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM public.pause(); RETURN NULL; END';
CREATE TRIGGER pause AFTER INSERT ON outbox.pgoutbox_migrations EXECUTE FUNCTION pause_before_commit()`

const pausedStatement = `
SELECT a.query FROM pg_locks l JOIN pg_stat_activity a USING (pid)
WHERE l.locktype = 'advisory' AND (l.classid, l.objid, l.objsubid) = (0, 1, 1) AND NOT l.granted`

// migrateWithPauses migrates with this checkout's code, and calls paused at each pause with the statement that
// has just run. A lock that the migration holds there stays held until paused returns. So a lock that stops
// anyone is sure to be noticed, however quick the migration would have been on this machine.
func (s *site) migrateWithPauses(paused func(statement string)) {
	s.t.Helper()
	ctx := s.t.Context()
	s.exec(pauses)
	gate, err := pgx.Connect(ctx, s.url)
	s.must(err)
	defer func() { s.must(gate.Close(context.Background())) }()
	_, err = gate.Exec(ctx, "SELECT pg_advisory_lock(1)")
	s.must(err)

	migrated := make(chan error, 1)
	go func() { migrated <- pgoutbox.Migrate(ctx, s.pool) }()
	for resumed := time.Now(); !s.t.Failed(); {
		if time.Since(resumed) > patience {
			s.t.Errorf("the migration has got no further for %v: it may be waiting for a producer's open transaction", patience)
		}
		select {
		case err := <-migrated:
			s.must(err)
			return
		case <-time.After(20 * time.Millisecond):
		}
		var statement string
		if err := gate.QueryRow(ctx, pausedStatement).Scan(&statement); !errors.Is(err, pgx.ErrNoRows) {
			s.must(err)
			paused(firstCodeLine(statement))
			// The migration is first in line for the lock. It gives it straight back.
			_, err = gate.Exec(ctx, "SELECT pg_advisory_unlock(1); SELECT pg_advisory_lock(1)")
			s.must(err)
			resumed = time.Now()
		}
	}
	s.t.Fatal("that was during the migration")
}

func firstCodeLine(statement string) string {
	for line := range strings.Lines(statement) {
		if line = strings.TrimSpace(line); line != "" && !strings.HasPrefix(line, "--") {
			return line
		}
	}
	return statement
}
