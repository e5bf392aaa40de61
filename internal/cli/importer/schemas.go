package importer

import (
	"regexp"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox/internal/cli/importer/importersql"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
)

// queries returns the generated queries, set to run on conn in the user's two schemas.
func (im *Importer) queries(conn importersql.DBTX) *importersql.Queries {
	return importersql.New(dbwrap.Qualifying(schemas{from: im.From, to: im.To}, conn))
}

// schemas are the user's names for the two schemas. As written, the SQL calls
// the old one "hatchet" and the new one "outbox".
type schemas struct{ from, to string }

// Comments are matched so that they can be left alone: a name may hold a line
// end, and the rest of it would then be read as SQL.
var commentOrSchema = regexp.MustCompile(`--.*|\b(?:hatchet|outbox)\.`)

// Qualify replaces both names in one pass. The old schema may be called
// anything, "outbox.v1" for one, and a second pass would rewrite that too.
func (s schemas) Qualify(sql string) string {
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
