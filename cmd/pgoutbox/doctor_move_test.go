package main_test

import (
	"strings"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/localpg"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestDoctorFollowsAMoveByLogicalReplication(t *testing.T) {
	long.Test(t, "it sets up logical replication")
	t.Parallel()
	server := pgtest.Server(t, localpg.Config{Settings: map[string]string{"wal_level": "logical"}})
	source := newSiteAt(t, server.URL(), "outbox")
	source.add("orders", "k", "a", "b")
	source.exec("CREATE DATABASE target TEMPLATE template0")
	target := newSiteAt(t, strings.Replace(server.URL(), "/postgres?", "/target?", 1), "outbox")
	target.doctor().finds("ids", "ok")

	source.exec("CREATE PUBLICATION everything FOR TABLE outbox.messages, outbox.waiting")
	// Within one server, a subscription that made its own slot would wait for itself.
	source.exec("SELECT pg_create_logical_replication_slot('move', 'pgoutput')")
	target.exec(`CREATE SUBSCRIPTION "The move" CONNECTION '` + source.url + `' PUBLICATION everything WITH (create_slot = false, slot_name = move)`)
	pgtest.Eventually(t, "the copy", func() bool { return target.count("SELECT count(*) FROM outbox.messages") == 2 })

	d := target.doctor()
	target.exec(d.finds("subscriptions", "warning", `"The move"`, "consumers").from("DROP"))
	target.exec(d.finds("ids", "failure", "issue id 1 next", "up to 2").from("SELECT"))
	d = target.doctor()
	d.finds("subscriptions", "ok")
	d.finds("ids", "ok")
	target.add("orders", "k", "c")
	target.delivers("orders", "a", "b", "c")
}

func TestDoctorLooksForHighIDsInEveryTable(t *testing.T) {
	s := newSite(t, pgoutbox.WithTopicArchive("archived", time.Hour))
	var fix string
	for _, leaveMessage := range []func() int64{
		func() int64 {
			return s.addMessages("delayed", pgoutbox.MessageOpts{Payload: []byte("a"), Delay: time.Hour})[0]
		},
		func() int64 { return s.addDead("dead", "", "a")[0] },
		func() int64 {
			defer s.delivers("archived", "a")
			return s.add("archived", "", "a")[0]
		},
	} {
		id := leaveMessage()
		s.exec("SELECT setval('{schema}.message_ids', $1, false)", id)
		fix = s.doctor().finds("ids", "failure", "up to "+idArg(id)).from("SELECT")
		s.exec(fix)
	}

	last := s.add("orders", "", "a", "b")[1]
	s.exec(fix)
	if next := s.add("orders", "", "c")[0]; next <= last {
		t.Errorf("a fix that was run late set the sequence back: id %d came after %d", next, last)
	}
}
