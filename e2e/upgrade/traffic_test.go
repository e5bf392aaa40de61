package upgrade

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
)

// The live topics have traffic throughout the upgrade.
const (
	keyed     = "live.keyed"
	unkeyed   = "live.unkeyed"
	exclusive = "live.exclusive"
)

var liveTopics = []string{keyed, unkeyed, exclusive}

const (
	writers       = 2
	keysPerWriter = 8
	// Writers rest above this backlog, so that a slow machine never has a long one to work off.
	mostBacklog = 100
)

// transaction has the messages that one transaction adds to each topic.
type transaction map[string][]pgoutbox.MessageOpts

// producer is one way of committing a transaction.
type producer struct {
	name   string
	commit func(context.Context, transaction) error
}

func serviceProducer(url string) producer {
	return producer{oldService, func(ctx context.Context, messages transaction) error {
		body, err := json.Marshal(messages)
		if err != nil {
			return err
		}
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
		if err != nil {
			return err
		}
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		problem, err := io.ReadAll(response.Body)
		if response.StatusCode != http.StatusOK {
			err = fmt.Errorf("%s: %s", response.Status, problem)
		}
		return errors.Join(err, response.Body.Close())
	}}
}

// sqlProducer keeps its connections, so it calls add_message through statements that
// were prepared before the migration replaced that function.
func sqlProducer(pool *pgxpool.Pool) producer {
	return producer{"add_message", func(ctx context.Context, messages transaction) error {
		return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error { return addBySQL(ctx, tx, messages) })
	}}
}

func addBySQL(ctx context.Context, tx pgx.Tx, messages transaction) error {
	const add = "SELECT outbox.add_message($1, $2::text, $3, $4, delay => $5, priority => $6, dedup_key => $7)"
	for topic, msgs := range messages {
		for _, msg := range msgs {
			if _, err := tx.Exec(ctx, add, topic, string(msg.Payload), msg.Key, msg.Headers, msg.Delay, msg.Priority, msg.DedupKey); err != nil {
				return err
			}
		}
	}
	return nil
}

// beginner is a pool, or a client for the sake of its Begin.
type beginner interface {
	Begin(context.Context) (pgx.Tx, error)
}

func clientProducer(name string, client *pgoutbox.Client, db beginner) producer {
	return producer{name, func(ctx context.Context, messages transaction) error {
		return pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
			for topic, msgs := range messages {
				if err := client.AddMessages(ctx, tx, topic, msgs); err != nil {
					return err
				}
			}
			return nil
		})
	}}
}

// traffic keeps transactions going. Each of its writers has keys of its own, and commits through each
// producer in turn. So the messages of a key come from both versions, and their right order is known.
type traffic struct {
	ledger *ledger
	// stop waits for the transactions under way. It may be called twice.
	stop func()

	// mu is shared during a transaction, so a producer that has been replaced is no longer in use.
	mu        sync.RWMutex
	producers []producer
}

func startTraffic(l *ledger, producers ...producer) *traffic {
	stopping, stop := context.WithCancel(l.t.Context())
	var running sync.WaitGroup
	tr := &traffic{ledger: l, producers: producers, stop: func() { stop(); running.Wait() }}
	for writer := range writers {
		running.Go(func() {
			for turn := 0; stopping.Err() == nil && !l.t.Failed(); time.Sleep(10 * time.Millisecond) {
				if l.backlog() < mostBacklog {
					tr.transact(writer, turn)
					turn++
				}
			}
		})
	}
	l.t.Cleanup(tr.stop)
	return tr
}

func (tr *traffic) use(producers ...producer) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.producers = producers
}

// commits returns an event for each producer that is in use.
func (tr *traffic) commits() (events []event) {
	tr.mu.RLock()
	defer tr.mu.RUnlock()
	for _, p := range tr.producers {
		events = append(events, commits(p.name))
	}
	return events
}

func (tr *traffic) transact(writer, turn int) {
	tr.mu.RLock()
	defer tr.mu.RUnlock()
	messages, first := tr.ledger.compose(writer, turn)
	p, t := tr.producers[turn%len(tr.producers)], tr.ledger.t
	began := time.Now()
	if err := p.commit(t.Context(), messages); err == nil {
		tr.ledger.noteCommit(p.name, first, time.Since(began))
	} else if t.Context().Err() == nil {
		t.Errorf("%s could not commit: %v", p.name, err)
	}
}

// compose enters a writer's next messages, and returns them with the lowest of their numbers. Between
// them they are written to each table that a producer writes to.
func (l *ledger) compose(writer, turn int) (_ transaction, first int) {
	messages := transaction{}
	add := func(topic, order string, msg pgoutbox.MessageOpts) (number int) {
		msg, number = l.enter(topic, order, msg)
		messages[topic] = append(messages[topic], msg)
		return number
	}
	name := "writer " + strconv.Itoa(writer)
	first = add(exclusive, exclusive+", "+name, pgoutbox.MessageOpts{})
	// Each key gets three transactions in a row, which come from different producers.
	key := fmt.Sprintf("%s, key %d", name, turn/3%keysPerWriter)
	for range 2 {
		add(keyed, keyed+", "+key, pgoutbox.MessageOpts{Key: key})
	}
	add(unkeyed, "", pgoutbox.MessageOpts{Priority: turn % 4, DedupKey: strconv.Itoa(first)})
	add(unkeyed, "", pgoutbox.MessageOpts{Delay: 10 * time.Millisecond})
	return messages, first
}
