package relay

import (
	"context"
	"crypto/tls"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
)

// persist repeats try until it succeeds, or ctx ends.
//
// A mistake in the config that the relay was started with is returned too, and ends the
// relay, so that a bad deploy fails at once. After a reload it is only logged: to exit would
// stop the routes that work, and the next reload can mend it.
func (r *relay) persist(ctx context.Context, log zerolog.Logger, waiting string, try func() error) error {
	const firstPause, longestPause = 100 * time.Millisecond, 3 * time.Second
	for failures := 1; ; failures++ {
		err := try()
		switch {
		case err == nil || ctx.Err() != nil:
			return err
		case !incurable(err):
			log.Warn().Err(err).Msg(waiting)
		case r.reloaded.Load():
			log.Error().Err(err).Msg(waiting)
		default:
			return err
		}
		if !backoff.Sleep(ctx, backoff.Delay(failures, firstPause, longestPause)) {
			return ctx.Err()
		}
	}
}

// incurable tells a mistake, which a person has to fix, from an outage.
func incurable(err error) bool {
	if code := dbwrap.Code(err); code != "" {
		// A bad setting, a pooler that loses statements, a refused login, no such database, a missing privilege.
		return slices.ContainsFunc([]string{"22", "26", "28", "3D", "42"}, func(class string) bool { return strings.HasPrefix(code, class) })
	}
	_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	return badCertificate || slices.ContainsFunc([]error{
		pgoutbox.ErrInvalidOption, pgoutbox.ErrInvalidTopic, pgoutbox.ErrForeignSchema, pgoutbox.ErrSchemaTooNew,
	}, func(target error) bool { return errors.Is(err, target) })
}
