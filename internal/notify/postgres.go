package notify

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
	"github.com/pgoutbox/pgoutbox/internal/support/limits"
)

const (
	// DefaultChannel is also the default of the SQL function add_message.
	DefaultChannel = "pgoutbox_pubsub"
	// MaxChannelBytes and maxNoteBytes are PostgreSQL's limits.
	MaxChannelBytes = 63
	maxNoteBytes    = 7999
)

var errQueueFull = errors.New(`the server's queue of notifications is over half full, behind a listener that is stuck in a transaction: "pgoutbox doctor" names it`)

// PostgresConfig describes a [Postgres].
type PostgresConfig struct {
	Pool    *pgxpool.Pool
	Channel string
	Log     zerolog.Logger
	// FollowUpOnly keeps NOTIFY out of producers' transactions altogether.
	FollowUpOnly bool
}

// Postgres is the [Transport] on LISTEN and NOTIFY. Several clients may share one.
//
// PostgreSQL commits transactions that have run NOTIFY one at a time, so
// producers that all notified could no longer share a write to disk. Instead
// each tries an advisory lock, and only the one that gets it notifies. The
// others are followed up: once they have committed, a goroutine notifies for them.
// On a topic that is very busy none does either, and a [repeater] wakes it instead.
type Postgres struct {
	config   PostgresConfig
	life     context.Context
	listener listener
	followUp followUp
	repeater repeater
	notes    noteCache
}

// NewPostgres returns a transport that works until life ends.
func NewPostgres(life context.Context, config PostgresConfig) *Postgres {
	p := &Postgres{
		config: config, life: life,
		listener: listener{life: life, PostgresConfig: config},
		followUp: followUp{life: life, PostgresConfig: config},
	}
	p.repeater.followUp, p.listener.repeater = &p.followUp, &p.repeater
	return p
}

// InsertWakeUp is the arguments of the SQL function wake, for an INSERT of messages to
// call. With no Channel it wakes nobody, and the INSERT need not call it.
type InsertWakeUp struct {
	Channel, Note string
	// Lock must be won to notify inside the transaction. With 0, nobody wins.
	Lock int64

	postgres *Postgres
}

// FollowUp must be called after the INSERT, with what the SQL function returned: 0, or
// the id of a transaction that did not notify.
func (w InsertWakeUp) FollowUp(xid int64) {
	switch p := w.postgres; {
	case p == nil:
	case w.Channel == "":
		p.repeater.added(w.Note)
	case xid != 0 && p.followUp.add(xid, w.Note):
		p.repeater.count(w.Note)
	}
}

func (p *Postgres) inInsert(r *Router, topic string) InsertWakeUp {
	w := InsertWakeUp{Note: p.notes.encode(topic), postgres: p}
	if !p.repeater.isSilent(w.Note) {
		w.Channel = p.config.Channel
	}
	if !p.config.FollowUpOnly {
		w.Lock = r.wakeLock
	}
	return w
}

// sendPending sends the wake-ups of all the transactions that have committed by now.
func (p *Postgres) sendPending(ctx context.Context) error {
	over, err := p.repeater.round(ctx, true)
	if err != nil { // Another client may be counting on them.
		p.repeater.added(over...)
	}
	return errors.Join(err, p.followUp.sendCommitted(ctx))
}

// afterUnseenCommit treats the transaction as a silent one, since its id is not known.
func (p *Postgres) afterUnseenCommit(_ *Router, topic string) {
	p.repeater.added(p.notes.encode(topic))
}

func (*Postgres) afterAdd(context.Context, *Router, dbwrap.Tx, string, *Deferred) error { return nil }

func (p *Postgres) publish(ctx context.Context, _ *Router, topics []string) error {
	return notifyOn(ctx, p.config.Pool, p.config.Channel, notesFor(topics)...)
}

func (p *Postgres) listen(ctx context.Context, _ *Router, topic string, _ time.Duration, wake func()) (stop func(), err error) {
	return p.listener.listen(ctx, &handler{topic: topic, hear: func(Note) { wake() }})
}

// The methods below are the public PubSub, which users call, or wrap.

// Pub notifies now.
func (p *Postgres) Pub(ctx context.Context, topic string, payload []byte) error {
	note, err := checkedNote(topic, payload)
	if err != nil {
		return err
	}
	return errs.Topic(topic, "notify", notifyOn(ctx, p.config.Pool, p.config.Channel, note))
}

// notifyOn returns errQueueFull, and does not notify, if the server has too little room.
func notifyOn(ctx context.Context, conn dbsqlc.DBTX, channel string, notes ...string) error {
	sent, err := dbsqlc.New(conn).Notify(ctx, channel, notes)
	if err == nil && !sent {
		return errQueueFull
	}
	return err
}

// PubInTx notifies when tx commits.
func (p *Postgres) PubInTx(ctx context.Context, tx pgx.Tx, topic string, payload []byte) error {
	note, err := checkedNote(topic, payload)
	if err != nil {
		return err
	}
	var xid int64
	switch r := p.caller(ctx); {
	case p.config.FollowUpOnly:
		xid, err = dbsqlc.New(tx).CurrentTransaction(ctx)
	case r != nil: // An add, which takes its turn at NOTIFY as it would with no wrapper.
		xid, err = r.db.Schema.On(tx).Wake(ctx, p.config.Channel, note, r.wakeLock)
	default:
		if err = notifyOn(ctx, tx, p.config.Channel, note); errors.Is(err, errQueueFull) {
			p.followUp.report(err)
			return nil // A wake-up is not worth the user's transaction.
		}
	}
	if err == nil && xid != 0 {
		p.followUp.add(xid, note)
	}
	return errs.Topic(topic, "notify", err)
}

// Sub calls hear, which must not block, for each of the topic's notes. When ctx
// or the transport's life ends, it stops and calls ended.
func (p *Postgres) Sub(ctx context.Context, topic string, hear func(Note), ended func()) error {
	if err := limits.CheckTopic(topic); err != nil {
		return err
	}
	p.caller(ctx)
	stop, err := p.listener.listen(ctx, handlerFor(ctx, topic, hear))
	if err != nil {
		return errs.Topic(topic, "listen", err)
	}
	end := sync.OnceFunc(func() {
		stop()
		ended()
	})
	forget := context.AfterFunc(p.life, end)
	context.AfterFunc(ctx, func() {
		forget()
		end()
	})
	return nil
}

func checkedNote(topic string, payload []byte) (string, error) {
	if err := limits.CheckTopic(topic); err != nil {
		return "", err
	}
	note := Note{Topic: topic, Payload: payload}.encode()
	if len(note) > maxNoteBytes {
		return "", fmt.Errorf("pgoutbox: topic %q: %w: the wake-up is %d bytes encoded, over NOTIFY's limit of %d", topic, errs.ErrInvalidMessage, len(note), maxNoteBytes)
	}
	return note, nil
}
