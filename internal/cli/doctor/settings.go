package doctor

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgoutbox/pgoutbox/internal/cli/doctor/doctorsql"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/support/humantext"
)

// shortTimeout is the limit below which adding a large batch on a busy server is at risk.
const shortTimeout = 2 * time.Second

// settingSources says pg_settings.source in a user's words. Any other is the server's own configuration.
var settingSources = map[string]string{
	"client":        "in the URL or PGOPTIONS",
	"database user": "for the role in this database",
	"user":          "for the role",
	"database":      "for the database",
	"global":        "for all roles",
	"session":       "by an earlier user of a shared connection",
}

// limitedWork is what the timeouts that count running time can cancel. The
// library turns them off for its own transactions, and these are the user's.
var limitedWork = map[string]string{
	"statement_timeout":   "adds, a fan-out's copies and a flusher's own statements",
	"transaction_timeout": "the transactions of producers",
}

// timeouts names each one that is on, though few are in the way.
func (e *exam) timeouts(ctx context.Context) ([]Finding, error) {
	login, err := e.queries.Login(ctx)
	if err != nil {
		return nil, err
	}
	timeouts, err := e.queries.Timeouts(ctx)
	return findEach(timeouts, err, func(t doctorsql.TimeoutsRow) Finding {
		limit := time.Duration(t.Milliseconds) * time.Millisecond
		summary := fmt.Sprintf("%s is %s, set %s.", t.Name, humantext.FormatDuration(limit), cmp.Or(settingSources[t.Source], "for the server"))
		work, limits := limitedWork[t.Name]
		if !limits {
			return Finding{Level: OK, Summary: summary + " The outbox's own work is not affected."}
		}
		if limit >= shortTimeout {
			return Finding{Level: OK, Summary: summary + " It limits only " + work + "."}
		}
		fix := fmt.Sprintf("Raise it, and then restart the clients: ALTER ROLE %s IN DATABASE %s SET %s = '30s';", login.QuotedRole, login.QuotedDatabase, t.Name)
		if t.Source == "client" { // That beats what the role says.
			fix = "Raise it in the URL or PGOPTIONS, to 30000 (milliseconds) for example."
		}
		return warning(summary+" That is short enough to cancel "+work+".", fix)
	})
}

// encoding is about services that use the library. The command forces UTF-8 on
// its own connections, so this opens one with what plain pgx would send.
func (e *exam) encoding(ctx context.Context) ([]Finding, error) {
	const setting, invalidValue = "client_encoding", "22023"
	const fix = "Add client_encoding=UTF8 to the URL of every Go service that uses the outbox, as the relay and these commands do themselves. " +
		"If topics or keys go beyond ASCII, let the outbox drain first: what is stored would read differently."
	cfg := e.pool.Config().ConnConfig
	plain, err := pgconn.ParseConfig(cfg.ConnString())
	if err != nil {
		return nil, err
	}
	delete(cfg.RuntimeParams, setting)
	if given, ok := plain.RuntimeParams[setting]; ok {
		cfg.RuntimeParams[setting] = given
	}
	conn, err := pgconn.ConnectConfig(ctx, &cfg.Config)
	if code := dbwrap.Code(err); code == invalidValue || code == dbwrap.FeatureNotSupported {
		return []Finding{warning("The server refuses the URL's client_encoding, so a Go service could not connect with it.", fix)}, nil
	} else if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close(ctx) }()

	var findings []Finding
	if client := conn.ParameterStatus(setting); client != "UTF8" {
		findings = append(findings, warning(fmt.Sprintf(
			"A Go service gets the client encoding %s with this URL, but its text is UTF-8. Topics and keys beyond ASCII may then not match those of other clients.", client), fix))
	}
	// SQL_ASCII stores any bytes.
	if stored := conn.ParameterStatus("server_encoding"); stored != "UTF8" && stored != "SQL_ASCII" {
		findings = append(findings, Finding{Level: OK, Summary: fmt.Sprintf(
			"The database's encoding is %s, so it refuses a topic or key with a character that %[1]s lacks.", stored)})
	}
	return findings, nil
}
