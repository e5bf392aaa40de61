package integration

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/google/uuid"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/headers"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// scanPage is how many rows one statement of a search reads.
const scanPage = 10_000

var (
	wantedEvent  = uuid.MustParse("0198c5a2-7b3e-7c41-9d2a-5e8f1b6c3a70")
	wantedHeader = map[string]string{"customer": "42"}
	// byContent are filters that each pick the messages made by wanted.
	byContent = map[string]pgoutbox.FindFilter{"event id": {EventID: wantedEvent}, "key": {Key: "wanted"}, "header": {Headers: wantedHeader}}
)

func wanted(payload string) pgoutbox.MessageOpts {
	return pgoutbox.MessageOpts{Payload: []byte(payload), EventID: wantedEvent, Key: "wanted", Headers: wantedHeader}
}

func only(states ...pgoutbox.MessageState) []pgoutbox.MessageState { return states }

func (f *fixture) find(filter pgoutbox.FindFilter) []*pgoutbox.FoundMessage {
	f.t.Helper()
	found, err := f.Find(f.ctx, filter)
	noError(f.t, err)
	return found
}

// whereabouts returns "topic state payload" for each message.
func whereabouts(found []*pgoutbox.FoundMessage) []string {
	lines := make([]string, len(found))
	for i, m := range found {
		lines[i] = fmt.Sprintf("%s %s %s", m.Topic, m.State, m.Payload)
	}
	return lines
}

// deadWith adds the messages as dead letters with that error.
func (f *fixture) deadWith(topic, reason string, msgs ...pgoutbox.MessageOpts) []int64 {
	f.t.Helper()
	ids := f.add(topic, msgs...)
	for _, id := range ids {
		noError(f.t, f.DeadLetter(f.ctx, topic, id, reason))
	}
	return ids
}

// crowd adds n rows to the dead letters or the archive, each with a key and an event id of its own.
func (f *fixture) crowd(table, topic string, n int) {
	f.t.Helper()
	columns, values := "", ""
	if table == "dead" {
		columns, values = ", attempts, last_error", ", 1, 'crowded'"
	}
	f.exec(`INSERT INTO {schema}.`+table+` (id, inserted_at, event_id, lane, topic, key, payload`+columns+`)
		SELECT nextval('{schema}.message_ids'), now(), gen_random_uuid(), 4, $1, 'key ' || n, 'filler'`+values+` FROM generate_series(1, $2) n`, topic, n)
}

// scattered returns a client whose outbox has a wanted message in each state that a key allows, beside others.
func (f *fixture) scattered() (_ *fixture, places []string) {
	f = f.start(pgoutbox.WithRetry(retryLater), pgoutbox.WithTopicArchive("done", never))
	f.add("done", wanted("first"), wanted("second"), plain("other")[0])
	f.drain("done")
	f.deadWith("failed", "No such Customer", wanted("older"), wanted("newer"), plain("other")[0])
	f.add("stuck", wanted("head"), wanted("parked"))
	f.failOnce("stuck", errBoom, "head")
	f.add("stuck", wanted("behind"))
	f.add("new", plain("other")[0], wanted("ready"))
	return f, []string{
		"new ready ready", "stuck retrying head", "stuck held back parked", "stuck held back behind",
		"failed dead newer", "failed dead older", "done archived second", "done archived first",
	}
}

func TestFindLooksInEveryTopicAndState(t *testing.T) {
	t.Parallel()
	for _, mode := range queryModes {
		t.Run(mode.String(), func(t *testing.T) {
			long.Cases(t, "cache statement")
			f, places := withoutClient(t, queryMode(mode)).scattered()
			for name, filter := range byContent {
				sequence(t, name, whereabouts(f.find(filter)), places...)
				for topic, want := range map[string][]string{"stuck": places[1:4], "failed": places[4:6], "done": places[6:], "none": nil} {
					filter.Topic = topic
					sequence(t, name+" in "+topic, whereabouts(f.find(filter)), want...)
				}
			}
			sequence(t, "by state", whereabouts(f.find(pgoutbox.FindFilter{Key: "wanted", States: only(pgoutbox.StateRetrying, pgoutbox.StateDead)})),
				places[1], places[4], places[5])
			equal(t, "with no state", len(f.find(pgoutbox.FindFilter{States: []pgoutbox.MessageState{}})), 0)
			sequence(t, "by error", whereabouts(f.find(pgoutbox.FindFilter{Error: " BOO\n"})), places[1])

			found := f.find(byContent["key"])
			equal(t, "event id", found[0].EventID, wantedEvent)
			equal(t, "header", found[0].Headers["customer"], "42")
			equal(t, "attempts", found[1].Attempts, 1)
			equal(t, "last error", found[4].LastError, "No such Customer")
			for i, want := range map[int][3]bool{0: {}, 1: {true}, 3: {true}, 4: {1: true}, 6: {2: true}} {
				m := found[i]
				equal(t, "times of "+places[i], [3]bool{!m.DueAt.IsZero(), !m.DeadAt.IsZero(), !m.DeliveredAt.IsZero()}, want)
			}
		})
	}
}

func TestFindGivesPendingMessagesTheStatesThatPeekDoes(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryLater))
	noError(t, f.AcquireTopic(f.ctx, topic))
	f.add(topic, plain("fails", "parked")...)
	f.failOnce(topic, errBoom, "fails")
	f.add(topic, plain("behind")[0], keyed("k", "keyed")[0], pgoutbox.MessageOpts{Payload: []byte("later"), Delay: never})

	var want []string
	for _, m := range f.peekAt(pgoutbox.PeekFilter{Topic: topic}) {
		want = append(want, fmt.Sprintf("%s %s %s", topic, m.State, m.Payload))
	}
	equal(t, "pending", len(want), 5)
	sameSet(t, "found", whereabouts(f.find(pgoutbox.FindFilter{})), want...)
}

func TestFindPagesWithNoGapOrRepeat(t *testing.T) {
	f, _ := withoutClient(t).scattered()
	for _, filter := range []pgoutbox.FindFilter{{}, {Topic: "stuck"}, {Topic: "done"}, {Topic: "failed"}, byContent["key"], byContent["event id"]} {
		want := whereabouts(f.find(filter))
		var got []string
		for filter.Limit = 1; len(got) <= len(want); {
			page := f.find(filter)
			if len(page) == 0 {
				break
			}
			got, filter.After = append(got, whereabouts(page)...), page[0].Cursor
		}
		sequence(t, "pages", got, want...)
	}
}

func TestFindMatchesHeadersAndErrorsAsText(t *testing.T) {
	f := setup(t)
	with := func(payload string, h map[string]string) pgoutbox.MessageOpts {
		return pgoutbox.MessageOpts{Payload: []byte(payload), Headers: h}
	}
	f.deadWith(topic, `ÉCHEC at 100% of C:\tmp`, with("exact", map[string]string{"customer": "42", "odd": "%_\\\x00\xff", "empty": ""}))
	f.deadWith(topic, "100 of them", with("longer", map[string]string{"customer": "421", "odd": "ab\\\x00\xff"}),
		with("inside a value", map[string]string{"note": string(headers.Encode(wantedHeader))}),
		with("a value and the next name", map[string]string{"x": "customer"}), with("none", nil))

	for _, filter := range []pgoutbox.FindFilter{
		{Headers: wantedHeader}, {Headers: map[string]string{"odd": "%_\\\x00\xff"}}, {Headers: map[string]string{"empty": "", "customer": "42"}},
		{Error: "échec"}, {Error: "100%"}, {Error: `c:\TMP`},
	} {
		sequence(t, fmt.Sprint(filter), whereabouts(f.find(filter)), "orders dead exact")
	}
	for _, filter := range []pgoutbox.FindFilter{{Headers: map[string]string{"customer": "421", "empty": ""}}, {Error: "1_0"}, {Error: "\x00\xff"}} {
		sequence(t, fmt.Sprint(filter), whereabouts(f.find(filter)))
	}
	equal(t, "erased", f.erase(byContent["header"]), 1)
}

func TestFindRefusesABadFilterByName(t *testing.T) {
	f := setup(t)
	for field, filter := range map[string]pgoutbox.FindFilter{
		"Key": {Key: "\x00"}, "Headers": {Headers: map[string]string{"": "x"}}, "States": {States: only("gone")}, "Limit": {Limit: -1}, "After": {After: "17"},
	} {
		_, err := f.Find(f.ctx, filter)
		isError(t, err, pgoutbox.ErrInvalidOption)
		mentions(t, err, "FindFilter."+field)
	}
	_, err := f.Find(f.ctx, pgoutbox.FindFilter{Topic: "\xff"})
	isError(t, err, pgoutbox.ErrInvalidTopic)
}

func TestSearchThatIsCutShortGoesOnFromItsCursor(t *testing.T) {
	f := setup(t, pgoutbox.WithTopicArchive("done", never))
	f.add("done", wanted("archived"))
	f.drain("done")
	f.deadWith("failed", "refused", wanted("dead"))
	f.crowd("archive", "done", scanPage+1)
	f.crowd("dead", "failed", scanPage+1)
	f.add("a", wanted("early"))
	f.exec("INSERT INTO {schema}.messages (event_id, lane, topic, payload) SELECT gen_random_uuid(), 0, 'tenant.' || n, 'filler' FROM generate_series(1, $1) n", scanPage)
	f.add("z", wanted("late"))

	filter := byContent["header"]
	var got []string
	for calls := 1; ; calls++ {
		ctx, cancel := context.WithCancel(f.ctx)
		filter.Progress = func(scanned int64, cursor string) {
			equal(t, "the statement is bounded", scanned <= scanPage, true)
			filter.After = cursor
			cancel()
		}
		found, err := f.Find(ctx, filter)
		cancel()
		if got = append(got, whereabouts(found)...); err == nil {
			equal(t, "calls", calls, 6)
			break
		}
		isError(t, err, context.Canceled)
	}
	sequence(t, "found", got, "a ready early", "z ready late", "failed dead dead", "done archived archived")
}

// onFirstPage returns a Progress that runs act between the first statement of a search and the second.
func onFirstPage(act func()) func(int64, string) {
	done := false
	return func(int64, string) {
		if !done {
			done = true
			act()
		}
	}
}

func TestFindListsAMovingMessageOnce(t *testing.T) {
	t.Parallel()
	for want, c := range map[string]struct{ before, during func(f *fixture) }{
		"z retrying it": {func(f *fixture) { f.add("z", wanted("it")) }, func(f *fixture) { f.failOnce("z", errBoom, "it") }},
		"a archived it": {func(f *fixture) { f.add("a", wanted("it")) }, func(f *fixture) { f.drain("a") }},
		"a dead it":     {func(f *fixture) { f.add("a", wanted("it")) }, func(f *fixture) { f.failOnce("a", pgoutbox.Permanent(errBoom), "it") }},
		"a ready it": {func(f *fixture) { f.deadWith("a", "refused", wanted("it")) }, func(f *fixture) {
			_, err := f.RedriveDead(f.ctx, pgoutbox.DeadFilter{Topic: "a"})
			noError(f.t, err)
		}},
	} {
		t.Run(want, func(t *testing.T) {
			long.Cases(t, "a archived it")
			f := setup(t, pgoutbox.WithRetry(retryLater), pgoutbox.WithTopicArchive("a", never))
			f.fill("m", "", scanPage)
			c.before(f)
			sequence(t, "found", whereabouts(f.find(pgoutbox.FindFilter{EventID: wantedEvent, Progress: onFirstPage(func() { c.during(f) })})), want)
		})
	}
}

// rowsRead returns how many rows and index entries of the schema act has read, on a client from metered.
func (f *fixture) rowsRead(act func()) int64 {
	f.t.Helper()
	const total = `SELECT sum(pg_stat_get_tuples_returned(oid) + pg_stat_get_xact_tuples_returned(oid))::bigint
		FROM pg_class WHERE relnamespace = '{schema}'::regnamespace`
	before := scalar[int64](f, total)
	act()
	return scalar[int64](f, total) - before
}

func TestFindByEventOrKeyReadsOnlyItsMatchesAmongTheDeadAndArchived(t *testing.T) {
	pgtest.SkipBefore(t, 15) // Before that, the counters arrive late.
	// In a reused schema, those of an earlier test could still arrive.
	f := bare(t).start(pgoutbox.WithMaintenance(false), pgoutbox.WithTopicArchive(topic, never))
	f.exec("ALTER TABLE {schema}.dead SET (autovacuum_enabled = off); ALTER TABLE {schema}.archive SET (autovacuum_enabled = off)")
	f.add(topic, wanted("archived"))
	f.drain(topic)
	f.deadWith(topic, "refused", wanted("dead"))
	f.exec("ANALYZE {schema}.dead, {schema}.archive") // The planner now believes that every row matches.
	f.crowd("dead", topic, scanPage)
	f.crowd("archive", topic, scanPage)
	f.fill(topic, "", 3*scanPage)

	m := f.metered(runtimeParam("plan_cache_mode", "force_generic_plan"))
	cheap := func(what string, limit int64, act func()) {
		t.Helper()
		if read := m.rowsRead(act); read == 0 || read > limit {
			t.Errorf("%s read %d rows", what, read)
		}
	}
	kept := only(pgoutbox.StateDead, pgoutbox.StateArchived)
	for _, filter := range []pgoutbox.FindFilter{
		{EventID: wantedEvent, States: kept}, {EventID: wantedEvent, Topic: topic, States: kept}, {Key: "wanted", States: kept}, {Key: "wanted", Topic: topic},
	} {
		cheap(fmt.Sprint(filter), 50, func() { equal(t, "found", len(m.find(filter)), 2) })
	}
	cheap("a key in any topic", scanPage+50, func() { equal(t, "found", len(m.find(byContent["key"])), 2) })
	cheap("a page of the archive", 50, func() { m.find(pgoutbox.FindFilter{Topic: topic, States: kept[1:], Limit: 10}) })
	cheap("a page of pending messages", 50, func() { m.find(pgoutbox.FindFilter{Limit: 10}) })
	cheap("the newest dead letters", 50, func() {
		_, err := m.ListDead(f.ctx, pgoutbox.DeadFilter{Topic: topic, NewestFirst: true, Limit: 10})
		noError(t, err)
	})
	cheap("a replay of one event", 50, func() {
		_, err := m.Replay(f.ctx, pgoutbox.ReplayFilter{Topic: topic, EventID: wantedEvent})
		noError(t, err)
	})
}

func TestDeadLettersArePickedByContentAndNewestFirst(t *testing.T) {
	f := setup(t)
	ids := f.deadWith(topic, "Timeout", wanted("1"), wanted("2"), wanted("3"), wanted("4"))
	f.crowd("dead", topic, scanPage)
	list := func(filter pgoutbox.DeadFilter) []string {
		letters, err := f.ListDead(f.ctx, filter)
		noError(t, err)
		n, err := f.CountDead(f.ctx, filter)
		noError(t, err)
		equal(t, "count", int(n), len(letters))
		return deadPayloads(letters)
	}
	for _, filter := range []pgoutbox.DeadFilter{{EventID: wantedEvent}, {Headers: wantedHeader}, {Error: "timeout", Topic: topic}, {Key: "wanted"}, {IDs: ids}} {
		sequence(t, "oldest first", list(filter), "1", "2", "3", "4")
		filter.NewestFirst = true
		sequence(t, "newest first", list(filter), "4", "3", "2", "1")
		filter.AfterID, filter.Limit = ids[3], 2
		sequence(t, "the next page", list(filter), "3", "2")
	}

	_, err := f.DeleteDead(f.ctx, pgoutbox.DeadFilter{Error: " ", Headers: map[string]string{}, NewestFirst: true})
	isError(t, err, pgoutbox.ErrEmptyFilter)
	redriven, err := f.RedriveDead(f.ctx, pgoutbox.DeadFilter{Headers: wantedHeader, NewestFirst: true, Limit: 3})
	deleted, err2 := f.DeleteDead(f.ctx, pgoutbox.DeadFilter{Error: "timeout"})
	noError(t, errors.Join(err, err2))
	equal(t, "redriven and deleted", [2]int64{redriven, deleted}, [2]int64{3, 1})
	sequence(t, "delivered", payloads(f.drain(topic)), "2", "3", "4")
	equal(t, "dead letters left", f.rows("dead"), scanPage)
}

func TestRedriveOfManyNewestFirstKeepsTheirOrder(t *testing.T) {
	f := setup(t)
	f.crowd("dead", topic, 2500)
	want := column[string](f, "SELECT key FROM {schema}.dead ORDER BY id")
	_, err := f.RedriveDead(f.ctx, pgoutbox.DeadFilter{Topic: topic, NewestFirst: true})
	noError(t, err)
	equal(t, "in order", slices.Equal(column[string](f, "SELECT key FROM {schema}.messages ORDER BY id"), want), true)
}

func TestReplayByKeyOrEventID(t *testing.T) {
	f := setup(t, pgoutbox.WithTopicArchive(topic, never), pgoutbox.WithTopicArchive("other", never))
	f.add(topic, keyed("wanted", "1")[0], plain("unkeyed")[0], wanted("2"))
	f.add("other", wanted("elsewhere"))
	f.drain(topic)
	f.drain("other")
	replay := func(filter pgoutbox.ReplayFilter, want ...string) {
		counted, err := f.CountArchived(f.ctx, filter)
		replayed, err2 := f.Replay(f.ctx, filter)
		noError(t, errors.Join(err, err2))
		equal(t, "counted and replayed", [2]int64{counted, replayed}, [2]int64{int64(len(want)), int64(len(want))})
		sequence(t, "delivered", payloads(f.drain(topic)), want...)
	}
	replay(pgoutbox.ReplayFilter{Topic: topic, EventID: wantedEvent}, "2")
	replay(pgoutbox.ReplayFilter{Topic: topic, Key: "wanted"}, "1", "2", "2")
}
