package integration

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// inEncoding is bare on a new database with that encoding. Its pool speaks UTF-8.
func inEncoding(t *testing.T, encoding string) *fixture {
	t.Helper()
	admin := bare(t)
	name := admin.schema + "_encoded"
	admin.exec(fmt.Sprintf("CREATE DATABASE %s TEMPLATE template0 ENCODING '%s'", name, encoding))
	return newFixture(t, strings.Replace(admin.url, "/postgres?", "/"+name+"?", 1), "outbox", runtimeParam("client_encoding", "UTF8"))
}

func TestErrorTextIsStoredWhateverTheEncoding(t *testing.T) {
	const text = "5 € für 注文"
	for encoding, want := range map[string]string{"UTF8": text, "LATIN1": `5 \u20ac f\u00fcr \u6ce8\u6587`, "EUC_JP": `5 \u20ac f\u00fcr \u6ce8\u6587`} {
		t.Run(encoding, func(t *testing.T) {
			long.Cases(t, "EUC_JP")
			const topic = "aufträge"
			f := inEncoding(t, encoding).start(pgoutbox.WithRetry(retryLater))
			f.addInSQL("$1, 'fails', key => 'müller'", topic)
			ids := f.add(topic, keyed("müller", "behind", "last")...)
			f.onFlush(topic, failNamed(errors.New(text), "fails"))
			_, err := f.ProcessMessages(f.ctx, topic)
			mentions(t, err, text)

			stuck := f.statsOf(topic).StuckKeys[0]
			equal(t, "the stuck key", stuck.Key, "müller")
			equal(t, "its error", stuck.LastError, want)
			noError(t, f.DeadLetter(f.ctx, topic, ids[0], text))
			equal(t, "an operator's reason", f.dead(topic)[0].LastError, want)
			noError(t, f.DeleteMessage(f.ctx, topic, stuck.MessageID))

			f.AddFlusher(topic, failingWith(pgoutbox.Unavailable(errors.New(text))))
			_, err = f.ProcessMessages(f.ctx, topic)
			mentions(t, err, text)
			mentions(t, errors.New(scalar[string](f, "SELECT last_error FROM {schema}.troubles")), want)
			pgtest.Eventually(t, "the consumer's error to be stored", func() bool {
				consumers := f.statsOf(topic).Consumers
				return len(consumers) == 1 && strings.Contains(consumers[0].LastError, want)
			})
			sequence(t, "deliveries", payloads(f.drain(topic)), "last")
		})
	}
}

func TestOtherClientEncodingIsWarnedOfOnce(t *testing.T) {
	good := inEncoding(t, "LATIN1")
	bad := good.withPool() // It gets the database's encoding.
	for name, c := range map[string]struct {
		producers, workers *fixture
		warnings           int
	}{"UTF-8": {good, good, 0}, "the workers'": {good, bad, 1}, "the producers'": {bad, good, 1}} {
		var log syncBuffer
		f := c.producers.start(pgoutbox.WithWorkerPool(c.workers.pool), pgoutbox.WithLogger(zerolog.New(&log)))
		for range 2 {
			f.add(topic, plain("a")...)
			sequence(t, name+": deliveries", payloads(f.drain(topic)), "a")
		}
		equal(t, name+": warnings", strings.Count(log.String(), "client_encoding=UTF8"), c.warnings)
	}
}
