package dbwrap

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

const (
	// PingEvery is the longest that the library leaves a connection silent while it depends
	// on it. Servers and proxies close a connection that looks idle.
	PingEvery = time.Second
	// watchAfter spares most flushes the cost of a watch: they end sooner.
	watchAfter = 10 * time.Millisecond
)

// Watch looks after a connection that is not in use. pgx reads only when it expects an
// answer, so it would not notice until the next statement that the connection has ended.
// Watch keeps reading, and calls ping every [PingEvery]. When either fails it closes the
// connection and calls lost.
//
// The connection must not be used until stop has returned, which waits for a ping that is
// under way. It returns why the connection was lost, or nil. Call it once.
func Watch(conn *pgx.Conn, lost func(), ping func() error) (stop func() error) {
	watching, end := context.WithCancel(context.Background())
	result := make(chan error, 1)
	start := time.AfterFunc(watchAfter, func() {
		var err error
		for err == nil && watching.Err() == nil {
			if err = readFor(watching, conn.PgConn(), PingEvery); err == nil && watching.Err() == nil {
				err = ping()
			}
		}
		if err != nil {
			lost()
			Disconnect(conn)
		}
		result <- err
	})
	return func() error {
		if end(); start.Stop() {
			return nil
		}
		return <-result
	}
}

// readFor reads from an idle connection for d, or until ctx ends. pgx is not given ctx,
// since a pool can be set up to answer its end with a request to cancel a statement.
func readFor(ctx context.Context, conn *pgconn.PgConn, d time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	if !hasDeadlines(conn.Conn()) { // A read could never be stopped, so it is only pinged.
		<-ctx.Done()
		return nil
	}
	interrupted := make(chan struct{})
	keepReading := context.AfterFunc(ctx, func() {
		_ = conn.Conn().SetReadDeadline(time.Now()) // It fails only on a closed socket, and then so does the read.
		close(interrupted)
	})

	var err error
	for err == nil { // A notice or a changed setting can arrive at any time.
		_, err = conn.ReceiveMessage(context.Background())
	}
	if keepReading() {
		return err
	}
	if <-interrupted; !pgconn.Timeout(err) {
		return err
	}
	return conn.Conn().SetReadDeadline(time.Time{})
}
