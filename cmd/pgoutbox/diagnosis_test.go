package main_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/localpg"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

type listedTopics struct {
	Topics []struct {
		Topic, State string
		Stuck        int
		Consumers    []struct{ PID int }
		Holder       *struct{ PID int }
		Findings     []struct {
			State, Severity, Cause string
			Steps                  []struct{ Command string }
		}
	}
	Total, Matched int
	NextPage       int `json:"next_page"`
	Standby        bool
}

func (l listedTopics) names() (names []string) {
	for _, t := range l.Topics {
		names = append(names, t.Topic)
	}
	return names
}

// failAll runs one pass in which every message fails with cause.
func (s *site) failAll(topic string, cause error) {
	s.t.Helper()
	s.client.AddFlusher(topic, pgoutbox.EachMessage(func(context.Context, *pgoutbox.Message) error { return cause }))
	if delivered, _ := s.client.ProcessMessages(s.ctx, topic); len(delivered) > 0 {
		s.t.Fatalf("%d messages were delivered", len(delivered))
	}
}

// stickKeys gives the keys k0, k1 and so on a message each, which fails with cause.
func (s *site) stickKeys(topic string, keys int, cause error) {
	s.t.Helper()
	msgs := make([]pgoutbox.MessageOpts, keys)
	for i := range msgs {
		msgs[i] = pgoutbox.MessageOpts{Key: fmt.Sprint("k", i), Payload: []byte("x")}
	}
	s.addMessages(topic, msgs...)
	s.failAll(topic, cause)
}

// serveMetrics starts "serve", and returns its address.
func (s *site) serveMetrics(args ...string) string {
	return dashboardAddress(clitest.Start(s.t, s.env(), append([]string{"serve", "--listen=127.0.0.1:0"}, args...)...))
}

// scrape returns the series that are about topics, without "pgoutbox_" and the label "source".
func scrape(t *testing.T, address string) map[string]float64 {
	t.Helper()
	_, body := requestPage(t, http.MethodGet, address+"/metrics", "")
	series := map[string]float64{}
	for _, m := range regexp.MustCompile(`(?m)^pgoutbox_(\w+\{.*)source="\w+",(.*topic=.*\}) (\S+)$`).FindAllStringSubmatch(body, -1) {
		series[m[1]+m[2]], _ = strconv.ParseFloat(m[3], 64)
	}
	return series
}

func findingSeries(severity, state, topic string) string {
	return fmt.Sprintf(`topic_findings{severity=%q,state=%q,topic=%q}`, severity, state, topic)
}

func TestStatsDoctorAndMetricsGiveOneDiagnosis(t *testing.T) {
	s := newSite(t)
	// Each topic is named for the state that it is put in.
	want := map[string]string{
		"no_holder": "critical", "no_consumer": "critical", "failing": "critical", "paused": "warning", "behind": "warning", "stuck": "warning",
		"retrying": "warning", "snoozed": "warning", "dead_letters": "warning", "healthy": "ok", "idle": "ok",
	}
	s.must(s.client.AcquireTopic(s.ctx, "no_holder"))
	s.must(s.client.ReleaseTopic(s.ctx, "no_holder"))
	s.add("no_holder", "", "a")

	// Its only consumer fails a message, and stops.
	gone := newSiteAt(t, s.url, s.schema)
	gone.stickKeys("no_consumer", 1, pgoutbox.RetryAfter(errors.New("timeout"), time.Millisecond))
	s.must(gone.client.Close(s.ctx))

	s.stickKeys("failing", 5, pgoutbox.Permanent(errors.New("403 forbidden")))
	s.must(s.client.Pause(s.ctx, "paused"))
	s.delivers("behind")
	s.add("behind", "", "a")
	s.stickKeys("stuck", 1, errors.New("bad payload"))
	s.add("retrying", "", "a")
	s.fail("retrying", errors.New("bad payload"))
	s.stickKeys("snoozed", 4, pgoutbox.Snooze(errors.New("429"), time.Hour))
	s.stickKeys("dead_letters", 1, pgoutbox.Permanent(errors.New("bad payload")))
	s.delivers("healthy")
	s.must(s.client.SetExpiration(s.ctx, "idle", time.Hour))
	pgtest.Eventually(t, "the consumers to report", func() bool {
		return s.stats("failing").Findings[0].State == pgoutbox.TopicFailing && !slices.ContainsFunc(
			[]string{"behind", "stuck", "retrying", "snoozed", "healthy"}, func(topic string) bool { return s.stats(topic).Consumers == nil })
	})

	const maxAge = "--max-age=1ms"
	table, doctor, metrics := s.run("stats", maxAge), s.doctor(maxAge), scrape(t, s.serveMetrics(maxAge))
	listed := fromJSON[listedTopics](s.run("stats", "--json", maxAge))
	if got := listed.names(); !slices.Equal(got, slices.Sorted(maps.Keys(want))) {
		t.Fatalf("the JSON lists %q", got)
	}
	findings := 0
	for _, topic := range listed.Topics {
		name := topic.Topic
		if topic.State != name || topic.Findings[0].Severity != want[name] {
			t.Errorf("%s has the findings %+v", name, topic.Findings)
		}
		if !regexp.MustCompile(`(?m)^` + name + ` .*\d  +` + strings.ReplaceAll(name, "_", " ")).MatchString(table.Stdout) {
			t.Errorf("the table does not give the state of %s:\n%s", name, table.Stdout)
		}
		for _, f := range topic.Findings {
			findings++
			if series := findingSeries(f.Severity, f.State, name); metrics[series] != 1 {
				t.Errorf("%s is not 1", series)
			}
			if f.Severity == "ok" {
				continue
			}
			if series := strings.Replace(findingSeries(f.Severity, f.State, name), "findings", "finding_age_seconds", 1); metrics[series] <= 0 {
				t.Errorf("%s is missing", series)
			}
			texts := []string{fmt.Sprintf("Topic %q: %s for ", name, strings.ReplaceAll(f.State, "_", " ")), f.Cause}
			for _, step := range f.Steps {
				texts = append(texts, step.Command)
				table.says(step.Command)
			}
			doctor.finds("topics", map[string]string{"critical": "failure", "warning": "warning"}[f.Severity], texts...)
		}
	}
	for series := range metrics {
		if strings.HasPrefix(series, "topic_findings{") {
			findings--
		}
	}
	if findings != 0 {
		t.Errorf("the metrics have %d findings that stats lacks", -findings)
	}
	for series, value := range map[string]float64{
		`topic_stuck_keys{topic="stuck"}`: 1, `topic_consumers_failing{topic="stuck"}`: 0, `topic_consumers_failing{topic="dead_letters"}`: 0,
		`topic_snoozed{topic="snoozed"}`: 4, `topic_oldest_stuck_age_seconds{topic="snoozed"}`: 0,
	} {
		if got, found := metrics[series]; !found || got != value {
			t.Errorf("%s is %v (present: %t), want %v", series, got, found, value)
		}
	}
	table.says("Cause: 403 forbidden")
	s.run("stats", "--max-age=7d", "--problems").says("no_consumer").omits("behind 1", "retrying 0", "healthy")
}

// addTenants gives each of the topics tenant.0001 and so on a dead letter.
func (s *site) addTenants(n int) {
	s.t.Helper()
	s.addDead("tenant.0001", "", "x")
	s.exec(`INSERT INTO {schema}.dead SELECT (jsonb_populate_record(d, jsonb_build_object('id', -i, 'topic', 'tenant.' || to_char(i, 'FM0000')))).*
		FROM {schema}.dead d, generate_series(2, $1::int) i`, n)
}

func TestManyTopicsFitAScreenWithTheWorstFirst(t *testing.T) {
	s := newSite(t)
	s.addTenants(400)
	s.exec("INSERT INTO {schema}.topics (name, ttl) SELECT 'quiet.' || i, '7 days' FROM generate_series(1, 1599) i")
	s.exec("SELECT count({schema}.add_message('zebra', 'x')) FROM generate_series(1, 900)")
	s.must(s.client.Pause(s.ctx, "zebra"))

	first := s.run("stats").says("STATE zebra 900", "900 messages are waiting", "pgoutbox resume", "And 17 more problems",
		"Topics 1 to 20 of 2000", "1 paused, 400 dead letters, 1599 idle", "--page 2")
	doctor := s.run("doctor").says(`Topic "zebra": paused`, "And 397 more topics: dead letters", "pgoutbox stats --state dead_letters")
	for _, p := range []printed{first, doctor} {
		if lines := strings.Count(p.Stdout, "\n"); lines > 50 {
			t.Errorf("%d lines:\n%s", lines, p.Stdout)
		}
	}
	s.doctor().finds("topics", "warning", "tenant.0400")
	s.run("stats", "--page=2").says("STATE tenant.0020", "Topics 21 to 40")
	s.run("stats", "--problems", "--page=21").says("tenant.0400", "picks 401 of 2000").omits("--page 22")
	s.run("stats", "--page=9223372036854775807").says("the last is 100")
	s.run("stats", "--name", " QUIET.*99 ").says("quiet.1599", " 7d ", "picks 25 of 2000")
	s.run("stats", "--state", "Dead letters, paused", "--name=ebr").says("zebra", "picks 1 of")
	s.run("stats", "--state=failing").says("No topic matches, of 2000.")
	clitest.Start(t, s.env(), "stats", "--watch", "--state=paused").WaitFor("picks 1 of 2000")

	// PGOUTBOX_LIMIT may have been set for peek.
	all := fromJSON[listedTopics](printed{clitest.Run(t, "", append(s.env(), "PGOUTBOX_LIMIT=5"), "stats", "--json"), t})
	if len(all.Topics) != 2000 || !slices.IsSorted(all.names()) {
		t.Errorf("with no flag, the JSON has %d topics, or not in order of name", len(all.Topics))
	}
	if got := fromJSON[listedTopics](s.run("stats", "--json", "--problems")); len(got.Topics) != 401 || got.Topics[0].Topic != "zebra" {
		t.Errorf("the problems are %.5q", got.names())
	}
	got := fromJSON[listedTopics](s.run("stats", "--json", "--problems", "-n2"))
	if !slices.Equal(got.names(), []string{"zebra", "tenant.0001"}) || got.NextPage != 2 || got.Matched != 401 || got.Total != 2000 {
		t.Errorf("got %+v", got)
	}

	metrics := scrape(t, s.serveMetrics("--metrics-group=tenant.*", "--metrics-group", " quiet.* "))
	if metrics[findingSeries("warning", "dead_letters", "tenant.*")] != 400 || metrics[findingSeries("ok", "idle", "quiet.*")] != 1599 ||
		metrics[`topic_depth{state="dead",topic="tenant.*"}`] != 400 || metrics[`topic_paused{topic="zebra"}`] != 1 || len(metrics) > 50 {
		t.Errorf("got %d series: %.2000s", len(metrics), fmt.Sprint(metrics))
	}
}

func TestEveryStuckKeyCanBeListedAndRetried(t *testing.T) {
	s := newSite(t)
	s.stickKeys("orders", 35, errors.New("card declined"))
	s.run("stats").says("35 keys are stuck", `Listed: 20 keys of topic "orders", which has 35 stuck`, "pgoutbox stats --stuck-keys")
	s.run("stats", "--stuck-keys", "orders").says("k19", "There are more: add --after").omits("k20")

	keys := map[string]bool{}
	for after, pages := int64(0), 0; after > 0 || pages == 0; pages++ {
		page := fromJSON[struct {
			Keys      []struct{ Key string } `json:"stuck_keys"`
			NextAfter int64                  `json:"next_after"`
		}](s.run("stats", "--stuck-keys", "orders", "--json", "-n15", "--after", idArg(after)))
		for _, k := range page.Keys {
			keys[k.Key] = true
		}
		after = page.NextAfter
	}
	if len(keys) != 35 {
		t.Errorf("the pages have %d keys", len(keys))
	}

	s.run("retry", "orders", "--all").says(`Made 35 messages of topic "orders" due now.`)
	s.delivers("orders", slices.Repeat([]string{"x"}, 35)...)
	s.run("retry", "orders", "--all").says("Nothing to do")
}

func TestTheRelayGroupsItsMetrics(t *testing.T) {
	s := newSite(t)
	s.add("tenant.a", "", "1", "2")
	s.add("tenant.b", "", "3")
	s.add("audit", "", "4")
	s.stickKeys("mail", 1, pgoutbox.Snooze(errors.New("429"), time.Hour))
	relay := clitest.NewRelay(t).Start("metrics_listen: 127.0.0.1:0\nmetrics_group: tenant.*\nmax_age: 1ms\n", s.env(),
		"--route-pattern=tenant.*=stdout", "--route=audit=stdout")
	address := servedAt(relay, "serving")

	var metrics map[string]float64
	pgtest.Eventually(t, "the deliveries to be counted", func() bool {
		metrics = scrape(t, address)
		return metrics[`delivery_lag_seconds_count{topic="tenant.*"}`] == 3 && metrics[`messages_delivered_total{topic="tenant.*"}`] == 3 &&
			metrics[`messages_delivered_total{topic="audit"}`] == 1
	})
	if all := fmt.Sprint(metrics); strings.Contains(all, "tenant.a") || metrics[findingSeries("warning", "snoozed", "mail")] != 1 {
		t.Errorf("got %s", all)
	}
}

func TestADatabaseThatIsDownFromTheStartHasASeries(t *testing.T) {
	s := newSite(t)
	down, err := new(net.ListenConfig).Listen(s.ctx, "tcp", "127.0.0.1:0")
	s.must(err)
	t.Cleanup(func() { _ = down.Close() })
	go func() {
		for conn, err := down.Accept(); err == nil; conn, err = down.Accept() {
			_ = conn.Close()
		}
	}()
	relay := clitest.NewRelay(t).Start(fmt.Sprintf(`
metrics_listen: 127.0.0.1:0
databases:
  - {name: down, url: "postgres://app@%s/shop"}
  - {name: up, url: %q, schema: %s}
`, down.Addr(), s.url, s.schema), nil, "--route=orders=stdout")

	_, body := requestPage(t, http.MethodGet, servedAt(relay, "serving")+"/metrics", "")
	printed{clitest.Result{Stdout: body}, t}.says(`pgoutbox_stats_up{source="down"} 0`, `pgoutbox_stats_up{source="up"} 1`)
}

func TestStatsAndServeOnAHotStandby(t *testing.T) {
	t.Parallel()
	primary := pgtest.Server(t, localpg.Config{})
	s := newSiteAt(t, primary.URL(), "outbox")
	s.must(s.client.AcquireTopic(s.ctx, "ledger"))
	s.delivers("ledger")
	s.add("ledger", "", "a")
	s.add("orphan", "", "a")
	pgtest.Eventually(t, "the consumer to report", func() bool { return s.stats("ledger").Consumers != nil })

	standby, err := primary.StartStandby(s.ctx, "reports")
	s.must(err)
	t.Cleanup(func() { _ = standby.Stop() })
	replica := &site{t: t, ctx: s.ctx, url: standby.URL(), schema: s.schema}

	replica.run("stats").says("This server is a standby", "healthy; held by")
	s.run("stats").omits("standby")
	got := fromJSON[listedTopics](replica.run("stats", "--json"))
	if ledger := got.Topics[0]; !got.Standby || len(ledger.Consumers) != 1 || ledger.Holder == nil || got.Topics[1].State != "no_consumer" {
		t.Errorf("got %+v", got)
	}
	metrics := scrape(t, replica.serveMetrics())
	for _, series := range []string{
		`topic_consumers{topic="ledger"}`, `topic_lease_held{topic="ledger"}`,
		findingSeries("ok", "healthy", "ledger"), findingSeries("critical", "no_consumer", "orphan"),
	} {
		if metrics[series] != 1 {
			t.Errorf("%s is not 1 in %v", series, metrics)
		}
	}
}

func TestHelpShowsDurationsAsTheyAreTyped(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"stats", "doctor", "serve", "relay"} {
		printed{clitest.Run(t, "", nil, command, "--help"), t}.says("(default 1m)").omits("m0s")
	}
}
