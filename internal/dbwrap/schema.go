package dbwrap

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"regexp"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
)

// Schema is the PostgreSQL schema that an outbox lives in.
type Schema struct {
	name      string
	qualified sync.Map // statement as written → as sent
}

var (
	validName   = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,62}$`)
	placeholder = regexp.MustCompile(`\boutbox\.`)
)

// NewSchema reports false for a name that is not a plain identifier. One that
// is needs no escaping, even inside a string literal or a function body.
func NewSchema(name string) (*Schema, bool) {
	return &Schema{name: name}, validName.MatchString(name)
}

// Name returns the name, unquoted.
func (s *Schema) Name() string { return s.name }

// Quoted returns the name as SQL.
func (s *Schema) Quoted() string { return `"` + s.name + `"` }

// Qualify rewrites the library's SQL, which names the schema "outbox".
func (s *Schema) Qualify(sql string) string {
	done, ok := s.qualified.Load(sql)
	if !ok {
		done = placeholder.ReplaceAllLiteralString(sql, s.Quoted()+".")
		s.qualified.Store(sql, done)
	}
	return done.(string)
}

// LockKey returns the key of the advisory lock for a purpose and a topic. The
// schema's name is part of it, so outboxes in one database do not share locks. It
// is positive, and its low 8 bits are clear, so a lane can be added to it. Clients
// of every version must agree on it.
func (s *Schema) LockKey(purpose, topic string) int64 {
	sum := sha256.Sum256([]byte("pgoutbox\x00" + s.name + "\x00" + purpose + "\x00" + topic))
	return int64(binary.BigEndian.Uint64(sum[:])>>9<<8 | 1<<8)
}

// On returns the queries, run as they are on a connection or in a transaction.
func (s *Schema) On(conn dbsqlc.DBTX) *dbsqlc.Queries { return dbsqlc.New(Qualifying(s, conn)) }

// Qualifier puts the user's schema names into a statement. [Schema] is one.
type Qualifier interface{ Qualify(sql string) string }

// Qualifying returns conn, with each statement rewritten on its way there.
func Qualifying(schema Qualifier, conn dbsqlc.DBTX) dbsqlc.DBTX { return qualifying{schema, conn} }

type qualifying struct {
	schema Qualifier
	conn   dbsqlc.DBTX
}

func (q qualifying) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	return q.conn.Exec(ctx, q.schema.Qualify(sql), args...)
}

func (q qualifying) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	return q.conn.Query(ctx, q.schema.Qualify(sql), args...)
}

func (q qualifying) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	return q.conn.QueryRow(ctx, q.schema.Qualify(sql), args...)
}
