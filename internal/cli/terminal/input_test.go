package terminal_test

import (
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/cli/terminal"
)

func TestNearestSuggestsOnlyWhatIsClose(t *testing.T) {
	names := []string{"border", "eu", "mail", "orders", "orders.eu", "aufträge"}
	for typed, want := range map[string]string{
		"ordres": "orders", "order": "border", "oorders": "orders", " ORDERS ": "orders", "orders.ue": "orders.eu", "ordrs.e": "orders.eu",
		"auftrage": "aufträge", "EU": "eu", "us": "", "main.": "", "invoices": "",
	} {
		if got := terminal.Nearest(typed, names); got != want {
			t.Errorf("%q suggests %q, want %q", typed, got, want)
		}
	}
}

func TestADurationFlagReadsAndShowsDays(t *testing.T) {
	flag := terminal.NewDurationFlag(new(time.Duration), time.Minute)
	for typed, want := range map[string]string{"168h": "7d", " 1D12H ": "1d12h", "0": "0s", "90s": "1m30s"} {
		if err := flag.Set(typed); err != nil || flag.String() != want {
			t.Errorf("%q became %s, %v; want %s", typed, flag, err, want)
		}
	}
	for _, typed := range []string{"", "7", "-1h", "1M"} {
		if flag.Set(typed) == nil {
			t.Errorf("%q was read as %s", typed, flag)
		}
	}
}
