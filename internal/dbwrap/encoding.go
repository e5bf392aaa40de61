package dbwrap

import (
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	utf8Name       = "UTF8"
	maxStoredBytes = 4096
)

// learnEncodings notes how the pool's connections encode text, from the first that it sees.
//
// pgx sends Go's strings as they are, so the server misreads them unless the client's
// encoding is UTF-8. That gets a warning. It is not changed for the user, since what
// such connections have stored would then read differently.
func (db *DB) learnEncodings(conn *pgx.Conn) {
	db.firstConn.Do(func() {
		client, server := conn.PgConn().ParameterStatus("client_encoding"), conn.PgConn().ParameterStatus("server_encoding")
		if db.allUTF8.Store(client == utf8Name && server == utf8Name); client != utf8Name {
			db.Log.Warn().Str("client_encoding", client).
				Msg("pgoutbox: topics and keys that are not ASCII will not match those of other clients; add client_encoding=UTF8 to the database URL")
		}
	})
}

// LearnFrom is for a pool that only producers use, whose connections the library never borrows.
func (db *DB) LearnFrom(tx Tx) {
	if pooled, ok := tx.(*pgxpool.Tx); ok {
		db.learnEncodings(pooled.Conn())
	}
}

// Storable makes an error's text fit for a column of PostgreSQL: valid UTF-8 with no NUL,
// cut to 4 KiB between characters. It is never empty, since an empty column means that
// nothing failed. Other encodings lack characters, and all have ASCII. So with
// one of those, the rest is written as escapes such as \u20ac.
func (db *DB) Storable(text string) string {
	text = text[:min(len(text), maxStoredBytes+utf8.UTFMax)]
	text = strings.ReplaceAll(strings.ToValidUTF8(text, "\uFFFD"), "\x00", "\uFFFD")
	if text == "" {
		return "(an error with no text)"
	}
	if !db.allUTF8.Load() {
		text = notASCII.ReplaceAllStringFunc(text, func(s string) string { return strings.Trim(strconv.QuoteToASCII(s), `"`) })
	}
	return strings.ToValidUTF8(text[:min(len(text), maxStoredBytes)], "")
}

var notASCII = regexp.MustCompile(`[^[:ascii:]]+`)
