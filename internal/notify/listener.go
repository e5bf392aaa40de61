package notify

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/pattern"
	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
	"github.com/pgoutbox/pgoutbox/internal/support/health"
)

// patience bounds one statement.
const patience = 5 * time.Second

// listener hears every topic's notes on one connection outside the pool. The
// connection is open while anyone listens, and is replaced when it fails.
type listener struct {
	PostgresConfig
	life     context.Context
	repeater *repeater
	health   health.Streak

	mu       sync.Mutex
	handlers map[string]map[*handler]struct{} // by topic, with those of patterns under ""
	run      *run                             // nil while nobody listens
}

// handler hears the notes of one topic, or of all that match a pattern.
type handler struct {
	topic   string // "" for a pattern
	pattern pattern.Pattern
	hear    func(Note)
}

// run is the goroutine that owns the connection, from the first handler to the last.
type run struct {
	stop    context.CancelFunc
	started chan struct{} // closed after the first try to connect
	err     error         // of that try
	done    chan struct{}
}

// listen calls h.hear, which must not block, for each of its notes, and with h.topic
// after each reconnection. It returns once the server is listening. After cancel
// returns, h.hear is not called again.
func (l *listener) listen(ctx context.Context, h *handler) (cancel func(), err error) {
	if err := l.life.Err(); err != nil {
		return nil, err
	}
	topic := h.topic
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
// listen to return, since it is most likely a mistake in the settings. But being
// deaf is no reason to refuse a subscription, which polls too.
func (l *listener) keepListening(ctx context.Context, r *run) {
	defer close(r.done)
	probe, husher := newProbe(l.Pool), newHusher(l)
	start := sync.OnceFunc(func() { close(r.started) })
	conn, err := l.connect(ctx, probe, start)
	if err != nil && !errors.Is(err, ErrDeaf) {
		r.err = err
		start()
		return
	}
	start()
	for {
		if err == nil {
			err = l.receive(ctx, conn, husher)
			dbwrap.Disconnect(conn)
		}
		if ctx.Err() != nil || !l.rest(ctx, err) {
			return
		}
		if conn, err = l.connect(ctx, probe, start); err == nil {
			l.wakeAll() // Notifications sent in between are gone.
		}
	}
}

// rest reports a failure, and waits until it is time to connect again. It is false if ctx ends first.
func (l *listener) rest(ctx context.Context, err error) bool {
	reported := errors.Is(l.health.Err(1), ErrDeaf)
	failures := l.health.Record(err)
	deaf, ok := errors.AsType[deafness](err)
	if !ok {
		l.Log.Warn().Err(err).Msg("pgoutbox: the listener lost its connection")
		return backoff.Sleep(ctx, backoff.Delay(failures, 50*time.Millisecond, 2*time.Second))
	}
	if !reported {
		l.Log.Warn().Err(err).Msg("pgoutbox: wake-ups do not work; subscribers will poll")
	}
	// Health goes by failures in a row, and each second without wake-ups counts as one.
	for until := time.Now().Add(deaf.retryAfter); time.Now().Before(until) && backoff.Sleep(ctx, time.Second); {
		l.health.Record(err)
	}
	return ctx.Err() == nil
}

// connect returns a connection that is listening. See [probe.check] for heardNothing.
func (l *listener) connect(ctx context.Context, probe *probe, heardNothing func()) (*pgx.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*patience)
	defer cancel()
	conn, err := dbwrap.Connect(ctx, l.Pool, func(c *pgx.ConnConfig) { c.OnNotification = nil })
	if err != nil {
		return nil, err
	}
	if err = probe.check(ctx, conn, heardNothing); err == nil {
		_, err = conn.Exec(ctx, "LISTEN "+pgx.Identifier{l.Channel}.Sanitize())
	}
	if err != nil {
		dbwrap.Disconnect(conn)
		return nil, err
	}
	return conn, nil
}

// receive hands out notes until the connection fails. One that only waited would look
// idle to a proxy, and would never notice that its server is gone. So it pings too.
func (l *listener) receive(ctx context.Context, conn *pgx.Conn, husher *husher) error {
	husher.queries = dbsqlc.New(conn)
	defer husher.leaveConnection(ctx)
	for pingAt := time.Now(); ; {
		if !time.Now().Before(pingAt) {
			if err := ping(ctx, conn); err != nil {
				return err
			}
			l.health.Record(nil)
			pingAt = time.Now().Add(dbwrap.PingEvery)
		}
		if err := husher.act(ctx); err != nil {
			return err
		}
		if err := l.receiveUntil(ctx, conn, husher.mayWaitUntil(pingAt), husher); err != nil {
			return err
		}
	}
}

// receiveUntil hands out notes until the given time, or until the husher needs the connection.
func (l *listener) receiveUntil(ctx context.Context, conn *pgx.Conn, until time.Time, husher *husher) error {
	wait, cancel := context.WithDeadline(ctx, until)
	defer cancel()
	for {
		n, err := conn.WaitForNotification(wait)
		switch {
		case err == nil:
			if note, wanted := l.dispatch(n.Payload); wanted {
				husher.hear(note, n.Payload)
			}
			if husher.isDue() {
				return nil
			}
		case wait.Err() != nil && ctx.Err() == nil && !conn.IsClosed():
			return nil
		default:
			return err
		}
	}
}

func ping(ctx context.Context, conn *pgx.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	readOnly, err := dbsqlc.New(conn).Ping(ctx)
	if err == nil && readOnly {
		err = errors.New("the connection has turned read-only")
	}
	return err
}

// dispatch returns the note, and whether any handler wanted it.
func (l *listener) dispatch(payload string) (_ Note, wanted bool) {
	note, ok := decode(payload)
	if !ok {
		l.Log.Debug().Str("channel", l.Channel).Msg("pgoutbox: ignored a notification that is not a wake-up")
		return note, false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for h := range l.handlers[note.Topic] {
		h.hear(note)
		wanted = true
	}
	for h := range l.handlers[""] {
		if h.pattern.Match(note.Topic) {
			h.hear(note)
			wanted = true
		}
	}
	return note, wanted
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
