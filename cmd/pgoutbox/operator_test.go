package main_test

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/migrated"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// site is an outbox, with a client to cause a situation and the built command to deal with it.
type site struct {
	t           *testing.T
	ctx         context.Context
	url, schema string
	pool        *pgxpool.Pool
	client      *pgoutbox.Client
}

// newSite marks the test as parallel, and installs an outbox in the shared database.
func newSite(t *testing.T, opts ...pgoutbox.OutboxOpt) *site {
	t.Helper()
	t.Parallel()
	return newSiteAt(t, pgtest.URL(t), migrated.Schema(t), opts...)
}

func newSiteAt(t *testing.T, url, schema string, opts ...pgoutbox.OutboxOpt) *site {
	t.Helper()
	s := &site{t: t, ctx: context.WithoutCancel(t.Context()), url: url, schema: schema, pool: pgtest.PoolAt(t, url)}
	slowRetry := pgoutbox.WithRetry(pgoutbox.RetryPolicy{BaseDelay: time.Hour, MaxDelay: time.Hour})
	var err error
	s.client, err = pgoutbox.New(s.ctx, s.pool, append([]pgoutbox.OutboxOpt{pgoutbox.WithSchema(schema), slowRetry}, opts...)...)
	s.must(err)
	t.Cleanup(func() { s.must(s.client.Close(s.ctx)) })
	return s
}

func (s *site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// exec runs SQL, with the outbox's schema in place of {schema}.
func (s *site) exec(sql string, args ...any) {
	s.t.Helper()
	_, err := s.pool.Exec(s.ctx, strings.ReplaceAll(sql, "{schema}", s.schema), args...)
	s.must(err)
}

func (s *site) count(query string, args ...any) (n int) {
	s.t.Helper()
	s.must(s.pool.QueryRow(s.ctx, strings.ReplaceAll(query, "{schema}", s.schema), args...).Scan(&n))
	return n
}

func (s *site) begin() pgx.Tx {
	s.t.Helper()
	tx, err := s.pool.Begin(s.ctx)
	s.must(err)
	s.t.Cleanup(func() { _ = tx.Rollback(s.ctx) })
	return tx
}

func (s *site) addMessages(topic string, msgs ...pgoutbox.MessageOpts) (ids []int64) {
	s.t.Helper()
	s.must(pgx.BeginFunc(s.ctx, s.pool, func(tx pgx.Tx) error {
		return s.client.AddMessages(s.ctx, tx, topic, msgs, pgoutbox.WithAddedIDs(&ids))
	}))
	return ids
}

func (s *site) add(topic, key string, payloads ...string) []int64 {
	s.t.Helper()
	msgs := make([]pgoutbox.MessageOpts, len(payloads))
	for i, p := range payloads {
		msgs[i] = pgoutbox.MessageOpts{Key: key, Payload: []byte(p)}
	}
	return s.addMessages(topic, msgs...)
}

// fail runs one pass in which the first message fails with cause.
func (s *site) fail(topic string, cause error) {
	s.t.Helper()
	s.client.AddFlusher(topic, pgoutbox.FlusherFunc(func(_ pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		var failures pgoutbox.Failures
		failures.Add(msgs[0], cause)
		return failures.Err()
	}))
	if _, err := s.client.ProcessMessages(s.ctx, topic); !errors.Is(err, cause) {
		s.t.Fatalf("ProcessMessages: got %v, want %v", err, cause)
	}
}

// addDead adds dead letters whose error is "refused".
func (s *site) addDead(topic, key string, payloads ...string) []int64 {
	s.t.Helper()
	ids := s.add(topic, key, payloads...)
	for _, id := range ids {
		s.must(s.client.DeadLetter(s.ctx, topic, id, "refused"))
	}
	return ids
}

// delivers drains the topic, and fails unless it gets these payloads in this order.
func (s *site) delivers(topic string, want ...string) {
	s.t.Helper()
	s.client.AddFlusher(topic, pgoutbox.NewNopFlusher())
	var got []string
	for {
		msgs, err := s.client.ProcessMessages(s.ctx, topic)
		s.must(err)
		if len(msgs) == 0 {
			break
		}
		for _, m := range msgs {
			got = append(got, string(m.Payload))
		}
	}
	if !slices.Equal(got, want) {
		s.t.Fatalf("topic %q delivered %d messages, want %d:\n got %.40q\nwant %.40q",
			topic, len(got), len(want), got[:min(len(got), 30)], want[:min(len(want), 30)])
	}
}

func (s *site) stats(topic string) pgoutbox.TopicStats {
	s.t.Helper()
	stats, err := s.client.Stats(s.ctx, topic)
	s.must(err)
	return stats[0]
}

func (s *site) env() []string {
	return []string{"DATABASE_URL=" + s.url, "PGOUTBOX_SCHEMA=" + s.schema}
}

// printed is what a command wrote.
type printed struct {
	clitest.Result
	t *testing.T
}

// answer runs the command with input, and checks its status and that it printed no control code.
func (s *site) answer(input string, status int, args ...string) printed {
	s.t.Helper()
	result := clitest.Run(s.t, input, s.env(), args...)
	out := result.Stdout + result.Stderr
	if result.Code != status {
		s.t.Fatalf("%q: status %d, want %d\n%s", args, result.Code, status, out)
	}
	control := func(r rune) bool { return r != '\n' && r != '\t' && unicode.In(r, unicode.Cc, unicode.Cf) }
	if !utf8.ValidString(out) || strings.ContainsFunc(out, control) {
		s.t.Fatalf("%q printed a control code: %q", args, out)
	}
	return printed{result, s.t}
}

func (s *site) run(args ...string) printed {
	s.t.Helper()
	return s.answer("", 0, args...)
}

func (s *site) refuses(args ...string) printed {
	s.t.Helper()
	return s.answer("", 1, args...)
}

// text is both streams, with each run of spaces made one, so that a table's row reads as a sentence.
func (p printed) text() string { return strings.Join(strings.Fields(p.Stdout+" "+p.Stderr), " ") }

func (p printed) says(texts ...string) printed {
	p.t.Helper()
	for _, text := range texts {
		if !strings.Contains(p.text(), text) {
			p.t.Fatalf("the output lacks %q:\n%s%s", text, p.Stdout, p.Stderr)
		}
	}
	return p
}

func (p printed) omits(texts ...string) {
	p.t.Helper()
	for _, text := range texts {
		if strings.Contains(p.text(), text) {
			p.t.Fatalf("the output has %q:\n%s%s", text, p.Stdout, p.Stderr)
		}
	}
}

func fromJSON[T any](p printed) (value T) {
	p.t.Helper()
	if err := json.Unmarshal([]byte(p.Stdout), &value); err != nil {
		p.t.Fatalf("%v in:\n%s", err, p.Stdout)
	}
	return value
}

func TestOperatorCommandsNameWhatIsWrong(t *testing.T) {
	s := newSite(t)
	for want, args := range map[string][]string{
		"missing TOPIC":                  {"peek"},
		"missing ID":                     {"delete", "orders"},
		`unexpected argument "b"`:        {"purge", "a", "b"},
		"TOPIC is empty":                 {"dead", "delete", "", "--yes"},
		"--key is empty":                 {"dead", "delete", "orders", "--key=", "--yes"},
		"name a topic, or pass --id":     {"dead", "redrive", "--yes"},
		"not both":                       {"dead", "delete", "orders", "--all"},
		`unknown command "lst"`:          {"dead", "lst"},
		`"seven" is not a message id`:    {"dead", "show", "seven"},
		"no dead letter has id 7":        {"dead", "show", "7"},
		"no pending message with id 7":   {"dead-letter", "orders", "7"},
		"--limit must be 1 to":           {"peek", "orders", "--limit=0"},
		"--interval must be positive":    {"stats", "--watch", "--interval=0s"},
		"want a positive duration":       {"ttl", "orders", "soon"},
		`"x7" is not a message id`:       {"peek", "orders", "--after=x7"},
		"is an event id":                 {"delete", "orders", " 01A2AC72-0A81-7800-A0AE-02AACF15991E"},
		"want a duration, such as":       {"stats", "--max-age=1M"},
		"duration must not be negative":  {"doctor", "--max-age=-1s"},
		`"broken" is not a state`:        {"stats", "--state=broken"},
		"--page counts from 1":           {"stats", "--page=0"},
		"--after goes with --stuck-keys": {"stats", "--after=3"},
		"--stuck-keys needs one TOPIC":   {"stats", "--stuck-keys"},
		"pass --key or --all":            {"retry", "orders", "--all", "--key=k"},
		"--metrics-group: ":              {"serve", "--listen=127.0.0.1:0", "--metrics-group= "},
		"want a time such as":            {"replay", "orders", "--from=yesterday"},
		"the period is empty":            {"replay", "orders", "--from=1h", "--to=2h"},
		"255":                            {"pause", strings.Repeat("x", 256)},
		`no outbox in schema "mistyped"`: {"stats", "--schema=mistyped"},
	} {
		s.refuses(args...).says(want)
	}
}

func TestUsersBytesStayText(t *testing.T) {
	s := newSite(t)
	const (
		codes   = "\x1b[2J\a\r\u009b\u202e\x7f"
		spelled = `\x1b[2J\a\r\u009b\u202e\x7f`
		topic   = "t" + codes
	)
	msg := pgoutbox.MessageOpts{Key: "k" + codes, Payload: []byte("p" + codes), Headers: map[string]string{"h" + codes: "v" + codes}}
	id := s.addMessages(topic, msg, msg)[0]
	s.fail(topic, errors.New("e"+codes))

	s.run("stats").says("t"+spelled, "k"+spelled)
	s.run("stats", "--json")
	s.run("doctor").says("t" + spelled)
	s.run("peek", topic).says("k"+spelled, "p"+spelled)
	s.run("peek", topic, "--full").says("h"+spelled+": v"+spelled, "p"+spelled)
	s.answer("y\n", 0, "dead-letter", topic, idArg(id), "--reason=e"+codes).says("p" + spelled)
	s.run("dead", "list").says("t"+spelled, "e"+spelled)
	s.answer("n\n", 1, "purge", topic).says("t" + spelled)

	got := fromJSON[listedMessage](s.run("dead", "show", idArg(id), "--json"))
	if got.Topic != topic || got.Key != msg.Key || got.Payload != string(msg.Payload) {
		t.Errorf("JSON changed the message: %#v", got)
	}
}

func TestTopicsComplete(t *testing.T) {
	s := newSite(t)
	for _, topic := range []string{"orders", "orders.eu", "mail", "orders $x", "orders\x1b"} {
		s.add(topic, "", "1")
	}
	for want, args := range map[string][]string{
		"orders\norders.eu\n:4\n": {"peek", "or"},
		"mail\n:4\n":              {"dead", "redrive", "m"},
		"mail\norders.eu\n:4\n":   {"stats", "orders", ""},
		":4\n":                    {"delete", "orders", ""},
	} {
		if got := s.run(append([]string{"__complete"}, args...)...).Stdout; got != want {
			t.Errorf("%q completes to %q, want %q", args, got, want)
		}
	}
	s.run("completion", "bash").says("__start_pgoutbox")
}
