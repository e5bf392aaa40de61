package upgrade

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/localpg"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// patience bounds each wait. It only ever delays a failure.
const patience = 2 * time.Minute

// The programs, as the ledger names them. "Old" is the release, and "new" is this checkout.
const (
	oldRelay   = "the old relay"
	oldService = "the old service"
	newRelay   = "the new relay"
	newService = "the new service"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func TestUpgradeUnderTrafficLosesNothingAndStallsNoProducer(t *testing.T) {
	t.Parallel()
	stored := size{rows: 1_000_000}
	if testing.Short() {
		// The padding keeps the tables too large for the migration to index them in its own transaction.
		stored = size{rows: 4000, padding: 1200}
	}
	old, newCommand := buildRelease(t), clitest.Build(t, "cmd/pgoutbox")
	// The event trigger and the size of the tables would disturb other tests, so this one has its own server.
	server := pgtest.Server(t, localpg.Config{Settings: map[string]string{
		"wal_level": "minimal", "max_wal_senders": "0", "max_wal_size": "4GB", "shared_buffers": "256MB",
	}})
	s := newSite(t, old, server.URL())
	s.store(stored)
	columns := s.columns()
	before := s.checksums(columns)
	for table, sum := range before {
		if sum.rows < stored.rows {
			t.Fatalf("%s has %d rows, want at least %d", table, sum.rows, stored.rows)
		}
	}
	t.Logf("stored %d rows or more in each of %s", stored.rows, slices.Sorted(maps.Keys(before)))

	u := startOldVersion(s)
	u.migrate()
	u.startNewVersion(newCommand)
	u.stopOldVersion()
	u.rollBack()
	u.finish()

	if after := s.checksums(columns); !maps.Equal(before, after) {
		t.Errorf("the stored rows have changed from\n%v to\n%v", before, after)
	}
	s.checkStoredRowsWork(s.newClient(s.pool), stored)
}

// upgrade has a method for each phase of an upgrade and of its rollback. Traffic goes on through all of them.
type upgrade struct {
	*site
	ledger  *ledger
	traffic *traffic

	bySQL, oldProducer producer
	newProducers       []producer
	// stopOld and stopNew shut the programs of a version down.
	stopOld, stopNew func()
}

// sharedBy returns the events of these consumers delivering on each shared topic.
func sharedBy(consumers ...string) (events []event) {
	for _, consumer := range consumers {
		events = append(events, delivers(consumer, keyed), delivers(consumer, unkeyed))
	}
	return events
}

var (
	oldVersionWorks = append(sharedBy(oldRelay, oldService), delivers(oldRelay, exclusive))
	newVersionWorks = append(sharedBy(newRelay, newService), snoozes, detaches)
)

// expect waits until every producer that is in use has committed, and the events have happened. That ends a phase.
func (u *upgrade) expect(phase string, events ...event) {
	u.t.Helper()
	u.ledger.awaitEach(phase, slices.Concat(events, u.traffic.commits())...)
	u.ledger.endPhase(phase)
}

func startOldVersion(s *site) *upgrade {
	u := &upgrade{site: s, ledger: newLedger(s.t), bySQL: sqlProducer(pgtest.PoolAt(s.t, s.producerURL()))}
	u.startOldPrograms()
	u.traffic = startTraffic(u.ledger, u.oldProducer, u.bySQL)
	u.expect("before the migration", oldVersionWorks...)
	return u
}

func (u *upgrade) startOldPrograms() {
	relay := u.startRelay(u.release.command, u.ledger.urlFor(oldRelay))
	service, url := u.startOldService(u.ledger.urlFor(oldService), keyed, unkeyed)
	u.oldProducer, u.stopOld = serviceProducer(url), func() { service.stop(); relay.stop() }
}

func (u *upgrade) migrate() {
	ctx, impatient := u.t.Context(), pgtest.PoolAt(u.t, u.producerURL())
	// One producer's transaction is open from before the migration until after it. The migration must not wait
	// for it, and its second add goes through a function that has been replaced since its first.
	u.must(pgx.BeginFunc(ctx, impatient, func(open pgx.Tx) error {
		add := func() error {
			const key = "open throughout"
			msg, _ := u.ledger.enter(keyed, key, pgoutbox.MessageOpts{Key: key})
			return addBySQL(ctx, open, transaction{keyed: {msg}})
		}
		u.must(add())
		// A statement with arguments keeps its snapshot until the next one, and a concurrent build waits for older snapshots.
		_, err := open.Exec(ctx, "SELECT")
		u.must(err)

		var concurrent, versions int
		u.migrateWithPauses(func(statement string) {
			if _, err := impatient.Exec(ctx, lockForWriting()); err != nil {
				u.t.Fatalf("a large table cannot be written to after %s: %v", statement, err)
			}
			u.expect("up to and after "+statement, oldVersionWorks...)
			if strings.Contains(statement, "CONCURRENTLY") {
				concurrent++
			} else if strings.Contains(statement, "pgoutbox_migrations") {
				versions++
			}
		})
		if concurrent == 0 || versions == 0 {
			u.t.Fatalf("the migration paused at %d concurrent builds of an index and at %d commits, want some of each", concurrent, versions)
		}
		return add()
	}))
	if invalid := u.count("SELECT count(*) FROM pg_index WHERE NOT indisvalid"); invalid > 0 {
		u.t.Errorf("%d indexes were left unfinished", invalid)
	}
	u.expect("after the migration", oldVersionWorks...)
}

func (u *upgrade) startNewVersion(command string) {
	relay := u.startRelay(command, u.ledger.urlFor(newRelay))
	pool := pgtest.PoolAt(u.t, u.producerURL())
	retries := pgoutbox.RetryPolicy{MaxAttempts: 10, BaseDelay: 5 * time.Millisecond, MaxDelay: 20 * time.Millisecond}
	client := u.newClient(pool, pgoutbox.WithRetry(retries))
	unsubscribe := u.subscribePattern(client, u.ledger)
	u.stopNew = func() { unsubscribe(); u.must(client.Close(u.t.Context())); relay.stop() }
	u.newProducers = []producer{clientProducer(newService, client, pool), clientProducer(newService+", with Begin,", client, client), u.bySQL}

	u.traffic.use(append(u.newProducers, u.oldProducer)...)
	// The versions get time to meet on the same keys in many ways.
	for range 5 {
		u.ledger.awaitEach("with both versions", slices.Concat(oldVersionWorks, newVersionWorks)...)
	}
	u.expect("with both versions")
}

func (u *upgrade) stopOldVersion() {
	u.traffic.use(u.newProducers...)
	u.stopOld()
	u.expect("with the new version alone", append(newVersionWorks, delivers(newRelay, exclusive))...)
}

// rollBack starts the release's programs afresh on the migrated schema, and hands the exclusive topic back to them.
func (u *upgrade) rollBack() {
	u.startOldPrograms()
	u.traffic.use(u.oldProducer, u.bySQL)
	u.stopNew()
	u.expect("after the rollback", oldVersionWorks...)
}

func (u *upgrade) finish() {
	u.traffic.stop()
	u.ledger.awaitAllSettled()
	u.stopOld()
	u.ledger.checkTables(u.site)
}
