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
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
	"github.com/pgoutbox/pgoutbox/internal/support/health"
)

const (
	pingEvery = 4 * time.Second
	patience  = 5 * time.Second
	probeWait = time.Second
)

var errDeaf = errors.New("LISTEN succeeds but no notification arrives: a transaction pooler is probably in the way")

// Listener serves every topic over one connection, which is open while anyone listens.
type Listener struct {
	Life    context.Context
	Pool    *pgxpool.Pool
	Channel string
	Log     zerolog.Logger
	Health  health.Streak

	mu       sync.Mutex
	handlers map[string]map[*handler]struct{}
	run      *run
}

type handler struct{ hear func(Note) }

type run struct {
	stop    context.CancelFunc
	started chan struct{} // closed after the first try to connect
	err     error         // of that try
	done    chan struct{}
}

// Listen calls hear, which must not block, for each note on topic and after
// each reconnection. It returns once the server is listening. After cancel
// returns, hear is not called again.
func (l *Listener) Listen(ctx context.Context, topic string, hear func(Note)) (cancel func(), err error) {
	if err := l.Life.Err(); err != nil {
		return nil, err
	}
	h := &handler{hear}
	l.mu.Lock()
	if l.run == nil {
		life, stop := context.WithCancel(l.Life)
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

func (l *Listener) remove(r *run, topic string, h *handler) {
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
		l.Health.Record(nil)
	}
}

func (l *Listener) keepListening(ctx context.Context, r *run) {
	defer close(r.done)
	probe := "pgoutbox_probe_" + rand.Text()
	conn, err := l.connect(ctx, probe)
	r.err = err
	close(r.started)
	if err != nil {
		return
	}
	for {
		if err == nil {
			err = l.receive(ctx, conn, probe)
			dbwrap.Disconnect(conn)
		}
		if ctx.Err() != nil {
			return
		}
		l.Log.Warn().Err(err).Msg("pgoutbox: the listener lost its connection")
		if !backoff.Sleep(ctx, backoff.Delay(l.Health.Record(err), 50*time.Millisecond, 2*time.Second)) {
			return
		}
		if conn, err = l.connect(ctx, probe); err == nil {
			l.wakeAll() // Notifications sent in between are gone.
		}
	}
}

func (l *Listener) connect(ctx context.Context, probe string) (*pgx.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*patience)
	defer cancel()
	conn, err := dbwrap.Connect(ctx, l.Pool, func(c *pgx.ConnConfig) { c.OnNotification = nil })
	if err != nil {
		return nil, err
	}
	if _, err := conn.Exec(ctx, fmt.Sprintf("LISTEN %s; LISTEN %s", pgx.Identifier{l.Channel}.Sanitize(), pgx.Identifier{probe}.Sanitize())); err != nil {
		dbwrap.Disconnect(conn)
		return nil, err
	}
	return conn, nil
}

// receive hands out notes until the connection fails. Behind a pooler it
// doubts the connection until it has heard a probe sent from another.
func (l *Listener) receive(ctx context.Context, conn *pgx.Conn, probe string) error {
	for proven := false; ; {
		direct, err := ping(ctx, conn)
		if err != nil {
			return err
		}
		wait, probed := pingEvery, false
		if proven = proven || direct; proven {
			l.Health.Record(nil)
		} else {
			send, cancel := context.WithTimeout(ctx, probeWait)
			wait, probed = probeWait, dbsqlc.New(l.Pool).Notify(send, probe, "") == nil
			cancel()
		}

		heard, err := l.receiveFor(ctx, conn, wait, probe)
		if err != nil {
			return err
		}
		if proven = proven || heard; probed && !proven && l.Health.Record(errDeaf) == 1 {
			l.Log.Warn().Err(errDeaf).Msg("pgoutbox: wake-ups do not work; subscribers will poll")
		}
	}
}

// receiveFor hands out notes for a while, or until it hears the probe.
func (l *Listener) receiveFor(ctx context.Context, conn *pgx.Conn, d time.Duration, probe string) (heardProbe bool, err error) {
	wait, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	for {
		n, err := conn.WaitForNotification(wait)
		switch {
		case err == nil && n.Channel == probe:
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

func ping(ctx context.Context, conn *pgx.Conn) (direct bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	server, err := dbsqlc.New(conn).Ping(ctx)
	if err == nil && server.ReadOnly {
		err = errors.New("the connection has turned read-only")
	}
	return server.Pid == int64(conn.PgConn().PID()), err
}

func (l *Listener) dispatch(payload string) {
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

func (l *Listener) wakeAll() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for topic, handlers := range l.handlers {
		for h := range handlers {
			h.hear(Note{Topic: topic})
		}
	}
}
