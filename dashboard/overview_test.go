package dashboard_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/pgoutbox/pgoutbox"
)

func TestOverviewShowsTheLibrarysFindings(t *testing.T) {
	s := newSite(t)
	s.Add("unread", "", "a")
	s.AddStuck("orders", "k", "no such currency")
	s.AddDead("orders", "mailbox unavailable", "x")
	overview := s.get("/").wantNoText("All clear")
	for _, topic := range []string{"unread", "orders"} {
		own := s.get("/topic?topic=" + topic)
		for _, found := range s.Stats(topic).Findings {
			overview.wantText(found.Summary, found.Cause, found.Advice)
			own.wantText(found.Summary, found.Cause, found.Advice)
		}
	}
}

func TestAllClearMeansNoWarning(t *testing.T) {
	s := newSite(t)
	s.Add("t", "", "a")
	s.ProcessUntil("t", func(*pgoutbox.Message) error { return nil }, func(got pgoutbox.TopicStats) bool { return got.Ready.N == 0 })
	s.get("/").wantText("All clear", "Healthy").follow("./topic?").press("pause", "")
	s.get("/").wantNoText("All clear").wantText("Paused")
}

func TestTopicsAreFilteredAndPagedWorstFirst(t *testing.T) {
	s := newSite(t)
	s.AddTenants(120, 60)
	s.Add("zebra", "", "a")

	overview := s.get("/").wantRows(50).wantText("All 121", "Problems 61", "No consumer 1", "Dead letters 60", "Idle 60", "and 59 more topics", "1–50 of 121")
	if _, list, _ := strings.Cut(overview.body, "<tbody>"); strings.Index(list, "zebra") > strings.Index(list, "tenant.00001") {
		t.Error("the worst topic is not first")
	}
	overview.click(`rel="next"`).click(`rel="next"`).wantRows(21).wantText("tenant.00120").wantNoText("Next")
	overview.click(`class="others"`).wantText("410 Gone", "redrive or delete").click(`rel="next"`).wantRows(10).wantText("51–60 of 60")
	s.get("/?state=+Dead+Letters&filter=+TENANT.*5+").wantRows(15).wantText("All 21", "Idle 6")
	s.get("/?state=problems&page=99").wantRows(11)
	s.get("/?state=paused").wantRows(0).wantText("No topic is in that state.")
}

func TestABacklogAmongManyTopicsIsCountedInFull(t *testing.T) {
	s := newSite(t)
	s.AddTenants(1500, 0)
	s.Add("busy", "", slices.Repeat([]string{"x"}, 900)...)
	s.get("/").wantText("900 messages are waiting").follow("./topic?").wantText("900 messages are waiting")
}

func TestEveryStuckKeyIsReachable(t *testing.T) {
	s := newSite(t)
	var keys []string
	for i := range 60 {
		keys = append(keys, fmt.Sprint("customer-", i))
	}
	s.AddStuckKeys("t", "refused", keys...)
	second := s.get("/topic?topic=t").wantRows(20).wantText("60 stuck keys", "See all 60").follow("./stuck?").wantRows(50).click(`rel="next"`)
	second.wantRows(10).wantText("customer-59").press("retry-all", "").wantText("Retrying 60 messages now.", "customer-59")
}
