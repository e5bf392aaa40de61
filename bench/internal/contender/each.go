package contender

import (
	"context"
	"math/rand/v2"
	"os"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivertype"
	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox"
)

// DefaultFirstRetry is the wait after a first failure under pgoutbox's default retry policy.
const DefaultFirstRetry = time.Second

// Each describes a consumer that calls a handler once per message, and retries the calls that fail.
type Each struct {
	Topic string
	// Workers is how many calls may run at once.
	Workers int
	// DetachAfter is how long pgoutbox lets a call hold up its batch. River has no batches to hold up.
	DetachAfter time.Duration
	// FirstRetry is the wait after a message's first failure. It doubles with each later one.
	FirstRetry time.Duration
	// Key gives a message its key. River has no order per key, and ignores it.
	Key    func(payload []byte) string
	Handle func(payload []byte) error
}

// EachQueue is a contender, opened on a database to work as an Each describes.
type EachQueue interface {
	Adder
	// Run calls the handler until ctx ends, and then returns nil.
	Run(ctx context.Context) error
	Close(ctx context.Context) error
}

type eachOutbox struct {
	*Outbox
	key func(payload []byte) string
}

func openPgoutboxEach(ctx context.Context, pool *pgxpool.Pool, each Each) (EachQueue, error) {
	var policy pgoutbox.RetryPolicy
	if each.FirstRetry != DefaultFirstRetry {
		policy.BaseDelay = each.FirstRetry
	}
	// Like River here, it logs errors only. A warning for each failed call would flood the terminal.
	logger := zerolog.New(os.Stderr).Level(zerolog.ErrorLevel)
	outbox, err := OpenOutbox(ctx, pool, Options{Topics: []string{each.Topic}}, pgoutbox.WithRetry(policy), pgoutbox.WithLogger(logger))
	if err != nil {
		return nil, err
	}
	outbox.AddFlusher(each.Topic, pgoutbox.EachMessage(
		func(_ context.Context, msg *pgoutbox.Message) error { return each.Handle(msg.Payload) },
		pgoutbox.WithEachConcurrency(each.Workers),
		pgoutbox.WithDetachAfter(each.DetachAfter),
	))
	return eachOutbox{outbox, each.Key}, nil
}

func (o eachOutbox) Add(ctx context.Context, tx pgx.Tx, topic string, payloads [][]byte) error {
	msgs := make([]pgoutbox.MessageOpts, len(payloads))
	for i, payload := range payloads {
		msgs[i] = pgoutbox.MessageOpts{Payload: payload, Key: o.key(payload)}
	}
	return o.AddMessages(ctx, tx, topic, msgs)
}

func (o eachOutbox) Run(ctx context.Context) error { return o.subscribe(ctx) }

func openRiverEach(ctx context.Context, pool *pgxpool.Pool, each Each) (EachQueue, error) {
	q := &riverQueue{handle: each.Handle}
	return q, q.open(ctx, pool, &river.Config{
		// Only latency counts here, so River may fetch as often as it allows.
		FetchCooldown:     river.FetchCooldownMin,
		FetchPollInterval: Options{Load: Light}.pollInterval(),
		MaxAttempts:       10,
		Queues:            map[string]river.QueueConfig{each.Topic: {MaxWorkers: each.Workers}},
		RetryPolicy:       doublingRetries{first: each.FirstRetry},
	})
}

// doublingRetries gives River the schedule of pgoutbox's default policy. River's
// own default waits far longer, so it would have fewer retries to make.
type doublingRetries struct{ first time.Duration }

func (d doublingRetries) NextRetry(job *rivertype.JobRow) time.Time {
	wait := d.first << (job.Attempt - 1)
	return time.Now().Add(wait + rand.N(wait/4))
}
