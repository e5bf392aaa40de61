// Package drivers_test adds messages through database/sql and the libraries built on it.
package drivers_test

import (
	"context"
	"database/sql"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/jmoiron/sqlx"
	_ "github.com/lib/pq"
	"go.uber.org/goleak"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/migrated"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
	"github.com/pgoutbox/pgoutbox/outboxtest"
)

func TestMain(m *testing.M) {
	// GORM's statement cache starts a goroutine that nothing can stop.
	pgtest.Main(m, goleak.IgnoreTopFunction("gorm.io/gorm/internal/lru.NewLRU[...].func1"))
}

// transact runs fn in a transaction, the way a library's users do. It commits unless fn fails.
type transact func(fn func(pgoutbox.SQLTx) error) error

var drivers = []struct {
	name, driver, urlParams string
	wrap                    func(*testing.T, *sql.DB) transact
}{
	{"pgx stdlib", "pgx", "", plain},
	{"pgx stdlib, exec mode", "pgx", "&default_query_exec_mode=exec", plain},
	{"pgx stdlib, simple protocol", "pgx", "&default_query_exec_mode=simple_protocol", plain},
	{"pq", "postgres", "", plain},
	{"pq, binary parameters", "postgres", "&binary_parameters=yes", plain},
	{"sqlx", "postgres", "", withSqlx},
	{"GORM", "pgx", "", withGORM(gorm.Config{})},
	{"GORM, prepared statements", "pgx", "", withGORM(gorm.Config{PrepareStmt: true})},
}

func plain(t *testing.T, db *sql.DB) transact {
	return func(fn func(pgoutbox.SQLTx) error) error {
		tx, err := db.BeginTx(t.Context(), nil)
		must(t, err)
		defer tx.Rollback()
		if err := fn(tx); err != nil {
			return err
		}
		return tx.Commit()
	}
}

func withSqlx(t *testing.T, db *sql.DB) transact {
	return func(fn func(pgoutbox.SQLTx) error) error {
		tx := sqlx.NewDb(db, "postgres").MustBeginTx(t.Context(), nil)
		defer func() { _ = tx.Rollback() }()
		if err := fn(tx); err != nil {
			return err
		}
		return tx.Commit()
	}
}

func withGORM(config gorm.Config) func(*testing.T, *sql.DB) transact {
	return func(t *testing.T, db *sql.DB) transact {
		own := config
		orm, err := gorm.Open(postgres.New(postgres.Config{Conn: db}), &own)
		must(t, err)
		return func(fn func(pgoutbox.SQLTx) error) error {
			return orm.Transaction(func(tx *gorm.DB) error { return fn(tx.Statement.ConnPool.(pgoutbox.SQLTx)) })
		}
	}
}

// service is an outbox, a table of business rows beside it, and one driver's way to a transaction.
type service struct {
	*testing.T
	outbox   *pgoutbox.Client
	pool     *pgxpool.Pool
	schema   string
	topic    string // unique, because wake-ups of all schemas share a channel
	recorder *outboxtest.Recorder
	transact transact
}

// eachDriver runs test once per driver. They share one outbox, with a topic each.
func eachDriver(t *testing.T, test func(s *service)) {
	t.Parallel()
	schema, pool := migrated.Schema(t), pgtest.Pool(t)
	wakeups, err := pgoutbox.NewPGPubSub(t.Context(), pool)
	must(t, err)
	outbox, err := pgoutbox.New(t.Context(), pool, pgoutbox.WithSchema(schema), pgoutbox.WithPubSub(wakeups))
	must(t, err)
	t.Cleanup(func() { must(t, outbox.Close(context.Background())) })
	_, err = pool.Exec(t.Context(), "CREATE TABLE "+schema+".business (topic text)")
	must(t, err)

	for _, d := range drivers {
		t.Run(d.name, func(t *testing.T) {
			db, err := sql.Open(d.driver, pgtest.URL(t)+d.urlParams)
			must(t, err)
			t.Cleanup(func() { must(t, db.Close()) })
			s := &service{
				T: t, outbox: outbox, pool: pool, schema: schema, topic: t.Name(),
				recorder: &outboxtest.Recorder{}, transact: d.wrap(t, db),
			}
			outbox.AddFlusher(s.topic, s.recorder)
			test(s)
		})
	}
}

func (s *service) add(tx pgoutbox.SQLTx, msgs ...pgoutbox.MessageOpts) error {
	return s.outbox.AddMessagesSQL(s.Context(), tx, s.topic, msgs)
}

func (s *service) commit(msgs ...pgoutbox.MessageOpts) {
	s.Helper()
	must(s, s.transact(func(tx pgoutbox.SQLTx) error { return s.add(tx, msgs...) }))
}

func (s *service) drain() []*pgoutbox.Message {
	s.Helper()
	return outboxtest.Drain(s, s.outbox, s.topic)
}

func (s *service) writeBusinessRow(tx pgoutbox.SQLTx) error {
	insert := "INSERT INTO " + s.schema + ".business VALUES ($1) RETURNING topic"
	return tx.QueryRowContext(s.Context(), insert, s.topic).Scan(new(string))
}

func (s *service) requireBusinessRows(want int) {
	s.Helper()
	var got int
	must(s, s.pool.QueryRow(s.Context(), "SELECT count(*) FROM "+s.schema+".business WHERE topic = $1", s.topic).Scan(&got))
	if got != want {
		s.Fatalf("got %d business rows, want %d", got, want)
	}
}

func text(payload string) pgoutbox.MessageOpts { return pgoutbox.MessageOpts{Payload: []byte(payload)} }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
