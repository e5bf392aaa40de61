package importer

import (
	"context"
	"regexp"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgoutbox/pgoutbox/internal/cli/importer/importersql"
)

// queries returns the generated queries, set to run on conn in the user's two schemas.
func (im *Importer) queries(conn importersql.DBTX) *importersql.Queries {
	return importersql.New(inSchemas{conn: conn, from: im.From, to: im.To})
}

// inSchemas rewrites each statement on its way to conn. As written, the SQL
// calls the old schema "hatchet" and the new one "outbox".
type inSchemas struct {
	conn     importersql.DBTX
	from, to string
}

// Comments are matched so that they can be left alone: a name may hold a line
// end, and the rest of it would then be read as SQL.
var commentOrSchema = regexp.MustCompile(`--.*|\b(?:hatchet|outbox)\.`)

// qualify replaces both names in one pass. The old schema may be called
// anything, "outbox.v1" for one, and a second pass would rewrite that too.
func (s inSchemas) qualify(sql string) string {
	return commentOrSchema.ReplaceAllStringFunc(sql, func(match string) string {
		switch match {
		case "hatchet.":
			return pgx.Identifier{s.from}.Sanitize() + "."
		case "outbox.":
			return pgx.Identifier{s.to}.Sanitize() + "."
		}
		return match
	})
}

func (s inSchemas) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	return s.conn.Exec(ctx, s.qualify(sql), args...)
}

func (s inSchemas) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	return s.conn.Query(ctx, s.qualify(sql), args...)
}

func (s inSchemas) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	return s.conn.QueryRow(ctx, s.qualify(sql), args...)
}
