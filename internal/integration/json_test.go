package integration

import (
	"context"
	"errors"
	"math"
	"math/big"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox"
)

type payment struct {
	Order int64   `json:"order"`
	Cents big.Int `json:"cents"` // Only a pointer to it has MarshalJSON.
	Rate  float64 `json:"rate,omitempty"`
}

const payments pgoutbox.JSONTopic[payment] = topic

func TestAJSONTopicCarriesValuesAndSetsAsideWhatItCannotDecode(t *testing.T) {
	f := setup(t)
	noError(t, pgx.BeginFunc(f.ctx, f.Client, func(tx pgx.Tx) error {
		return payments.Add(f.ctx, f, tx, payment{Order: math.MaxInt64, Cents: *big.NewInt(250)}, pgoutbox.MessageOpts{Key: "k"})
	}))
	f.add(topic, keyed("k", "not JSON", `{"order":"seven"}`, `{"order":1} {"order":2}`, `{"order":8,"cents":1,"unknown":true}`)...)

	var orders []int64
	var texts []string
	payments.Handle(f, func(_ context.Context, p payment, msg *pgoutbox.Message) error {
		orders, texts = append(orders, p.Order), append(texts, msg.Key+" "+p.Cents.String())
		return nil
	})
	for f.pending() > 0 {
		if _, err := f.ProcessMessages(f.ctx, topic); err != nil {
			mentions(t, err, "decode the payload")
		}
	}
	sequence(t, "orders", orders, math.MaxInt64, 8)
	sequence(t, "keys and amounts", texts, "k 250", "k 1")
	dead := f.dead(topic)
	sequence(t, "dead letters", deadPayloads(dead), "not JSON", `{"order":"seven"}`, `{"order":1} {"order":2}`)
	mentions(t, errors.New(dead[1].LastError), "decode the payload", "order")
}

func TestAJSONTopicRefusesBadInputAndLosesNothing(t *testing.T) {
	f := setup(t)
	tx := f.begin()
	err := payments.Add(f.ctx, f, tx, payment{Rate: math.NaN()}, pgoutbox.MessageOpts{})
	isError(t, err, pgoutbox.ErrInvalidMessage)
	mentions(t, err, topic, "NaN")
	isError(t, payments.Add(f.ctx, f, tx, payment{}, pgoutbox.MessageOpts{Payload: []byte("{}")}), pgoutbox.ErrInvalidMessage)
	noError(t, payments.Add(f.ctx, f, tx, payment{Order: 1}, pgoutbox.MessageOpts{}))
	noError(t, tx.Commit(f.ctx))

	payments.Handle(f, nil)
	_, err = f.ProcessMessages(f.ctx, topic)
	isError(t, err, pgoutbox.ErrInvalidOption)
	f.record(topic)
	sequence(t, "payloads", f.process(topic), `{"order":1,"cents":0}`)
}
