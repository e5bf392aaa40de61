package relay_test

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox/e2e/internal/brokers"
	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/localpg"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// eventTypes are the values of the header "type". Each has a place "events-TYPE" at every destination.
var eventTypes = []string{"placed", "paid"}

// traffic adds numbered messages to its tenants' topics, without pause, until it is stopped.
type traffic struct {
	t    *testing.T
	pool *pgxpool.Pool
	stop func()

	tenants atomic.Pointer[[]string]
	// added counts the rounds that have committed, and first has the round that each tenant began in.
	added atomic.Int64
	first map[string]int
}

func startTraffic(t *testing.T, url string, tenants ...string) *traffic {
	t.Helper()
	tr := &traffic{t: t, pool: pgtest.PoolAt(t, url), first: map[string]int{}}
	tr.tenants.Store(&tenants)
	var stopping atomic.Bool
	var running sync.WaitGroup
	running.Go(func() {
		for n := 0; !stopping.Load(); n++ {
			tenants := *tr.tenants.Load()
			for _, tenant := range tenants {
				if _, known := tr.first[tenant]; !known {
					tr.first[tenant] = n
				}
			}
			// Three keys and two types, so that each key's messages go to both places by turns.
			if _, err := tr.pool.Exec(context.Background(), `
				SELECT outbox.add_message(topic, $2::text, key => $3::text, headers => jsonb_build_object('type', $4::text))
				FROM unnest($1::text[]) topic`, tenants, strconv.Itoa(n), strconv.Itoa(n%3), eventTypes[n%2]); err != nil {
				t.Error(err)
				return
			}
			tr.added.Add(1)
			time.Sleep(10 * time.Millisecond) // This sets the rate, and waits for nothing.
		}
	})
	tr.stop = func() { stopping.Store(true); running.Wait() }
	t.Cleanup(tr.stop)
	return tr
}

func (tr *traffic) addTenant(topic string) {
	tr.tenants.Store(new(append(slices.Clone(*tr.tenants.Load()), topic)))
}

// flow returns once some more messages have been added, and all up to those are delivered.
func (tr *traffic) flow() {
	tr.t.Helper()
	upTo := tr.added.Load() + 10
	pgtest.Eventually(tr.t, "the traffic to be delivered", func() bool {
		var behind bool
		added := tr.added.Load()
		err := tr.pool.QueryRow(tr.t.Context(), `
			SELECT EXISTS (SELECT FROM (SELECT payload FROM outbox.messages UNION ALL SELECT payload FROM outbox.waiting) m
			               WHERE convert_from(payload, 'UTF8')::int < $1)`, upTo).Scan(&behind)
		return err == nil && added >= upTo && !behind
	})
}

// wantDelivered checks that a destination has each message of the tenants once, at the place of
// its type, and in its key's order. The traffic must have stopped.
func (tr *traffic) wantDelivered(broker brokers.Broker, tenants ...string) {
	tr.t.Helper()
	for i, eventType := range eventTypes {
		got, want := map[string][]string{}, map[string][]string{}
		for _, r := range broker.Read(tr.t, "events-"+eventType) {
			got[r.Topic+" "+r.Key] = append(got[r.Topic+" "+r.Key], string(r.Payload))
		}
		for _, tenant := range tenants {
			for n := tr.first[tenant]; n < int(tr.added.Load()); n++ {
				if key := tenant + " " + strconv.Itoa(n%3); n%2 == i {
					want[key] = append(want[key], strconv.Itoa(n))
				}
			}
		}
		if len(want) != 3*len(tenants) || fmt.Sprint(got) != fmt.Sprint(want) {
			tr.t.Errorf("events-%s of %v:\n got %v\nwant %v", eventType, tenants, got, want)
		}
	}
}

// testPlatform runs one relay through a day in its life, under traffic all the while.
func testPlatform(t *testing.T, rabbit *brokers.RabbitMQ) {
	admin := pgtest.Server(t, localpg.Config{Password: "admin"}).URL()
	psql(t, admin, "CREATE ROLE relay SUPERUSER LOGIN PASSWORD 'first'")
	login, err := url.Parse(admin)
	check(t, err)
	login.User = url.User("relay")
	login.RawQuery += "&pool_max_conn_lifetime=300ms" // so that it logs in all the time

	redis := brokers.StartRedis(t)
	redis.Do(t, "ACL", "SETUSER", "relay", "on", ">first", "~*", "+@all")
	destinations := map[string]brokers.Broker{
		"kafka": brokers.StartKafka(t), "nats": brokers.StartNATS(t), "amqp": rabbit, "redis": redis, "http": brokers.StartHTTP(t),
	}
	for _, broker := range destinations {
		for _, eventType := range eventTypes {
			broker.Declare(t, "events-"+eventType)
		}
	}
	logins := map[string]string{"amqp": "username: guest, password: guest", "redis": "username: relay, password: '${file:redis}'"}
	config := func(batchSize int, schemes ...string) string {
		var file strings.Builder
		fmt.Fprintf(&file, "databases: {url: %q, password: '${file:postgres}'}\ndefaults: {batch_size: %d, concurrency: 2}\nroutes:\n", login, batchSize)
		for _, scheme := range schemes {
			fmt.Fprintf(&file, "  - {topic_pattern: '%[1]s.*', url: '%[1]s://%[2]s', target: 'events-{header.type}', %[3]s}\n",
				scheme, destinations[scheme].Addr(), logins[scheme])
		}
		return file.String()
	}
	all := []string{"kafka", "nats", "amqp", "redis", "http"}
	relay := clitest.NewRelay(t)
	relay.Write("postgres", "first\n")
	relay.Write("redis", "first\n")
	relay.Start(config(50, all[:4]...), []string{"PGOUTBOX_WEBHOOK_SECRET=" + brokers.WebhookSecret})
	tr := startTraffic(t, admin, "kafka.a", "nats.a", "amqp.a", "redis.a")
	tr.flow()

	t.Log("a route is added, and then a tenant of each route, with no reload")
	tr.addTenant("http.a")
	relay.Reload(config(50, all...))
	for _, scheme := range all {
		tr.addTenant(scheme + ".b")
	}
	tr.flow()

	t.Log("the database's password is rotated, with no reload")
	rotated := psql(t, admin, "ALTER ROLE relay PASSWORD 'second'; SELECT clock_timestamp()")
	relay.Write("postgres", "second\n")
	pgtest.Eventually(t, "a login with the new password", func() bool {
		return psql(t, admin, "SELECT count(*) > 0 FROM pg_stat_activity WHERE usename = 'relay' AND backend_start > '"+rotated+"'") == "t"
	})
	tr.flow()

	t.Log("Redis's password is rotated, with a reload")
	redis.Do(t, "ACL", "SETUSER", "relay", "<first", ">second")
	relay.Write("redis", "second\n")
	relay.Reload(config(50, all...))
	tr.flow()

	t.Log("every route is changed again and again, one is gone for a while, and one file is bad")
	for i := range 10 {
		relay.Reload(config(51+i, all[i%2:]...))
	}
	if relay.TryReload(config(50, all...) + "  - oops") {
		t.Error("a bad file was taken")
	}
	relay.Reload(config(50, all...))
	tr.flow()

	tr.stop()
	waitUntilDelivered(t, admin, relay.Process)
	terminate(t, relay.Process)
	for scheme, broker := range destinations {
		tr.wantDelivered(broker, scheme+".a", scheme+".b")
	}
}
