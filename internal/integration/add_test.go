package integration

import (
	"bytes"
	"context"
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/pgoutbox/pgoutbox"
)

// addBothWays adds msgs singly and then together, since the two use different statements.
// It returns what arrives, and what should.
func (f *fixture) addBothWays(msgs []pgoutbox.MessageOpts) (got []*pgoutbox.Message, want []pgoutbox.MessageOpts) {
	f.t.Helper()
	for _, m := range msgs {
		f.add(topic, m)
		got = append(got, f.drain(topic)...)
	}
	f.add(topic, msgs...)
	together := f.drain(topic)
	slices.SortFunc(together, func(a, b *pgoutbox.Message) int { return int(a.ID - b.ID) })
	got = append(got, together...)
	equal(f.t, "deliveries", len(got), 2*len(msgs))
	return got, slices.Concat(msgs, msgs)
}

// sqlTx opens a database/sql transaction.
func (f *fixture) sqlTx() *sql.Tx {
	f.t.Helper()
	db := stdlib.OpenDBFromPool(f.pool)
	tx, err := db.BeginTx(f.ctx, nil)
	noError(f.t, err)
	f.t.Cleanup(func() {
		_ = tx.Rollback()
		_ = db.Close()
	})
	return tx
}

func TestPayloadsComeBackByteForByte(t *testing.T) {
	f := setup(t)
	got, want := f.addBothWays(plain("\x00\xff", "hello", `{"b":1, "a":1e3,"a":2}`, `\x41`, "NULL", `'"{},\`, " ",
		strings.Repeat("\x00\x01\xfe", 100_000)))
	for i, m := range got {
		if !bytes.Equal(m.Payload, want[i].Payload) {
			t.Errorf("got payload %.40q, want %.40q", m.Payload, want[i].Payload)
		}
	}
}

func TestMessageFieldsComeBack(t *testing.T) {
	f := setup(t)
	before := scalar[time.Time](f, "SELECT clock_timestamp()")
	x := []byte("x")
	got, want := f.addBothWays([]pgoutbox.MessageOpts{
		{Payload: x},
		{Payload: x, EventID: uuid.New(), Key: `k'"\{,} é`},
		{Payload: x, Key: "NULL", Headers: map[string]string{}},
		{Payload: x, Key: strings.Repeat("é", 512)},
		{Payload: x, Priority: 3},
		{Payload: x, Headers: map[string]string{"A": "1", "a": "", `q"\`: "line\r\n<é>\u2028", "pgoutbox": "ok"}},
		{Payload: x, Headers: map[string]string{"big": strings.Repeat(`"`, 64<<10-len("big"))}},
	})
	after := scalar[time.Time](f, "SELECT clock_timestamp()")

	generated := map[uuid.UUID]bool{}
	for i, m := range got {
		equal(t, "topic", m.Topic, topic)
		equal(t, "key", m.Key, want[i].Key)
		equal(t, "priority", m.Priority, want[i].Priority)
		equal(t, "attempts", m.Attempts, 0)
		equal(t, "headers match", maps.Equal(m.Headers, want[i].Headers), true)
		equal(t, "headers are nil", m.Headers == nil, len(want[i].Headers) == 0)
		if at := m.InsertedAt.Time; at.Before(before) || at.After(after) {
			t.Errorf("inserted at %v, outside %v to %v", at, before, after)
		}
		if want[i].EventID != uuid.Nil {
			equal(t, "event id", m.EventID, want[i].EventID)
			continue
		}
		equal(t, "event id version", m.EventID.Version(), 7)
		equal(t, "event id is a repeat", generated[m.EventID], false)
		generated[m.EventID] = true
	}
}

func TestAddLeavesTheCallersMessagesAlone(t *testing.T) {
	f := setup(t)
	msgs := plain("a", "b")
	f.add(topic, msgs...)
	equal(t, "event id in the caller's slice", msgs[0].EventID, uuid.Nil)
}

func TestOnlyCommittedMessagesAreDelivered(t *testing.T) {
	f := setup(t)
	rolledBack := f.begin()
	noError(t, f.AddMessages(f.ctx, rolledBack, topic, plain("rolled back")))
	noError(t, rolledBack.Rollback(f.ctx))

	tx := f.begin()
	noError(t, f.AddMessages(f.ctx, tx, topic, plain("first")))
	savepoint, err := tx.Begin(f.ctx)
	noError(t, err)
	noError(t, f.AddMessages(f.ctx, savepoint, topic, plain("in a savepoint")))
	noError(t, savepoint.Rollback(f.ctx))
	noError(t, f.AddMessages(f.ctx, tx, topic, plain("last")))
	equal(t, "deliveries before the commit", len(f.drain(topic)), 0)

	noError(t, tx.Commit(f.ctx))
	sequence(t, "deliveries", payloads(f.drain(topic)), "first", "last")
}

func TestTopicsAreSeparateAndNeedNoDeclaration(t *testing.T) {
	f := setup(t)
	topics := []string{"a", "A", "a ", "%", `'; DROP TABLE messages; --`, "{schema}", "outbox.messages", "注文", strings.Repeat("t", 255)}
	for _, name := range topics {
		f.add(name, plain(name)...)
	}
	for _, name := range topics {
		sequence(t, "deliveries", payloads(f.drain(name)), name)
	}
}

func TestAddedIDsAreThoseDelivered(t *testing.T) {
	f := setup(t)
	ids := append(f.add(topic, plain("single")...), f.add(topic, plain(numbered("m", 2500)...)...)...)
	var delivered []int64
	for _, m := range f.drain(topic) {
		delivered = append(delivered, m.ID)
	}
	sequence(t, "ids", ids, delivered...)
	equal(t, "ids ascend", slices.IsSorted(ids), true)
}

func TestBadInputIsRefusedBeforeTheTransactionIsTouched(t *testing.T) {
	f := setup(t, pgoutbox.WithMaxPayloadSize(500))
	conn, trips := f.countedConn()
	tx, err := conn.Begin(f.ctx)
	noError(t, err)
	before := trips.Load()

	x, long := []byte("x"), strings.Repeat("k", 1025)
	for name, c := range map[string]struct {
		msg   pgoutbox.MessageOpts
		limit string
	}{
		"no payload":          {msg: pgoutbox.MessageOpts{}},
		"empty payload":       {msg: pgoutbox.MessageOpts{Payload: []byte{}}},
		"large payload":       {pgoutbox.MessageOpts{Payload: make([]byte, 501)}, "500"},
		"long key":            {pgoutbox.MessageOpts{Payload: x, Key: long}, "1024"},
		"long key, in bytes":  {pgoutbox.MessageOpts{Payload: x, Key: strings.Repeat("é", 513)}, "1024"},
		"NUL in key":          {msg: pgoutbox.MessageOpts{Payload: x, Key: "a\x00"}},
		"key not UTF-8":       {msg: pgoutbox.MessageOpts{Payload: x, Key: "\xff"}},
		"long dedup key":      {pgoutbox.MessageOpts{Payload: x, DedupKey: long}, "1024"},
		"NUL in dedup key":    {msg: pgoutbox.MessageOpts{Payload: x, DedupKey: "\x00"}},
		"dedup key not UTF-8": {msg: pgoutbox.MessageOpts{Payload: x, DedupKey: "\xff"}},
		"large headers":       {pgoutbox.MessageOpts{Payload: x, Headers: map[string]string{"a": strings.Repeat("v", 32<<10), "b": strings.Repeat("v", 32<<10)}}, "65536"},
		"reserved header":     {pgoutbox.MessageOpts{Payload: x, Headers: map[string]string{"PgOutbox-Id": "1"}}, "pgoutbox-"},
		"negative priority":   {msg: pgoutbox.MessageOpts{Payload: x, Priority: -1}},
		"high priority":       {pgoutbox.MessageOpts{Payload: x, Priority: 4}, "3"},
		"delay and time":      {msg: pgoutbox.MessageOpts{Payload: x, Delay: time.Second, DeliverAt: time.Now()}},
		"key and delay":       {msg: pgoutbox.MessageOpts{Payload: x, Key: "k", Delay: time.Second}},
		"key and time":        {msg: pgoutbox.MessageOpts{Payload: x, Key: "k", DeliverAt: time.Now()}},
		"key and priority":    {msg: pgoutbox.MessageOpts{Payload: x, Key: "k", Priority: 1}},
		"time beyond storage": {msg: pgoutbox.MessageOpts{Payload: x, DeliverAt: time.Date(300_000, 1, 1, 0, 0, 0, 0, time.UTC)}},
	} {
		err := f.AddMessages(f.ctx, tx, topic, append(plain(numbered("good", 17)...), c.msg))
		t.Run(name, func(t *testing.T) {
			isError(t, err, pgoutbox.ErrInvalidMessage)
			mentions(t, err, topic, "17", c.limit)
		})
	}
	for _, name := range []string{"", "a\x00b", "\xff", strings.Repeat("t", 256), strings.Repeat("é", 128), strings.Repeat("t", 3000)} {
		err := f.AddMessages(f.ctx, tx, name, plain("x"))
		isError(t, err, pgoutbox.ErrInvalidTopic)
		if len(name) > 255 {
			mentions(t, err, "255")
		}
	}
	noError(t, f.AddMessages(f.ctx, tx, topic, nil))
	equal(t, "round trips for refused and empty adds", trips.Load()-before, 0)

	atLimit := strings.Repeat("p", 500)
	noError(t, f.AddMessages(f.ctx, tx, topic, plain(atLimit)))
	noError(t, tx.Commit(f.ctx))
	sequence(t, "deliveries", payloads(f.drain(topic)), atLimit)
}

func TestOddHeadersAreKeptExactlyOrRefused(t *testing.T) {
	f := setup(t)
	for _, headers := range []map[string]string{{"a": "\x00"}, {"\x00": "a"}, {"a": "\xff"}, {"\xff": "a"}, {"": "a"}} {
		tx := f.begin()
		err := f.AddMessages(f.ctx, tx, topic, []pgoutbox.MessageOpts{{Payload: []byte("x"), Headers: headers}})
		noError(t, tx.Commit(f.ctx))
		if err != nil {
			isError(t, err, pgoutbox.ErrInvalidMessage)
			continue
		}
		equal(t, "headers", fmt.Sprintf("%q", f.drain(topic)[0].Headers), fmt.Sprintf("%q", headers))
	}
}

func TestDefaultPayloadLimit(t *testing.T) {
	f := setup(t)
	isError(t, f.tryAdd(topic, []pgoutbox.MessageOpts{{Payload: make([]byte, 64<<20+1)}}), pgoutbox.ErrInvalidMessage)
}

func TestAddNeedsATransaction(t *testing.T) {
	f := setup(t)
	isError(t, f.AddMessages(f.ctx, nil, topic, plain("x")), pgoutbox.ErrNoTransaction)
	isError(t, f.AddMessagesSQL(f.ctx, nil, topic, plain("x")), pgoutbox.ErrNoTransaction)
	isError(t, f.AddFromContext(f.ctx, topic, plain("x")), pgoutbox.ErrNoTransaction)

	tx := f.begin()
	noError(t, tx.Commit(f.ctx))
	isError(t, f.AddMessages(f.ctx, tx, topic, plain("x")), pgx.ErrTxClosed)
}

func TestAddThroughDatabaseSQL(t *testing.T) {
	f := setup(t)
	rolledBack := f.sqlTx()
	noError(t, f.AddMessagesSQL(f.ctx, rolledBack, topic, plain("rolled back")))
	noError(t, rolledBack.Rollback())

	tx := f.sqlTx()
	var ids []int64
	noError(t, f.AddMessagesSQL(f.ctx, tx, topic, keyed(`"k\`, "\x00\xff")))
	noError(t, f.AddMessagesSQL(f.ctx, tx, topic, []pgoutbox.MessageOpts{
		{Payload: []byte("NULL"), Key: `"k\`, DedupKey: "d", Headers: map[string]string{"h": `{"\}`}},
		{Payload: []byte("repeat"), DedupKey: "d"},
		{Payload: []byte("later"), Delay: never},
	}, pgoutbox.WithAddedIDs(&ids)))
	noError(t, tx.Commit())

	got := f.drain(topic)
	sequence(t, "deliveries", payloads(got), "\x00\xff", "NULL")
	equal(t, "key", got[1].Key, `"k\`)
	equal(t, "header", got[1].Headers["h"], `{"\}`)
	equal(t, "ids", len(ids), 2)
	equal(t, "first id", ids[0], got[1].ID)
}

func TestAddFromContextUsesTheCarriedTransaction(t *testing.T) {
	f := setup(t)
	tx, sqlTx := f.begin(), f.sqlTx()
	noError(t, f.AddFromContext(pgoutbox.ContextWithTx(f.ctx, tx), topic, plain("pgx")))
	noError(t, f.AddFromContext(pgoutbox.ContextWithSQLTx(f.ctx, sqlTx), topic, plain("sql")))
	equal(t, "deliveries before the commits", len(f.drain(topic)), 0)
	noError(t, tx.Commit(f.ctx))
	noError(t, sqlTx.Commit())

	result := errBoom
	f.onFlush(topic, func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		derived, cancel := context.WithCancel(ctx)
		defer cancel()
		noError(t, f.AddFromContext(derived, "next", plain(payloads(msgs)...)))
		return result
	})
	_, err := f.ProcessMessages(f.ctx, topic)
	isError(t, err, errBoom)
	result = nil
	f.process(topic)
	sequence(t, "added by the flush that committed", payloads(f.drain("next")), "pgx", "sql")
}
