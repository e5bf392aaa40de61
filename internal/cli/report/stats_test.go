package report_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/cli/report"
)

func TestACappedCountSaysSoInBothForms(t *testing.T) {
	stats := report.NewStats(time.Now(), []pgoutbox.TopicStats{
		{Topic: "orders", Ready: pgoutbox.Count{N: 7}, HeldBack: pgoutbox.Count{N: 100_000, Capped: true},
			Findings: []pgoutbox.Finding{{State: pgoutbox.TopicHealthy}}},
	}, report.StatsView{ByName: true})
	if text := stats.String(); !strings.Contains(text, " 100000+ ") || !strings.Contains(text, " 7 ") {
		t.Errorf("the table is:\n%s", text)
	}
	encoded, err := json.Marshal(stats)
	if err != nil || !strings.Contains(string(encoded), `"held_back":100000,"dead":0,"capped":["held_back"]`) {
		t.Errorf("the JSON is %s, %v", encoded, err)
	}
}
