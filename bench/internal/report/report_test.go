package report

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

var (
	monday, tuesday = time.Unix(0, 0), time.Unix(86400, 0)

	testRows = []Row{
		{Label: "Add", Scenario: "add", Headline: "Adding", Metric: "add", Unit: "msg/s", Compared: true, Charted: true, Targets: []Target{TimesBestPeer(2), TimesRaw(0.8)}},
		{Label: "Claim", Scenario: "claim", Metric: "claim", Unit: "ms", Cost: true, Targets: []Target{Absolute(5), TimesOwn(1.3, "clean", "clean")}},
	}
)

func measured(scale float64) *Results {
	var results Results
	sheet := results.Sheet(Setup{Scale: scale})
	for _, v := range []float64{3300, 2700, 3000} {
		sheet.Record(monday, "add", ours, v)
	}
	sheet.Record(monday, "add", "hatchet", 1000)
	sheet.Record(monday, "add", "river", 1500)
	sheet.Record(monday, "add", limit, 4000)
	sheet.Record(monday, "claim", ours, 4)
	sheet.Record(monday, "clean", ours, 2)
	return &results
}

func wantInFile(t *testing.T, path string, wants ...string) {
	t.Helper()
	got, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range wants {
		if !strings.Contains(string(got), want) {
			t.Errorf("%q is missing from:\n%s", want, got)
		}
	}
}

func TestRerunReplacesOnlyItsOwnFigures(t *testing.T) {
	dir := t.TempDir()
	const claim = "| 4.00 | ≤ 5 ms; ≤ 1.3× clean | met; **missed**: 2.00× clean |"
	if err := measured(1).Save(dir, testRows); err != nil {
		t.Fatal(err)
	}
	wantInFile(t, filepath.Join(dir, "results.md"), claim,
		"| 3,000 ±10% | 1,000 | 1,500 | – | 4,000 |", "| met: 2.00× River; **missed**: 0.75× raw SQL |")

	results, err := Load(dir)
	if err != nil {
		t.Fatal(err)
	}
	results.Sheet(Setup{Scale: 1}).Record(tuesday, "add", ours, 3600)
	results.Sheet(Setup{Scale: 0.1}).Record(tuesday, "add", ours, 7)
	if err := results.Save(dir, testRows); err != nil {
		t.Fatal(err)
	}
	wantInFile(t, filepath.Join(dir, "results.md"), claim,
		"| 3,600 | 1,000 |", "| met: 2.40× River †; met: 0.90× raw SQL † |", "| not measured; not measured |")
}

func TestAnAbsoluteBoundNeverHidesTheRatio(t *testing.T) {
	rows := []Row{{
		Label: "Beside", Metric: "beside", Unit: "ms", Cost: true, BesideRiver: true,
		Targets: []Target{TimesOwn(2, "alone", "alone").OrAbsolute(100)},
	}}
	for _, c := range []struct {
		alone, beside float64
		want          string
	}{
		{10, 20, "met: 2.00× alone"},
		{80, 120, "met: 1.50× alone"},
		{10, 100, "met by the 100 ms only: 10.00× alone"},
		{10, 101, "**missed**: 10.10× alone"},
	} {
		sheet := new(Results).Sheet(Setup{Scale: 1})
		sheet.Record(monday, "alone", ours, c.alone)
		sheet.Record(monday, "beside", ours, c.beside)
		sheet.Record(monday, "beside", "river", 7)
		want := "| Beside (ms) | " + Number(c.beside) + " | 7.00 | ≤ 2× alone, or ≤ 100 ms | " + c.want + " |"
		if got := sheet.Markdown(rows); !strings.Contains(got, want) {
			t.Errorf("%q is missing from:\n%s", want, got)
		}
	}
}

func TestLatencyStandsBesideItsOwnRate(t *testing.T) {
	results, dir := measured(1), t.TempDir()
	for contender, p50 := range map[string]float64{ours: 4, "river": 30} {
		results.Sheets[0].Record(monday, "add"+P50, contender, p50)
		results.Sheets[0].Record(monday, "add"+P99, contender, 2*p50)
	}
	row := testRows[0]
	row.WithLatency = true
	if err := results.Save(dir, []Row{row}); err != nil {
		t.Fatal(err)
	}
	wantInFile(t, filepath.Join(dir, "results.md"), "| 3,000 ±10%<br>4.00 / 8.00 ms | 1,000 | 1,500<br>30.0 / 60.0 ms |", "as p50 / p99")
	wantInFile(t, filepath.Join(dir, "results.svg"), ">4.00 / 8.00 ms<", ">30.0 / 60.0 ms<")
}
