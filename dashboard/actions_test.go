package dashboard_test

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
)

func (s *site) wantCounts(topic string, ready, dead int64) {
	s.Helper()
	if got := s.Stats(topic); got.Ready.N != ready || got.Dead.N != dead {
		s.Fatalf("%s has %v ready and %v dead, want %d and %d", topic, got.Ready, got.Dead, ready, dead)
	}
}

func TestTopicActions(t *testing.T) {
	s := newSite(t)
	s.Must(s.Client.AcquireTopic(t.Context(), "t"))
	s.Must(s.Client.ReleaseTopic(t.Context(), "t"))

	topic := s.get("/topic?topic=t").press("pause", "")
	topic = topic.press("expire", "ttl=+7D+").wantText("Expire messages after 7d?").press("expire", "").wantText("Expires after 7d")
	topic = topic.press("share", "").press("share", "")
	if got := s.Stats("t"); !got.Paused || got.TTL != 7*24*time.Hour || got.Exclusive {
		t.Fatalf("after pause, ttl and share: %+v", got)
	}
	topic.press("resume", "").press("expire", "ttl=never").press("expire", "").wantText("Never expires")
	if got := s.Stats("t"); got.Paused || got.TTL != 0 {
		t.Fatalf("after resume and never: %+v", got)
	}
}

func TestStuckKeyActions(t *testing.T) {
	s := newSite(t)
	s.AddStuck("retried", "line\nbreak", "refused")
	s.AddStuck("dropped", "customer-7", "refused")

	s.get("/topic?topic=retried").press("retry", "").wantText("Retrying 1 message now.")
	s.Client.AddFlusher("retried", pgoutbox.NewNopFlusher())
	if delivered, err := s.Client.ProcessMessages(t.Context(), "retried"); err != nil || len(delivered) == 0 {
		t.Errorf("after the retry, delivered %d: %v", len(delivered), err)
	}

	s.get("/topic?topic=dropped").confirm("dead-letter", "customer-7")
	if got := s.Stats("dropped"); got.Dead.N != 1 || len(got.StuckKeys) != 0 {
		t.Errorf("after dead-lettering: %+v", got)
	}
}

func TestDeletingAsksFirst(t *testing.T) {
	s := newSite(t)
	s.Add("t", "", "a", "b", "c")
	asked := s.get("/messages?topic=t").follow("./message?").press("delete", "")
	s.wantCounts("t", 3, 0)
	asked.press("delete", "").wantText("Deleted the message.")
	s.wantCounts("t", 2, 0)

	s.get("/topic?topic=t").press("purge", "").wantText("Purge 2 pending messages?")
	s.wantCounts("t", 2, 0)
}

func TestDeadLetterActionsReachOnlyWhatWasChosen(t *testing.T) {
	s := newSite(t)
	ids := s.AddDead("t", "refused", "a", "b", "c", "d", "e")
	s.AddDead("other", "refused", "x", "y")

	list := s.get("/dead?topic=t")
	for _, action := range []string{"/redrive?topic=t", "/delete-dead?topic=t&confirmed=yes", "/delete-all-dead?confirmed=yes"} {
		s.send(http.MethodPost, action, "").wantStatus(http.StatusBadRequest)
	}
	s.wantCounts("t", 0, 5)

	list.press("redrive", fmt.Sprintf("id=%d&id=%d", ids[0], ids[1])).wantText("Redrove 2 messages.")
	s.wantCounts("t", 2, 3)
	list.press("delete-dead", fmt.Sprint("id=", ids[2])).wantText("Delete 1 dead letter?").press("delete-dead", "")
	s.wantCounts("t", 2, 2)
	list.press("redrive-all", "").wantText("Redrive 2 dead letters?").press("redrive-all", "")
	s.wantCounts("t", 4, 0)
	s.wantCounts("other", 0, 2)

	s.get("/dead?topic=other").press("delete-all-dead", "").press("delete-all-dead", "").wantText("Deleted 2 messages.", "No dead letters.")
	s.wantCounts("other", 0, 0)
}

func TestOutcomesSayWhatReallyHappened(t *testing.T) {
	s := newSite(t)
	s.AddStuck("paused", "k", "refused")
	paused := s.get("/topic?topic=paused").press("pause", "").wantNoText("nothing else is known")
	paused.press("retry", "").wantText("Key k: Made 1 message due. But the topic is paused").wantNoText("Retrying 1")
	s.send(http.MethodPost, "/retry?topic=paused&key=other", "").wantText("Nothing was waiting for a retry")
	s.send(http.MethodPost, "/pause?topic=paused", "").wantText("It was paused already.")

	s.AddDead("unread", "refused", "x")
	s.get("/dead?topic=unread").confirm("redrive-all", "1 dead letter?").wantText("Redrove 1 message. But the topic has no consumer")
	s.send(http.MethodPost, "/resume?topic=unread", "").wantText("It was not paused")
	s.send(http.MethodPost, "/redrive?id=999", "").wantText("No such dead letter was left")
}

func TestSharingAHeldTopicIsAConflict(t *testing.T) {
	s := newSite(t)
	s.Must(s.Client.AcquireTopic(t.Context(), "t"))
	for _, address := range []string{"/share?topic=t", "/share?topic=t&confirmed=yes"} {
		s.send(http.MethodPost, address, "").wantStatus(http.StatusConflict).wantText("Stop that client first")
	}
}

func TestActionsKeepTheReadersPage(t *testing.T) {
	s := newSite(t)
	ids := s.AddDead("t", "refused", slices.Repeat([]string{"x"}, 30)...)
	s.AddDead("other", "lost", "y")
	for i, first := range []string{"/dead?error=refused", "/search?q=refused&state=dead"} {
		list := s.get(first).click(`rel="next"`)
		selected := list.press("redrive", fmt.Sprint("id=", ids[i])).wantText("Redrove 1 message.")
		opened := list.follow("./letter?").confirm("delete-dead", "Delete 1 dead letter?").wantText("Deleted 1 message.")
		for _, after := range []page{selected, opened} {
			query := after.url.Query()
			query.Del("done")
			query.Del("n")
			if query.Del("note"); after.url.Path != list.url.Path || query.Encode() != list.url.RawQuery {
				t.Errorf("an action on %s led to %s", list.url, after.url)
			}
		}
	}
}

func TestTheWayBackStaysInTheDashboard(t *testing.T) {
	s := newSite(t)
	s.server.Client().CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	for _, back := range []string{"//elsewhere.example/", "https://elsewhere.example/topic", ".//elsewhere.example", "./../x", `./\x`, "./purge?topic=t", "javascript:x"} {
		got := s.send(http.MethodPost, "/resume?topic=t&back="+url.QueryEscape(back), "").wantStatus(http.StatusSeeOther)
		if location := got.header.Get("Location"); !strings.HasPrefix(location, "./topic?") {
			t.Errorf("%s led to %s", back, location)
		}
	}
}

func TestAConfirmationCoversOnlyWhatItCounted(t *testing.T) {
	s := newSite(t)
	s.AddDead("t", "refused", "a", "b")
	asked := s.get("/dead?topic=t").press("delete-all-dead", "").wantText("Delete 2 dead letters?")
	s.AddDead("t", "refused", "later")
	asked.press("delete-all-dead", "").wantText("Deleted 2 messages.", "later")
}

func TestARepeatedRequestActsOnce(t *testing.T) {
	s := newSite(t)
	s.AddArchived("t", "k", "a", "b")
	asked := s.get("/archive?topic=t&key=k").press("replay", "")
	asked.press("replay", "").wantText("Replayed 2 messages.").wantNoText("came twice")
	asked.press("replay", "").wantText("Replayed 2 messages.", "came twice")
	s.wantCounts("t", 2, 0)
	if n := strings.Count(s.log.String(), `"action":"replay"`); n != 1 {
		t.Errorf("logged %d times:\n%s", n, s.log.String())
	}

	// Once it has been undone, the same request is meant again.
	running := s.get("/topic?topic=t")
	running.press("pause", "").press("resume", "")
	if running.press("pause", ""); !s.Stats("t").Paused {
		t.Error("the second pause was taken for a repeat")
	}
}

func TestAnActionThatFailsHalfwaySaysAndLogsHowFarItCame(t *testing.T) {
	s := newSite(t)
	s.AddManyDead("t", 1500)
	s.Exec(`CREATE TABLE outbox.pin (id bigint REFERENCES outbox.dead); INSERT INTO outbox.pin SELECT max(id) FROM outbox.dead`)
	failed := s.send(http.MethodPost, "/delete-all-dead?topic=t&confirmed=yes", "").wantStatus(http.StatusServiceUnavailable)
	failed.wantText("Deleted 1,000 messages. Then it stopped", "foreign key")
	s.wantCounts("t", 0, 500)
	if log := s.log.String(); strings.Count(log, "\n") != 1 || !strings.Contains(log, `"messages":1000`) || !strings.Contains(log, `"level":"error"`) {
		t.Errorf("logged:\n%s", log)
	}
}
