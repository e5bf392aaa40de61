// Package migrated gives a test an empty outbox on the shared server, without the cost of making one.
//
// Migrating a schema and dropping it takes more processor time than most tests do, and it makes
// every other connection to the database plan its statements again. So a schema whose test is over
// is emptied and given to the next test. One that its test has altered is dropped instead, so a
// test may do what it likes with its schema. A test of migrating itself wants [pgtest.Schema].
// So does one that needs the counters of pg_stat_all_tables to start at zero.
//
// There is one lock, over the list of spare schemas. Nothing else is done while it is held.
package migrated

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// patience is generous because it only ever delays a failure.
const patience = 60 * time.Second

// describe returns a text that changes with anything that emptySchema would not undo: the
// definitions, the planner's statistics, and the rows that the migrations insert.
// A catalog row gets a new xmin with every change, except for the counts that VACUUM keeps.
const describe = `
WITH relations AS (SELECT oid, xmin, reltuples FROM pg_class WHERE relnamespace = '{schema}'::regnamespace)
SELECT md5(string_agg(part, ' ' ORDER BY part)) FROM (
    SELECT concat_ws(':', oid, xmin, reltuples) FROM relations
    UNION ALL SELECT xmin::text FROM pg_namespace WHERE nspname = '{schema}'
    UNION ALL SELECT xmin::text FROM pg_proc WHERE pronamespace = '{schema}'::regnamespace
    UNION ALL SELECT xmin::text FROM pg_type WHERE typnamespace = '{schema}'::regnamespace
    UNION ALL SELECT xmin::text FROM pg_attribute WHERE attrelid = ANY (ARRAY(SELECT oid FROM relations)) AND attnum > 0
    UNION ALL SELECT xmin::text FROM pg_statistic WHERE starelid = ANY (ARRAY(SELECT oid FROM relations))
    UNION ALL SELECT s::text FROM {schema}.settings s
    UNION ALL SELECT m::text FROM {schema}.pgoutbox_migrations m
) parts (part)`

// emptySchema truncates only the tables that were written to, since each gets new files. The
// lock comes first, to wait for a statement that a killed process may have left running.
const emptySchema = `DO $$
DECLARE
    tables regclass[] := ARRAY(SELECT oid FROM pg_class
        WHERE relnamespace = '{schema}'::regnamespace AND relkind = 'r' AND relname NOT IN ('settings', 'pgoutbox_migrations'));
    used text;
BEGIN
    EXECUTE 'LOCK ' || array_to_string(tables, ', ');
    used := string_agg(t::text, ', ') FROM unnest(tables) t WHERE pg_relation_size(t) > 0;
    IF used IS NOT NULL THEN
        EXECUTE 'TRUNCATE ' || used || ' RESTART IDENTITY CASCADE';
    END IF;
    PERFORM setval('{schema}.message_ids', 1, false);
END $$`

var (
	names atomic.Int64
	spare struct {
		sync.Mutex
		schemas []*schema
	}
)

type schema struct {
	name string
	// conn stays open between tests, because a new connection is slow at first.
	conn *pgx.Conn
	// unused is what describe returned before the test began.
	unused string
}

// Schema returns the name of a schema in the shared database that is as Migrate leaves it.
// It is the test's own until its cleanup.
func Schema(t testing.TB) string {
	t.Helper()
	url := pgtest.URL(t)
	s := takeSpare()
	if s == nil {
		var err error
		if s, err = create(url); err != nil {
			t.Fatalf("migrate a schema: %v", err)
		}
	}
	t.Cleanup(func() {
		// A test that failed may have left something running there.
		if err := s.giveBack(!t.Failed()); err != nil {
			t.Errorf("clear the schema %s: %v", s.name, err)
		}
	})
	return s.name
}

// takeSpare returns the schema that has been spare the longest, or nil.
func takeSpare() (s *schema) {
	spare.Lock()
	defer spare.Unlock()
	if len(spare.schemas) > 0 {
		s, spare.schemas = spare.schemas[0], spare.schemas[1:]
	}
	return s
}

func create(url string) (*schema, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	pool, err := pgxpool.New(ctx, url)
	if err != nil {
		return nil, err
	}
	defer pool.Close()
	s := &schema{name: fmt.Sprintf("migrated_%d", names.Add(1))}
	if err := pgoutbox.Migrate(ctx, pool, pgoutbox.WithSchema(s.name)); err != nil {
		return nil, err
	}
	conn, err := pool.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	s.conn = conn.Hijack()
	s.unused, err = s.describe(ctx)
	return s, err
}

// giveBack makes the schema a spare one if it may be reused and has not been altered. Otherwise it drops it.
func (s *schema) giveBack(mayReuse bool) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	// An error here means that the test has dropped something.
	if now, err := s.describe(ctx); err != nil || now != s.unused || !mayReuse {
		_, err := s.conn.Exec(ctx, s.sql("DROP SCHEMA IF EXISTS {schema} CASCADE"))
		return errors.Join(err, s.conn.Close(ctx))
	}
	_, err := s.conn.Exec(ctx, s.sql(emptySchema))
	if err == nil {
		s.unused, err = s.describe(ctx)
	}
	if err != nil {
		return errors.Join(err, s.conn.Close(ctx))
	}
	spare.Lock()
	defer spare.Unlock()
	spare.schemas = append(spare.schemas, s)
	return nil
}

func (s *schema) describe(ctx context.Context) (description string, err error) {
	err = s.conn.QueryRow(ctx, s.sql(describe)).Scan(&description)
	return description, err
}

func (s *schema) sql(text string) string { return strings.ReplaceAll(text, "{schema}", s.name) }
