// Package dburl reads the PostgreSQL connection strings that users give the command.
//
// A connection string usually holds a password, and errors end up in logs. So no
// error from [Parse] quotes the string. Parse also refuses a string in which pgx
// would take part of the password for a host or a database, since later errors
// would show those.
package dburl

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
)

const connectTimeout = 10 * time.Second

var (
	keywordValue = regexp.MustCompile(`^[\w.]+\s*=`)
	// An "@" before the query, or one in it that a path follows.
	strayAt = regexp.MustCompile(`^[^?]*@|^[^/]*\?.*@[^&]*/`)

	errMalformed = errors.New(`want postgres://USER:PASSWORD@HOST:PORT/DATABASE or "host=HOST dbname=DATABASE"; percent-encode special characters in a URL's password`)
	errStrayAt   = errors.New(`an "@" is out of place; percent-encode special characters in the password, such as %40 for "@" and %2F for "/"`)
)

// Parse is [pgxpool.ParseConfig] with errors that never quote the string,
// since nobody can tell where the password is in a malformed one. It adds a
// connect timeout and an application name where the string has none.
func Parse(connString string) (*pgxpool.Config, error) {
	connString = strings.TrimSpace(connString)
	if err := checkShape(connString); err != nil {
		return nil, err
	}
	cfg, err := pgxpool.ParseConfig(connString)
	if err != nil {
		return nil, cause(err)
	}
	if cfg.ConnConfig.ConnectTimeout == 0 {
		cfg.ConnConfig.ConnectTimeout = connectTimeout
	}
	if cfg.ConnConfig.RuntimeParams["application_name"] == "" {
		cfg.ConnConfig.RuntimeParams["application_name"] = "pgoutbox"
	}
	return cfg, nil
}

// Explain adds the cure to an error that a setting in the URL would have prevented.
func Explain(err error) error {
	const unknownStatement, duplicateStatement = "26000", "42P05"
	if code := dbwrap.Code(err); code == unknownStatement || code == duplicateStatement {
		return fmt.Errorf("%w\nBehind a transaction pooler such as PgBouncer, add default_query_exec_mode=exec to the database URL", err)
	}
	return err
}

// checkShape refuses what pgx would misread, taking part of the password for a
// host, database or setting, which later errors then quote.
func checkShape(connString string) error {
	if keywordValue.MatchString(connString) {
		return nil
	}
	scheme, rest, _ := strings.Cut(connString, "://")
	if scheme != "postgres" && scheme != "postgresql" {
		return errMalformed
	}
	if i := strings.IndexAny(rest, "@/"); i >= 0 && rest[i] == '@' {
		rest = rest[i+1:]
	}
	if strayAt.MatchString(rest) {
		return errStrayAt
	}
	return nil
}

func cause(err error) error {
	parseErr, ok := errors.AsType[*pgconn.ParseConfigError](err)
	if !ok {
		return errMalformed
	}
	bare := *parseErr
	bare.ConnString = ""
	text, ok := strings.CutPrefix(bare.Error(), "cannot parse ``: ")
	// Syntax errors quote the piece that they stumbled on.
	if !ok || strings.HasPrefix(text, "failed to parse as") {
		return errMalformed
	}
	return errors.New(text)
}
