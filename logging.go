package pgoutbox

import (
	"log/slog"

	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox/internal/support/toslog"
)

// WithSlog sets where the client logs. By default it logs nothing, so set this or
// [WithLogger] in any service that delivers messages. [Client.Run] and [Client.Subscribe]
// do not return the errors that they retry, and the log is where you see them. Payloads
// are never logged.
//
// If the client has a PubSub from [NewPGPubSub], that logs there too, unless it was given
// [WithNotifyLogger].
func WithSlog(log *slog.Logger) OutboxOpt {
	return func(c *config) error {
		c.log, c.slog = toslog.Logger(log), log
		return notNil("WithSlog", log != nil)
	}
}

// WithLogger is [WithSlog] for a zerolog logger. It does not reach the PubSub from
// [NewPGPubSub], so give that the same logger with [WithNotifyLogger]. If a client is
// given both WithSlog and WithLogger, the later one counts.
func WithLogger(log zerolog.Logger) OutboxOpt {
	return func(c *config) error { c.log, c.slog = log, nil; return nil }
}
