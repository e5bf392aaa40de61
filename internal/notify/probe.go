package notify

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
)

const (
	// echoWait is how long the listener waits to hear its own test notification.
	echoWait = time.Second
	// A deaf listener tries again after retrySoon. If it has seen the pooler lend its
	// backend to another connection, there is no doubt, and it waits for retryLate.
	retrySoon, retryLate = 10 * time.Second, 10 * time.Minute
	// mostBorrowed bounds the connections that are opened at once to find one backend.
	mostBorrowed = 32
)

// ErrDeaf says that the listener can connect, and yet hears nothing.
var ErrDeaf = errors.New("LISTEN succeeds but no notification arrives: a transaction pooler is probably in the way")

// deafness is why a probe failed. It counts as an ErrDeaf, and says when to try again.
type deafness struct {
	error
	retryAfter time.Duration
}

func (deafness) Is(target error) bool { return target == ErrDeaf }

// probe finds out whether a connection can hear notifications, before it listens for real.
//
// A pooler in transaction mode lends a backend for one transaction at a time. A LISTEN
// there succeeds and stays with the backend, whose later borrowers get the notifications.
// Other proxies keep the backend for a client that listens. Only a try tells them apart.
// So the probe listens on a private channel, and takes that back if it hears nothing.
type probe struct {
	pool    *pgxpool.Pool
	channel string // a plain identifier
	// listening is the process id of a backend that still has the probe's LISTEN, or "".
	listening string
}

func newProbe(pool *pgxpool.Pool) *probe {
	return &probe{pool: pool, channel: "pgoutbox_probe_" + strings.ToLower(rand.Text())}
}

// check returns a [deafness] unless conn can hear. It calls heardNothing before it
// clears up, which can take a while.
func (p *probe) check(ctx context.Context, conn *pgx.Conn, heardNothing func()) error {
	// A pooler reports a made-up process id when a client connects, so a real one
	// shows that the connection is direct.
	backend, err := lastValue(ctx, conn, "SELECT pg_backend_pid()")
	if err != nil || backend == strconv.FormatUint(uint64(conn.PgConn().PID()), 10) {
		return err
	}
	if p.listening != "" && !p.unlisten(ctx, conn) {
		return deafness{ErrDeaf, retrySoon}
	}

	// Make sure first that a notification can be sent, so that there is nothing to clear up if not.
	sender, err := dbwrap.Connect(ctx, p.pool)
	if err == nil {
		defer dbwrap.Disconnect(sender)
		err = p.send(ctx, sender)
	}
	if err != nil {
		return deafness{fmt.Errorf("cannot send a test notification: %w", err), retrySoon}
	}

	// From here on it must clear up, even if the subscription is ending.
	ctx, cancel := dbwrap.Uninterrupted(ctx, 2*patience)
	defer cancel()
	if p.listening, err = lastValue(ctx, conn, "LISTEN "+p.channel+"; SELECT pg_backend_pid()"); err != nil {
		return err
	}
	if p.send(ctx, sender) == nil && p.hears(ctx, conn) {
		_, err = conn.Exec(ctx, "UNLISTEN "+p.channel)
		p.listening = ""
		return err
	}
	heardNothing()
	if p.unlistenOn(ctx, sender) {
		return deafness{ErrDeaf, retryLate}
	}
	p.unlisten(ctx, conn)
	return deafness{ErrDeaf, retrySoon}
}

func (p *probe) send(ctx context.Context, sender *pgx.Conn) error {
	_, err := sender.Exec(ctx, "NOTIFY "+p.channel)
	return err
}

// hears waits for the probe's own notification. Behind a pooler others can arrive too, if
// someone has left a LISTEN on a backend that conn borrowed.
func (p *probe) hears(ctx context.Context, conn *pgx.Conn) bool {
	ctx, cancel := context.WithTimeout(ctx, echoWait)
	defer cancel()
	for {
		if n, err := conn.WaitForNotification(ctx); err != nil || n.Channel == p.channel {
			return err == nil
		}
	}
}

// unlistenOn runs UNLISTEN on whichever backend conn gets, and reports whether that was the one.
func (p *probe) unlistenOn(ctx context.Context, conn *pgx.Conn) bool {
	if backend, _ := lastValue(ctx, conn, "UNLISTEN "+p.channel+"; SELECT pg_backend_pid()"); backend == p.listening {
		p.listening = ""
	}
	return p.listening == ""
}

// unlisten takes the LISTEN back. It reports false if the pooler has not lent its backend in
// time. Behind a pooler in session mode the listener's own connection has it, so that goes first.
func (p *probe) unlisten(ctx context.Context, own *pgx.Conn) bool {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for tries := 1; !p.unlistenOn(ctx, own) && !p.borrow(ctx); tries++ {
		if !backoff.Sleep(ctx, backoff.Delay(tries, 10*time.Millisecond, time.Second)) {
			return false
		}
	}
	p.listening = ""
	return true
}

// borrow reports true once it has run UNLISTEN on the backend, or that has ended. Nobody can
// ask a pooler for a certain backend. So it borrows idle ones, and keeps each in a
// transaction so as to get another. It gives them all back if the one it wants is busy.
func (p *probe) borrow(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, echoWait) // Others may be waiting for those that it keeps.
	defer cancel()
	statement := fmt.Sprintf(`BEGIN; UNLISTEN %s; SELECT coalesce(
		(SELECT CASE WHEN pid = pg_backend_pid() THEN 'done' ELSE coalesce(state, 'idle') END FROM pg_stat_activity WHERE pid = %s), 'done')`,
		p.channel, p.listening)
	for range mostBorrowed {
		conn, err := dbwrap.Connect(ctx, p.pool)
		if err != nil {
			return false
		}
		defer dbwrap.Disconnect(conn)
		defer dbwrap.Rollback(ctx, conn)
		switch state, _ := lastValue(ctx, conn, statement); state {
		case "idle":
		case "done":
			_, err := conn.Exec(ctx, "COMMIT")
			return err == nil
		default:
			return false
		}
	}
	return false
}

// lastValue sends statements together, so that a pooler runs them on one backend. The
// last must return one value.
func lastValue(ctx context.Context, conn *pgx.Conn, statements string) (string, error) {
	results, err := conn.PgConn().Exec(ctx, statements).ReadAll()
	if err != nil {
		return "", err
	}
	return string(results[len(results)-1].Rows[0][0]), nil
}
