package scenario

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/bench/internal/contender"
	"github.com/pgoutbox/pgoutbox/bench/internal/workload"
)

// backlog is what a database holds when a trial starts. Only pgoutbox supports more than ready.
type backlog struct {
	// ready messages are numbered from 0 and spread over this many keys.
	ready, keys int64
	// Older than the ready ones: messages of another topic, and messages not yet due.
	otherTopic, delayed int64
}

type template struct {
	contender string
	backlog   backlog
}

// template returns a database that holds the backlog. It is filled once and then copied, which is far quicker.
func (e *Env) template(ctx context.Context, c contender.Contender, b backlog) (string, error) {
	key := template{c.Name, b}
	if name, ok := e.templates[key]; ok || b == (backlog{}) {
		return name, nil
	}
	name, err := e.filled(ctx, c, b)
	if err != nil {
		return "", err
	}
	e.templates[key] = name
	return name, nil
}

func (e *Env) filled(ctx context.Context, c contender.Contender, b backlog) (database string, err error) {
	fmt.Fprintf(e.progress, "  filling a backlog of %d for %s\n", b.ready+b.otherTopic+b.delayed, c.Name)
	if database, err = e.create(ctx, ""); err != nil {
		return "", err
	}
	t := &trial{Env: e, contender: c}
	defer func() { err = errors.Join(err, t.finish()) }()
	if err := t.use(ctx, database); err != nil {
		return "", err
	}
	queue, err := t.open(ctx, contender.Options{Topics: oneTopic.Topics, Load: contender.Backlog})
	if err != nil {
		return "", err
	}
	if err := t.fill(ctx, queue, b); err != nil {
		return "", err
	}
	// Autovacuum would otherwise do this during some measurements and not others.
	_, err = t.pool.Exec(ctx, "VACUUM (ANALYZE) "+queue.Table(topic).Name)
	if outbox, ok := queue.(*contender.Outbox); ok && err == nil {
		_, err = t.pool.Exec(ctx, "VACUUM (ANALYZE) "+outbox.DelayedTable().Name)
	}
	return database, err
}

func (t *trial) fill(ctx context.Context, queue contender.Queue, b backlog) error {
	type part struct {
		count int64
		table contender.Table
		add   func(pgx.Tx) error
	}
	table := queue.Table(topic)
	parts := []part{{b.otherTopic, table, addOne(ctx, queue, "other")}}
	addReady := addOne(ctx, queue, topic)
	if outbox, ok := queue.(*contender.Outbox); ok {
		parts = append(parts, part{b.delayed, outbox.DelayedTable(), func(tx pgx.Tx) error {
			return outbox.AddMessages(ctx, tx, topic, []pgoutbox.MessageOpts{{Payload: workload.Payload(0), Delay: 24 * time.Hour}})
		}})
		if b.keys > 0 {
			addReady = func(tx pgx.Tx) error { return outbox.AddMessages(ctx, tx, topic, onePerKey(b.keys)) }
		}
	}
	for _, p := range append(parts, part{b.ready, table, addReady}) {
		if p.count == 0 {
			continue
		}
		mold, err := contender.NewMold(ctx, t.pool, p.table, p.add)
		if err != nil {
			return err
		}
		if err := mold.Fill(ctx, 0, p.count); err != nil {
			return err
		}
	}
	return nil
}

func addOne(ctx context.Context, queue contender.Adder, topic string) func(pgx.Tx) error {
	return func(tx pgx.Tx) error { return queue.Add(ctx, tx, topic, [][]byte{workload.Payload(0)}) }
}

func onePerKey(keys int64) []pgoutbox.MessageOpts {
	msgs := make([]pgoutbox.MessageOpts, keys)
	for n := range keys {
		msgs[n] = pgoutbox.MessageOpts{Payload: workload.Payload(n), Key: fmt.Sprint("key-", n)}
	}
	return msgs
}

// largeBacklog is too big to copy, so trials share it. Each takes from its head.
type largeBacklog struct {
	database string
	// next is the number of the oldest message left.
	next int64
}

// useLarge connects the trial to the backlog of 10M, which has enough to spare for every round.
func (t *trial) useLarge(ctx context.Context) (*largeBacklog, error) {
	if t.large == nil {
		spare := int64(t.rounds) * (t.claimedMessages() + t.memorySample() + 4*contender.BatchSize)
		database, err := t.filled(ctx, contender.Pgoutbox, backlog{ready: t.size(10_000_000, 1) + spare})
		if err != nil {
			return nil, err
		}
		t.large = &largeBacklog{database: database}
	}
	return t.large, t.use(ctx, t.large.database)
}

// million is the size of the usual backlog.
func (e *Env) million() int64 { return e.size(1_000_000, e.claimedMessages()) }
