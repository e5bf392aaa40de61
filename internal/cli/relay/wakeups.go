package relay

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/cli/relay/config"
)

// openWakeUps returns the client's PubSub, or nil if it only polls. It connects
// to nothing yet. Call closePool once the client is closed.
func (s *source) openWakeUps(ctx context.Context, pool *pgxpool.Pool) (_ pgoutbox.PubSub, closePool func(), err error) {
	wakeUps := s.db.WakeUps
	if wakeUps.Off {
		return nil, func() {}, nil
	}
	logged := pgoutbox.WithNotifyLogger(s.log)
	own, err := pgoutbox.NewPGPubSub(ctx, pool, logged)
	if err != nil || wakeUps.Pool == nil {
		return own, func() {}, err
	}
	direct, err := pgxpool.NewWithConfig(ctx, s.logins.poolConfig(func(db config.Database) *pgxpool.Config { return db.WakeUps.Pool }))
	if err != nil {
		return nil, nil, err
	}
	listener, err := pgoutbox.NewPGPubSub(ctx, direct, logged)
	if err != nil {
		direct.Close()
		return nil, nil, err
	}
	return directWakeUps{PubSub: own, TxPublisher: own.(pgoutbox.TxPublisher), listener: listener, log: s.log}, direct.Close, nil
}

// directWakeUps listens at the URL for wake-ups. It sends through the database's
// own URL, as a pooler allows that, so that no delivery depends on the other one.
type directWakeUps struct {
	pgoutbox.PubSub
	pgoutbox.TxPublisher
	listener pgoutbox.PubSub
	log      zerolog.Logger
}

// Sub answers an outage with a closed channel, which has the client poll and ask
// again later. An error would keep the subscription from starting at all.
func (w directWakeUps) Sub(ctx context.Context, topic string) (<-chan *pgoutbox.PubSubMessage, error) {
	wakeUps, err := w.listener.Sub(ctx, topic)
	switch {
	case err == nil:
		return wakeUps, nil
	case ctx.Err() != nil || incurable(err):
		return nil, fmt.Errorf("the URL for wake-ups: %w", err)
	}
	w.log.Warn().Err(err).Str("topic", topic).Msg("cannot listen for wake-ups yet, so polling")
	none := make(chan *pgoutbox.PubSubMessage)
	close(none)
	return none, nil
}
