package doctor

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgoutbox/pgoutbox/internal/cli/doctor/doctorsql"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
)

const (
	// fillingQueue is far more than a queue holds while its listeners keep up.
	fillingQueue = 0.1
	// From crowdedQueue on, the library sends no wake-ups. PostgreSQL then warns a
	// session that notifies, and names the listener that is furthest behind.
	crowdedQueue = 0.5
	// warningInterval is the least time between two of those warnings, to whichever session.
	warningInterval = 5 * time.Second
)

// queueFull reports whether err is the refusal of a NOTIFY for lack of room.
func queueFull(err error) bool {
	const programLimitExceeded = "54000"
	return dbwrap.Code(err) == programLimitExceeded
}

// notifyQueue looks for a listener, of any application, that has stopped taking
// its notifications. The server keeps all later ones until it does.
func (e *exam) notifyQueue(ctx context.Context) ([]Finding, error) {
	usage, err := e.queries.NotifyQueueUsage(ctx)
	if err != nil || usage < fillingQueue {
		return nil, err
	}
	var pid int32
	if e.queueCrowded = usage >= crowdedQueue; e.queueCrowded {
		if pid, err = e.askForSlowestListener(ctx); err != nil {
			return nil, err
		}
	}
	suspects, err := e.queries.PossibleListeners(ctx, pid)
	if err != nil {
		return nil, err
	}
	sessions := make([]string, len(suspects))
	for i, s := range suspects {
		sessions[i] = describeSession(s)
	}

	summary := fmt.Sprintf("The server's NOTIFY queue is %.0f%% full. From 50%% on, no wake-ups are sent, and subscribers only poll.", 100*usage)
	if pid != 0 && len(sessions) > 0 {
		return []Finding{warning(summary+" The listener that holds it up is "+sessions[0]+".",
			fmt.Sprintf("Have that application end its transaction and read its notifications, or run: SELECT pg_terminate_backend(%d);", pid))}, nil
	}
	if len(sessions) > 0 {
		summary += " The listener that holds it up may be " + strings.Join(sessions, ", or ") + "."
	}
	return []Finding{warning(summary,
		`From 50% on, the server's log gives the listener's pid, after "NOTIFY queue is". End its transaction, or run: SELECT pg_terminate_backend(PID);`)}, nil
}

var firstNumber = regexp.MustCompile(`\d+`)

// askForSlowestListener notifies until the server's warning comes, since no view
// shows who listens. It returns 0 if other sessions got the warnings.
func (e *exam) askForSlowestListener(ctx context.Context) (pid int32, err error) {
	conn, err := dbwrap.Connect(ctx, e.pool, func(c *pgx.ConnConfig) {
		c.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) {
			// The detail may be in any language, and the pid is its only number.
			if n, err := strconv.ParseInt(firstNumber.FindString(notice.Detail), 10, 32); err == nil {
				pid = int32(n)
			}
		}
	})
	if err != nil {
		return 0, err
	}
	defer dbwrap.Disconnect(conn)
	pid = 0 // A notice at login is about something else.

	const pause = 250 * time.Millisecond
	for waited := time.Duration(0); waited <= warningInterval+pause; waited += pause {
		if err := doctorsql.New(conn).Notify(ctx, "pgoutbox_doctor"); err != nil && !queueFull(err) {
			return 0, err
		}
		if pid != 0 || !backoff.Sleep(ctx, pause) {
			break
		}
	}
	return pid, ctx.Err()
}

func describeSession(s doctorsql.PossibleListenersRow) string {
	details := fmt.Sprintf("role %q, application %q, database %q", s.Role, s.Application, s.Database)
	if s.InTransaction {
		details += ", in a transaction for " + seconds(s.AgeSeconds)
	}
	if s.NotReading {
		details += ", not reading from its connection"
	}
	return fmt.Sprintf("pid %d (%s)", s.PID, details)
}
