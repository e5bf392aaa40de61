package doctor

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/cli/doctor/doctorsql"
)

const (
	oldestServer = 14
	// wakeUpTimeout is far beyond the millisecond or so that a notification takes.
	wakeUpTimeout = 3 * time.Second
)

func (e *exam) server(ctx context.Context) ([]Finding, error) {
	server, err := e.queries.Server(ctx)
	e.readOnly = server.ReadOnly
	switch {
	case err != nil:
		return nil, err
	case server.MajorVersion < oldestServer:
		return []Finding{failure(fmt.Sprintf("PostgreSQL %d is not supported.", server.MajorVersion),
			fmt.Sprintf("Upgrade to PostgreSQL %d or later.", oldestServer))}, nil
	case server.Standby:
		return []Finding{failure("The server is a standby, and the outbox has to write.",
			"Connect to the primary. With several hosts in the URL, add target_session_attrs=read-write.")}, nil
	case e.readOnly:
		return []Finding{failure("Transactions are read-only, and the outbox has to write.",
			"Turn off default_transaction_read_only for this role and database. Some providers turn it on when the disk is full.")}, nil
	}
	return nil, nil
}

// wakeUps sends a real notification, since LISTEN succeeds even where none can arrive.
func (e *exam) wakeUps(ctx context.Context) ([]Finding, error) {
	if e.readOnly {
		return []Finding{skipped("The server does not accept writes.", "")}, nil
	}
	if e.queueCrowded {
		return []Finding{skipped("The NOTIFY queue is too full for wake-ups.", "")}, nil
	}
	if heard, err := e.hearsItself(ctx); heard || err != nil {
		return nil, err
	}
	e.wakeUpsLost = true
	return []Finding{warning(
		fmt.Sprintf("A notification did not arrive within %s, so subscribers find messages only when they poll.", wakeUpTimeout),
		"Listen through a direct URL, or a pooler in session mode: give it to the relay as --wake-ups or wake_ups, and in Go to NewPGPubSub's pool. "+
			"Or shorten the poll interval.")}, nil
}

// hearsItself goes through the library's own listener, which takes care to leave
// no LISTEN on a connection that a pooler will lend to someone else.
func (e *exam) hearsItself(ctx context.Context) (bool, error) {
	const topic = "doctor"
	listening, stop := context.WithCancel(ctx)
	defer stop()
	pubSub, err := pgoutbox.NewPGPubSub(listening, e.pool, pgoutbox.WithNotifyChannel("pgoutbox_doctor_"+rand.Text()))
	if err != nil {
		return false, err
	}
	heard, err := pubSub.Sub(listening, topic)
	if err != nil {
		return false, err
	}
	defer func() {
		stop()
		for range heard { // It is closed once the listener has disconnected.
		}
	}()
	if err := pubSub.Pub(ctx, topic, nil); err != nil {
		return false, err
	}
	select {
	case _, open := <-heard:
		return open, ctx.Err()
	case <-time.After(wakeUpTimeout):
		return false, nil
	}
}

// pooler relies on a pooler making up the process id that it reports at the start of a connection.
func (e *exam) pooler(ctx context.Context) ([]Finding, error) {
	conn, err := e.pool.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Release()
	pid, err := doctorsql.New(conn).BackendPID(ctx)
	if err != nil || pid == int64(conn.Conn().PgConn().PID()) {
		return nil, err
	}
	if !e.wakeUpsLost {
		return []Finding{{Level: OK, Summary: "There is a pooler or proxy in the way, but no sign that it shares sessions."}}, nil
	}
	findings := []Finding{warning(
		"A pooler in transaction mode is in the way, so a dead consumer is noticed only when its lease runs out.",
		"Connect consumers directly; producers can stay behind the pooler. Or shorten the lease (--lease-duration, WithLeaseDuration), "+
			"and set the relay's --wake-ups or wake_ups to a direct URL, or to off.")}
	if e.preparesStatements {
		findings = append(findings, warning(
			"This URL has pgx prepare statements, which many poolers do not support.",
			"Add default_query_exec_mode=exec to the URL, or set max_prepared_statements in PgBouncer 1.21 or later."))
	}
	return findings, nil
}
