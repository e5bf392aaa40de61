// Package dburl reads the PostgreSQL connection strings that users give the command.
//
// A connection string usually holds a password, and errors end up in logs. So no
// error from [Parse] quotes the string. Parse also refuses a string in which pgx
// would take part of the password for a host or a database, since later errors
// would show those.
//
// People paste the strings that they use with psql, so every parameter of libpq
// is understood. pgx knows about half, and parameters.go lists the others. Each
// of those is honoured, or ignored where that does no harm. One that asks for a
// protection which we cannot give is refused by name.
package dburl

import (
	"errors"
	"fmt"
	"maps"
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
// connect timeout and an application name where the string has none, and its
// connections always speak UTF-8.
func Parse(connString string) (*pgxpool.Config, error) {
	connString = strings.TrimSpace(connString)
	if err := checkShape(connString); err != nil {
		return nil, err
	}
	cfg, err := pgxpool.ParseConfig(nameHosts(connString))
	if err != nil {
		return nil, cause(err)
	}
	if err := applyParameters(cfg); err != nil {
		return nil, err
	}
	if cfg.ConnConfig.ConnectTimeout == 0 {
		cfg.ConnConfig.ConnectTimeout = connectTimeout
	}
	if cfg.ConnConfig.RuntimeParams["application_name"] == "" {
		cfg.ConnConfig.RuntimeParams["application_name"] = "pgoutbox"
	}
	// Go's strings are UTF-8, and pgx converts nothing. A setting that is sent by
	// name beats one in "options", and those of the role and the database.
	maps.DeleteFunc(cfg.ConnConfig.RuntimeParams, func(name, _ string) bool { return strings.EqualFold(name, "client_encoding") })
	cfg.ConnConfig.RuntimeParams["client_encoding"] = "UTF8"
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
	if scheme, _, _ := strings.Cut(connString, "://"); scheme != "postgres" && scheme != "postgresql" {
		return errMalformed
	}
	if strayAt.MatchString(afterLogin(connString)) {
		return errStrayAt
	}
	return nil
}

// afterLogin returns a URL from its host on.
func afterLogin(url string) string {
	_, rest, _ := strings.Cut(url, "://")
	if i := strings.IndexAny(rest, "@/"); i >= 0 && rest[i] == '@' {
		return rest[i+1:]
	}
	return rest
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
