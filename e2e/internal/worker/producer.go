package main

import (
	"context"
	"fmt"
	"net"
	"net/rpc"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/e2e/internal/wire"
)

// Producer runs the transactions that the rig asks for.
type Producer struct {
	client *pgoutbox.Client
	pool   *pgxpool.Pool

	mu   sync.Mutex
	open map[int]pgx.Tx
}

func produce(stopping context.Context, config wire.Config, rig net.Conn) error {
	opts := []pgoutbox.OutboxOpt{pgoutbox.WithMaintenance(false)}
	return withOutbox(stopping, config, opts, func(client *pgoutbox.Client, pool *pgxpool.Pool) {
		server := rpc.NewServer()
		if err := server.Register(&Producer{client: client, pool: pool, open: map[int]pgx.Tx{}}); err != nil {
			logger.Fatal().Err(err).Send()
		}
		go server.ServeConn(rig)
		<-stopping.Done()
	})
}

// Begin leaves the transaction open unless it fails.
func (p *Producer) Begin(request wire.Begin, _ *struct{}) error {
	ctx, begin := context.Background(), p.pool.Begin
	if request.Gather {
		begin = p.client.Begin
	}
	tx, err := begin(ctx)
	if err != nil {
		return err
	}
	if err := p.write(ctx, tx, request); err != nil {
		_ = tx.Rollback(ctx)
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.open[request.Tx] = tx
	return nil
}

// write adds each run of one topic in one call.
func (p *Producer) write(ctx context.Context, tx pgx.Tx, request wire.Begin) error {
	if _, err := tx.Exec(ctx, "INSERT INTO business VALUES ($1)", request.Tx); err != nil {
		return err
	}
	var run []pgoutbox.MessageOpts
	for i, msg := range request.Messages {
		run = append(run, pgoutbox.MessageOpts{Payload: wire.Payload(msg.Number), Key: msg.Key, Delay: msg.Delay, Priority: msg.Priority})
		if i+1 < len(request.Messages) && request.Messages[i+1].Topic == msg.Topic {
			continue
		}
		if err := p.client.AddMessages(ctx, tx, msg.Topic, run); err != nil {
			return err
		}
		run = nil
	}
	return nil
}

// End commits or rolls back.
func (p *Producer) End(request wire.End, _ *struct{}) error {
	p.mu.Lock()
	tx, ok := p.open[request.Tx]
	delete(p.open, request.Tx)
	p.mu.Unlock()
	switch {
	case !ok:
		return fmt.Errorf("transaction %d is not open", request.Tx)
	case request.Commit:
		return tx.Commit(context.Background())
	default:
		return tx.Rollback(context.Background())
	}
}
