package notify

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
	"github.com/pgoutbox/pgoutbox/internal/support/health"
)

const (
	// A connection that only waits would never notice that its server is gone,
	// so the listener pings it.
	pingEvery = 4 * time.Second
	// patience bounds one statement.
	patience = 5 * time.Second
	// echoWait is how long the listener waits to hear its own test notification.
	echoWait = time.Second
)

var errDeaf = errors.New("LISTEN succeeds but no notification arrives: a transaction pooler is probably in the way")

// listener hears every topic's notes on one connection outside the pool. The
// connection is open while anyone listens, and is replaced when it fails.
type listener struct {
	PostgresConfig
	life   context.Context
	health health.Streak

	mu       sync.Mutex
	handlers map[string]map[*handler]struct{} // by topic
	run      *run                             // nil while nobody listens
}

type handler struct{ hear func(Note) }

// run is the goroutine that owns the connection, from the first handler to the last.
type run struct {
	stop    context.CancelFunc
	started chan struct{} // closed after the first try to connect
	err     error         // of that try
	done    chan struct{}
}

// listen calls hear, which must not block, for each note on topic and after
// each reconnection. It returns once the server is listening. After cancel
// returns, hear is not called again.
func (l *listener) listen(ctx context.Context, topic string, hear func(Note)) (cancel func(), err error) {
	if err := l.life.Err(); err != nil {
		return nil, err
	}
	h := &handler{hear}
	l.mu.Lock()
	if l.run == nil {
		life, stop := context.WithCancel(l.life)
		l.run = &run{stop: stop, started: make(chan struct{}), done: make(chan struct{})}
		l.handlers = map[string]map[*handler]struct{}{}
		go l.keepListening(life, l.run)
	}
	if l.handlers[topic] == nil {
		l.handlers[topic] = map[*handler]struct{}{}
	}
	l.handlers[topic][h] = struct{}{}
	r := l.run
	l.mu.Unlock()

	cancel = sync.OnceFunc(func() { l.remove(r, topic, h) })
	select {
	case <-r.started:
		err = r.err
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		cancel()
		return nil, err
	}
	return cancel, nil
}

func (l *listener) remove(r *run, topic string, h *handler) {
	l.mu.Lock()
	if delete(l.handlers[topic], h); len(l.handlers[topic]) == 0 {
		delete(l.handlers, topic)
	}
	last := len(l.handlers) == 0
	if last {
		l.run = nil
	}
	l.mu.Unlock()
	if last {
		r.stop()
		<-r.done
		l.health.Record(nil)
	}
}

// keepListening reconnects after any failure but the first. That one is for
// listen to return, since it is most likely a mistake in the settings.
func (l *listener) keepListening(ctx context.Context, r *run) {
	defer close(r.done)
	echo := "pgoutbox_probe_" + rand.Text()
	conn, err := l.connect(ctx, echo)
	r.err = err
	close(r.started)
	if err != nil {
		return
	}
	for {
		if err == nil {
			err = l.receive(ctx, conn, echo)
			dbwrap.Disconnect(conn)
		}
		if ctx.Err() != nil {
			return
		}
		l.Log.Warn().Err(err).Msg("pgoutbox: the listener lost its connection")
		if !backoff.Sleep(ctx, backoff.Delay(l.health.Record(err), 50*time.Millisecond, 2*time.Second)) {
			return
		}
		if conn, err = l.connect(ctx, echo); err == nil {
			l.wakeAll() // Notifications sent in between are gone.
		}
	}
}

func (l *listener) connect(ctx context.Context, echo string) (*pgx.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*patience)
	defer cancel()
	conn, err := dbwrap.Connect(ctx, l.Pool, func(c *pgx.ConnConfig) { c.OnNotification = nil })
	if err != nil {
		return nil, err
	}
	if _, err := conn.Exec(ctx, fmt.Sprintf("LISTEN %s; LISTEN %s", pgx.Identifier{l.Channel}.Sanitize(), pgx.Identifier{echo}.Sanitize())); err != nil {
		dbwrap.Disconnect(conn)
		return nil, err
	}
	return conn, nil
}

// receive hands out notes until the connection fails. Behind a transaction
// pooler LISTEN succeeds and then hears nothing. So unless the connection is
// direct, it counts as healthy only once it has heard an echo: a notification on a
// private channel, which the listener sends itself through the pool.
func (l *listener) receive(ctx context.Context, conn *pgx.Conn, echo string) error {
	for proven := false; ; {
		direct, err := ping(ctx, conn)
		if err != nil {
			return err
		}
		wait, sent := pingEvery, false
		if proven = proven || direct; proven {
			l.health.Record(nil)
		} else {
			send, cancel := context.WithTimeout(ctx, echoWait)
			wait, sent = echoWait, dbsqlc.New(l.Pool).Notify(send, echo, "") == nil
			cancel()
		}

		heard, err := l.receiveFor(ctx, conn, wait, echo)
		if err != nil {
			return err
		}
		if proven = proven || heard; sent && !proven && l.health.Record(errDeaf) == 1 {
			l.Log.Warn().Err(errDeaf).Msg("pgoutbox: wake-ups do not work; subscribers will poll")
		}
	}
}

// receiveFor hands out notes for a while, or until it hears the echo.
func (l *listener) receiveFor(ctx context.Context, conn *pgx.Conn, d time.Duration, echo string) (heardEcho bool, err error) {
	wait, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	for {
		n, err := conn.WaitForNotification(wait)
		switch {
		case err == nil && n.Channel == echo:
			return true, nil
		case err == nil:
			l.dispatch(n.Payload)
		case wait.Err() != nil && ctx.Err() == nil && !conn.IsClosed():
			return false, nil
		default:
			return false, err
		}
	}
}

// ping checks the connection. A pooler reports a made-up process id when a
// client connects, so a real one shows that the connection is direct.
func ping(ctx context.Context, conn *pgx.Conn) (direct bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	server, err := dbsqlc.New(conn).Ping(ctx)
	if err == nil && server.ReadOnly {
		err = errors.New("the connection has turned read-only")
	}
	return server.Pid == int64(conn.PgConn().PID()), err
}

func (l *listener) dispatch(payload string) {
	var note Note
	if err := json.Unmarshal([]byte(payload), &note); err != nil {
		l.Log.Debug().Str("channel", l.Channel).Msg("pgoutbox: ignored a notification that is not a wake-up")
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for h := range l.handlers[note.Topic] {
		h.hear(note)
	}
}

func (l *listener) wakeAll() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for topic, handlers := range l.handlers {
		for h := range handlers {
			h.hear(Note{Topic: topic})
		}
	}
}
