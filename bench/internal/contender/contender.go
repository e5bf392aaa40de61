// Package contender puts pgoutbox, its peers and raw SQL behind one interface.
package contender

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"
)

// BatchSize is how many messages a consumer claims at once.
const BatchSize = 1000

// Contender is one way to run an outbox.
type Contender struct {
	Name string
	// Exclusive says whether it has a mode for a sole consumer.
	Exclusive bool
	// Open creates the tables if they are missing.
	Open func(ctx context.Context, pool *pgxpool.Pool, opts Options) (Queue, error)
	// OpenEach is Open for a handler that can fail or be slow. Only pgoutbox and River have it.
	OpenEach func(ctx context.Context, pool *pgxpool.Pool, each Each) (EachQueue, error)
}

// The contenders.
var (
	Pgoutbox = Contender{Name: "pgoutbox", Exclusive: true, Open: openPgoutbox, OpenEach: openPgoutboxEach}
	Raw      = Contender{Name: "raw", Exclusive: true, Open: openRaw}
	All      = []Contender{
		Pgoutbox,
		{Name: "hatchet", Exclusive: true, Open: openHatchet},
		{Name: "river", Open: openRiver, OpenEach: openRiverEach},
		{Name: "watermill", Open: openWatermill},
		Raw,
	}
)

// IsPeer reports whether c is another library.
func (c Contender) IsPeer() bool { return c.Name != Pgoutbox.Name && c.Name != Raw.Name }

// Options describe the work that a Queue is opened for.
type Options struct {
	Topics    []string
	Exclusive bool
	Load      Load
	// Keys, if positive, gives each message one of so many keys, at random. Only pgoutbox has keys.
	Keys int
}

// Load is the kind of work, which the peers and raw SQL are tuned for.
type Load int

// The kinds of load.
const (
	// Busy producers want rare polls and large batches.
	Busy Load = iota
	// Backlog has no producers.
	Backlog
	// Light is few enough messages that only latency counts.
	Light
)

// pollInterval is the pause of a contender that has no wake-ups, once it has caught up.
func (o Options) pollInterval() time.Duration {
	if o.Load == Busy {
		return 50 * time.Millisecond
	}
	return 10 * time.Millisecond
}

// Adder is the part of a contender that producers use.
type Adder interface {
	Add(ctx context.Context, tx pgx.Tx, topic string, payloads [][]byte) error
}

type adderFunc func(ctx context.Context, tx pgx.Tx, topic string, payloads [][]byte) error

func (f adderFunc) Add(ctx context.Context, tx pgx.Tx, topic string, payloads [][]byte) error {
	return f(ctx, tx, topic, payloads)
}

// NoOutbox adds nothing, which leaves the business transaction by itself.
var NoOutbox Adder = adderFunc(func(context.Context, pgx.Tx, string, [][]byte) error { return nil })

// Queue is a contender, opened on a database.
type Queue interface {
	Adder
	// Consume delivers the messages of every topic until ctx ends, and then returns nil.
	Consume(ctx context.Context, deliver func(payload []byte)) error
	Table(topic string) Table
	Close(ctx context.Context) error
}

func eachTopic(ctx context.Context, topics []string, consume func(ctx context.Context, topic string) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, topic := range topics {
		group.Go(func() error { return consume(ctx, topic) })
	}
	return group.Wait()
}

// drainLoop claims until ctx ends, letting a claim under way finish, and waits after each short batch.
func drainLoop(ctx context.Context, claim func(context.Context) (int, error), wait func(context.Context) error) error {
	for ctx.Err() == nil {
		n, err := claim(context.WithoutCancel(ctx))
		if err != nil {
			return err
		}
		if n < BatchSize {
			if err := wait(ctx); err != nil && ctx.Err() == nil {
				return err
			}
		}
	}
	return nil
}

func (o Options) waitForPoll(context.Context) error {
	time.Sleep(o.pollInterval())
	return nil
}
