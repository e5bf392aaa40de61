// Service is an application that produces and consumes with the outbox. The upgrade
// test copies this file into the source of the last release and builds it there, so it
// may use only that release's API and dependencies.
//
// It prints the address that it listens on. A POST there is one transaction: its body is
// JSON, with a list of messages for each topic. It stops cleanly on SIGTERM.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os/signal"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
)

var (
	databaseURL = flag.String("database-url", "", "where the outbox is")
	destination = flag.String("destination", "", "the URL to which the messages of the topics in the arguments are posted")
)

func main() {
	flag.Parse()
	if err := run(flag.Args()); err != nil {
		log.Fatal(err)
	}
}

func run(topics []string) error {
	if *databaseURL == "" {
		return errors.New("-database-url is required")
	}
	ctx := context.Background()
	stopping, stop := signal.NotifyContext(ctx, syscall.SIGTERM)
	defer stop()

	pool, err := pgxpool.New(ctx, *databaseURL)
	if err != nil {
		return err
	}
	wakeUps, err := pgoutbox.NewPGPubSub(ctx, pool)
	if err != nil {
		return err
	}
	retries := pgoutbox.RetryPolicy{MaxAttempts: 10, BaseDelay: 5 * time.Millisecond, MaxDelay: 20 * time.Millisecond}
	outbox, err := pgoutbox.New(ctx, pool, pgoutbox.WithPubSub(wakeUps), pgoutbox.WithRetry(retries))
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}

	ended := make(chan error, len(topics)+1)
	for _, topic := range topics {
		outbox.AddFlusher(topic, pgoutbox.EachMessage(post))
		go func() { ended <- outbox.Subscribe(ctx, topic, pgoutbox.WithPollInterval(200*time.Millisecond)) }()
	}
	go func() { ended <- http.Serve(listener, adder(pool, outbox)) }()
	fmt.Printf("http://%s\n", listener.Addr())

	select {
	case err := <-ended:
		return fmt.Errorf("ended before SIGTERM: %w", err)
	case <-stopping.Done():
		return outbox.Close(ctx)
	}
}

func adder(pool *pgxpool.Pool, outbox *pgoutbox.Client) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var byTopic map[string][]pgoutbox.MessageOpts
		if err := json.NewDecoder(r.Body).Decode(&byTopic); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		err := pgx.BeginFunc(r.Context(), pool, func(tx pgx.Tx) error {
			for topic, msgs := range byTopic {
				if err := outbox.AddMessages(r.Context(), tx, topic, msgs); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	}
}

// post sends a message as the relay's webhooks do, and reads the statuses that the test uses in the same way.
func post(ctx context.Context, msg *pgoutbox.Message) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, *destination, bytes.NewReader(msg.Payload))
	if err != nil {
		return err
	}
	for name, value := range msg.Headers {
		request.Header.Set(name, value)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	if err := response.Body.Close(); err != nil {
		return err
	}
	switch response.StatusCode {
	case http.StatusOK:
		return nil
	case http.StatusUnprocessableEntity:
		return pgoutbox.Permanent(errors.New(response.Status))
	default:
		return errors.New(response.Status)
	}
}
