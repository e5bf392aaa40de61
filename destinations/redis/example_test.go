package redis_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	goredis "github.com/redis/go-redis/v9"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/redis"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// Each message goes to the stream for its type. One that has no type fails alone.
func ExampleNewRouted() {
	ctx := context.Background()
	pool, client := examplePool(ctx), exampleClient()
	defer pool.Close()
	defer func() { check(client.Close()) }()
	outbox, err := pgoutbox.New(ctx, pool)
	check(err)
	defer func() { check(outbox.Close(ctx)) }()

	flusher, err := redis.NewRouted(client, func(msg *pgoutbox.Message) (string, error) {
		if msg.Headers["type"] == "" {
			return "", pgoutbox.Permanent(errors.New("the message has no type"))
		}
		return "orders:" + msg.Headers["type"], nil
	})
	check(err)
	outbox.AddFlusher("orders", flusher)

	check(pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		return outbox.AddMessages(ctx, tx, "orders", []pgoutbox.MessageOpts{
			{Key: "order-1", Payload: []byte("{}"), Headers: map[string]string{"type": "placed"}},
			{Key: "order-1", Payload: []byte("{}"), Headers: map[string]string{"type": "shipped"}},
			{Key: "order-2", Payload: []byte("{}")},
		})
	}))
	delivered, err := outbox.ProcessMessages(ctx, "orders")
	fmt.Println(len(delivered), "delivered")
	fmt.Println(err)
	// Output:
	// xadd orders:placed
	// xadd orders:shipped
	// 2 delivered
	// pgoutbox: topic "orders": flush: message 3: choose the redis stream: the message has no type
}

// exampleClient returns a client that prints its entries' streams in place of sending
// them, so that the example runs with no Redis.
func exampleClient() *goredis.Client {
	client := goredis.NewClient(&goredis.Options{Addr: "127.0.0.1:1"})
	client.AddHook(printer{})
	return client
}

type printer struct{}

func (printer) DialHook(next goredis.DialHook) goredis.DialHook          { return next }
func (printer) ProcessHook(next goredis.ProcessHook) goredis.ProcessHook { return next }

func (printer) ProcessPipelineHook(goredis.ProcessPipelineHook) goredis.ProcessPipelineHook {
	return func(_ context.Context, commands []goredis.Cmder) error {
		for _, command := range commands {
			if entry, ok := command.(*goredis.StringCmd); ok {
				fmt.Println(entry.Args()[:2]...)
				entry.SetVal("1-0")
			}
		}
		return nil
	}
}

func TestMain(m *testing.M) { pgtest.Main(m) }

func examplePool(ctx context.Context) *pgxpool.Pool {
	server, err := pgtest.Shared()
	check(err)
	pool, err := pgxpool.New(ctx, server.URL())
	check(err)
	return pool
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
