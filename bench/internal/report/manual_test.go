package report

import (
	"strings"
	"testing"
)

func blockOf(names, content string) string {
	return "<!-- results: " + names + " -->\n" + content + "<!-- end of results -->\n"
}

func TestFillRewritesOnlyItsBlocks(t *testing.T) {
	const peers = "| Measurement | pgoutbox | hatchet-dev/pgoutbox | River | watermill-sql | raw SQL |"
	page := "before\n" + blockOf("headline", "old\n") + "between\n" + blockOf("add claim", "") + "after\n"
	want := "before\n" + blockOf("headline", peers+`
| --- | ---: | ---: | ---: | ---: | ---: |
| Adding | 3,000 msg/s | 1,000 msg/s | 1,500 msg/s | – | 4,000 msg/s |

`) + "between\n" + blockOf("add claim", peers+` pgoutbox is |
| --- | ---: | ---: | ---: | ---: | ---: | --- |
| Add (msg/s) | 3,000 ±10% | 1,000 | 1,500 | – | 4,000 | 2.0 times as fast as River |

| Measurement | pgoutbox | That is |
| --- | ---: | --- |
| Claim (ms) | 4.00 | 2.0 times as high as clean |

`) + "after\n"
	if got, err := measured(1).Sheets[0].Fill(page, testRows); got != want || err != nil {
		t.Errorf("got %v and:\n%s\nwant:\n%s", err, got, want)
	}
}

func TestFillRefusesABrokenBlock(t *testing.T) {
	for page, want := range map[string]string{
		blockOf("add nope", ""):                                 `unknown scenario "nope"`,
		"<!-- results: add -->\nprose\n" + blockOf("claim", ""): "lacks its line",
	} {
		if _, err := measured(1).Sheets[0].Fill(page, testRows); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", page, err, want)
		}
	}
}

func TestThePageAdmitsToSeveralRuns(t *testing.T) {
	sheet := measured(1).Sheets[0]
	wantOnPage := func(want string) {
		t.Helper()
		if got, err := sheet.Fill(blockOf("setup", "")+blockOf("add", ""), testRows); err != nil || !strings.Contains(got, want) {
			t.Errorf("got %v, and want %q in:\n%s", err, want, got)
		}
	}
	wantOnPage("in one run, on 1970-01-01")
	sheet.Record(tuesday, "add", ours, 1200)
	wantOnPage("in 2 runs, the last on 1970-01-02")
	wantOnPage("20% slower than River †")
}

func TestAReducedRunIsNotForTheManual(t *testing.T) {
	if _, err := measured(0.1).FullSize(); err == nil {
		t.Error("a run at a tenth of the size passed for a full one")
	}
}

func TestAContrastSaysWhichSideIsAhead(t *testing.T) {
	river := Series{Values: []float64{90, 100, 110}}
	for _, c := range []struct {
		cost bool
		own  []float64
		want string
	}{
		{false, []float64{121}, "21% faster than River"},
		{false, []float64{85}, "15% slower than River"},
		{false, []float64{260}, "2.6 times as fast as River"},
		{false, []float64{105, 121, 130}, "21% faster than River, within the noise"},
		{false, []float64{100.2}, "level with River, within the noise"},
		{true, []float64{121}, "21% higher than River"},
		{true, []float64{5}, "95% lower than River"},
		{true, []float64{350}, "3.5 times as high as River"},
		{true, nil, ""},
	} {
		if got := roughContrast(Row{Cost: c.cost}, Series{Values: c.own}, river, "River"); got != c.want {
			t.Errorf("%v, as a cost %v: got %q, want %q", c.own, c.cost, got, c.want)
		}
	}
}
