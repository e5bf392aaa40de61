package main_test

import (
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
)

func TestDeadListAndShow(t *testing.T) {
	s := newSite(t)
	old := s.addDead("orders", "k", "ancient")[0]
	s.addDead("orders", "", "recent")
	binary := s.addDead("mail", "", "\x00\x1b\xff")[0]
	s.exec("UPDATE {schema}.dead SET dead_at = now() - interval '3 days' WHERE id = $1", old)

	s.run("dead", "list").says("orders k 3d00h ago", "ancient refused", "recent", "mail")
	s.run("dead", "list", "orders").says("ancient", "recent").omits("mail")
	s.run("dead", "list", "--since=1d").says("recent").omits("ancient")
	s.run("dead", "list", "--before=1d").says("ancient").omits("recent")
	s.run("dead", "list", "--key=k").says("ancient").omits("recent")
	if got := fromJSON[listedMessages](s.run("dead", "list", "-n1", "--json")); len(got.Messages) != 1 || got.NextAfter != old {
		t.Errorf("got %+v", got)
	}

	s.run("dead", "show", idArg(old)).says("Topic orders", "Key k", "Last error: refused", "Payload, 7 bytes: ancient")
	if got := clitest.Run(t, "", s.env(), "dead", "show", idArg(binary), "--raw"); got.Stdout != "\x00\x1b\xff" {
		t.Errorf("the raw payload is %q: %s", got.Stdout, got.Stderr)
	}
}

func TestDeadRedriveAndDelete(t *testing.T) {
	s := newSite(t)
	ids := s.addDead("orders", "k", "a", "b", "c", "d")
	s.addDead("mail", "", "m")
	s.addDead("audit", "", "x")

	s.answer("n\n", 1, "dead", "redrive", "orders").says(`Redrive 4 dead letters of topic "orders"?`, "nothing was changed")
	s.answer("y\n", 0, "dead", "delete", "--id", idArg(ids[0])+","+idArg(ids[2])).says("Delete 2 dead letters", "Deleted 2")
	got := fromJSON[actionDone](s.run("dead", "redrive", "orders", "--yes", "--json"))
	if want := (actionDone{Action: "dead redrive", Topic: "orders", Count: 2}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	s.delivers("orders", "b", "d")

	s.run("dead", "redrive", "orders").says("Nothing to do")
	s.run("dead", "delete", "--all", "--yes").says("Deleted 2 dead letters of any topic")
	s.run("dead", "list").says("No messages.")
	s.delivers("mail")
}

func TestReplayDeliversAPeriodAgain(t *testing.T) {
	s := newSite(t, pgoutbox.WithTopicArchive("orders", 24*time.Hour))
	s.add("orders", "k", "old", "a", "b")
	s.delivers("orders", "old", "a", "b")
	s.exec("UPDATE {schema}.archive SET delivered_at = now() - interval '3 hours' WHERE payload = 'old'")

	s.refuses("replay", "orders").says("Replay 3 archived messages", "--yes")
	s.run("replay", "orders", "--from=1h", "--yes").says("Replayed 2")
	s.delivers("orders", "a", "b")
	s.answer("yes\n", 0, "replay", "orders", "--to=2h").says("Replayed 1 archived message of")
	s.delivers("orders", "old")
	s.run("replay", "mail").says("Nothing to do")
}
