package main_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

type actionDone struct {
	Action, Topic string
	Count         int
}

func TestPauseAndResume(t *testing.T) {
	s := newSite(t)
	s.add("orders", "", "a")
	s.run("resume", "orders").says("is not paused")
	s.run("pause", "orders").says(`Paused topic "orders"`).omits("spelling")
	s.run("pause", "orders").says("already paused")
	s.run("resume", "orders").says("no longer paused", "Nothing is consuming it")
	s.run("pause", "orders")
	s.delivers("orders")
	s.run("resume", "orders").says("no longer paused")
	s.delivers("orders", "a")
}

func TestAMistypedTopicIsWarnedOfAndLeavesNothing(t *testing.T) {
	s := newSite(t)
	s.add("orders", "", "a")
	const warning = `Topic "ordres" has no messages, consumers or settings. Check the spelling. Did you mean "orders"?`
	for _, command := range []string{"stats", "peek", "retry", "purge", "share", "resume", "stats --stuck-keys"} {
		s.run(append(strings.Fields(command), "ordres")...).says(warning)
	}
	s.refuses("delete", "ordres", "1").says(warning)
	s.run("resume", "order*").says("not a pattern")

	s.run("pause", "ordres").says(warning, "To undo it: pgoutbox resume --schema "+s.schema+" ordres")
	s.run("resume", "ordres").says("no longer paused")
	s.run("ttl", "ordres", "1h").says(warning, "To undo it: pgoutbox ttl --schema "+s.schema+" ordres default")
	s.run("ttl", "ordres", " Default ")
	s.run("stats").says("orders").omits("ordres")
	if n := s.count("SELECT count(*) FROM {schema}.topics WHERE name = 'ordres'"); n != 0 {
		t.Error("the mistyped topic still has a row")
	}
}

func TestRetrySaysWhenNothingWillBeDelivered(t *testing.T) {
	s := newSite(t)
	s.stickKeys("orders", 2, errors.New("card declined"))
	s.add("down", "", "a")
	s.fail("down", pgoutbox.Unavailable(errors.New("connection refused")))
	pgtest.Eventually(t, "the outage to be known", func() bool { return s.stats("down").Findings[0].State == pgoutbox.TopicFailing })
	s.run("retry", "down", "--all").says("Nothing to do", "Nothing is getting through")

	s.must(s.client.Pause(s.ctx, "orders"))
	s.run("retry", "orders", "--key=k0").says("Made 1 message", "is paused", "pgoutbox resume")
	s.must(s.client.Resume(s.ctx, "orders"))
	s.must(s.client.Close(s.ctx))
	s.run("retry", "orders", "--key=k1").says("Made 1 message", "Nothing is consuming it")
	s.run("retry", "orders", "--key=k2").says("Nothing to do", "Nothing is consuming it")
}

func TestShareLetsAnyConsumerDeliver(t *testing.T) {
	s := newSite(t)
	s.add("orders", "", "a")
	s.run("share", "orders").says("is not exclusive")
	s.must(s.client.AcquireTopic(s.ctx, "orders"))
	s.refuses("share", "orders").says("stop it first")
	s.must(s.client.ReleaseTopic(s.ctx, "orders"))
	s.run("stats").says("no holder for", "pgoutbox share")
	s.run("share", "orders").says("no longer exclusive")
	s.delivers("orders", "a")
}

func TestPurgeAsksWithTheCount(t *testing.T) {
	s := newSite(t)
	s.add("orders", "", "a", "b", "c")
	s.add("mail", "", "m")

	s.answer("\n", 1, "purge", "orders").says(`Purge 3 pending messages of topic "orders"?`, "not confirmed")
	s.refuses("purge", "orders").says("pass --yes")
	if got := clitest.Run(t, "", append(s.env(), "PGOUTBOX_YES=true"), "purge", "orders"); got.Code != 1 {
		t.Errorf("the environment confirmed a purge: %+v", got)
	}
	s.answer("y\n", 0, "purge", "orders").says("Purged 3")
	s.delivers("orders")
	s.delivers("mail", "m")
}

func TestPurgeShowsItsProgress(t *testing.T) {
	s := newSite(t)
	s.exec("SELECT count({schema}.add_message('orders', 'x')) FROM generate_series(1, 12000)")
	got := s.run("purge", "orders", "--yes", "--json").says("of 12000 (")
	if n := fromJSON[actionDone](got).Count; n != 12000 {
		t.Errorf("purged %d", n)
	}
}

func TestTTLAsksOnlyWhenMessagesCouldExpireSooner(t *testing.T) {
	s := newSite(t)
	hasTTL := func(want time.Duration) {
		t.Helper()
		if got := s.stats("orders").TTL; got != want {
			t.Fatalf("the ttl is %v, want %v", got, want)
		}
	}
	s.run("ttl", "orders", "2h")
	s.add("orders", "", "a", "b")
	s.refuses("ttl", "orders", "1h").says(`Let 2 pending messages of topic "orders" expire after 1h?`)
	hasTTL(2 * time.Hour)
	s.run("ttl", "orders", " 168H").says("now expire after 7d")
	hasTTL(7 * 24 * time.Hour)
	s.run("ttl", "orders", "never")
	hasTTL(0)
	s.run("ttl", "orders", "1h", "--yes")
	hasTTL(time.Hour)
	s.answer("y\n", 0, "ttl", "orders", "default")
	hasTTL(0)
}

func TestThreeWaysToMoveAStuckKey(t *testing.T) {
	s := newSite(t)
	stick := func() string {
		t.Helper()
		id := s.add("orders", "k", "poison", "next")[0]
		s.fail("orders", errors.New("card declined"))
		s.delivers("orders")
		return idArg(id)
	}

	stick()
	s.run("retry", "orders").says(`no message of topic "orders" with no key is waiting`, "pass --all")
	s.run("retry", "orders", "--key=k").says("Made 1 message")
	s.delivers("orders", "poison", "next")

	id := stick()
	s.answer("n\n", 1, "delete", "orders", id).says("poison", "card declined", "Delete this 1 message?")
	s.refuses("delete", "mail", id, "--yes").says("no pending message")
	s.run("delete", "orders", id, "--yes").says("Deleted message " + id)
	s.delivers("orders", "next")
	s.run("dead", "list").says("No messages.")

	id = stick()
	s.answer("y\n", 0, "dead-letter", "orders", id, "--reason=see ticket")
	s.delivers("orders", "next")
	s.run("dead", "show", id).says("see ticket", "card declined", "poison")
}
