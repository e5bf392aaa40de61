package rig

import (
	"context"
	"net/rpc"

	"github.com/pgoutbox/pgoutbox/e2e/internal/history"
	"github.com/pgoutbox/pgoutbox/e2e/internal/wire"
)

// Tx is a producer's open transaction.
type Tx struct {
	rig      *Rig
	producer *process
	index    int
}

// Begin has a producer open a transaction and add msgs, which it numbers.
func (n *Node) Begin(msgs []wire.Message) (*Tx, error) { return n.begin(msgs, false) }

// BeginGathering is Begin with the client's own transaction. The messages get their ids only at the commit.
func (n *Node) BeginGathering(msgs []wire.Message) (*Tx, error) { return n.begin(msgs, true) }

func (n *Node) begin(msgs []wire.Message, gather bool) (*Tx, error) {
	tx := &Tx{rig: n.rig, producer: n.current.Load()}
	n.rig.record(func(h *history.History, now history.Instant) {
		tx.index = len(h.Txs)
		h.Txs = append(h.Txs, history.Tx{Began: now, Gathered: gather})
		for i := range msgs {
			msgs[i].Number = len(h.Messages)
			h.Messages = append(h.Messages, history.Message{Tx: tx.index, Topic: msgs[i].Topic, Key: msgs[i].Key})
		}
	})
	return tx, tx.call("Producer.Begin", wire.Begin{Tx: tx.index, Messages: msgs, Gather: gather})
}

// Commit commits. After an error the outcome is unknown.
func (tx *Tx) Commit() error {
	err := tx.call("Producer.End", wire.End{Tx: tx.index, Commit: true})
	tx.rig.record(func(h *history.History, now history.Instant) {
		record := &h.Txs[tx.index]
		record.Ended, record.Outcome = now, history.Committed
		if err != nil {
			record.Outcome = history.Unknown
		}
	})
	return err
}

// Rollback rolls back. If it fails, the end of the connection does the same.
func (tx *Tx) Rollback() { _ = tx.call("Producer.End", wire.End{Tx: tx.index}) }

func (tx *Tx) call(method string, request any) error {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	select {
	case call := <-tx.producer.producer.Go(method, request, &struct{}{}, make(chan *rpc.Call, 1)).Done:
		return call.Error
	case <-ctx.Done():
		tx.rig.t.Errorf("%s: no answer to %s within %v", tx.producer.name, method, Patience)
		return ctx.Err()
	}
}
