package browser_test

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
)

func TestOnePausedTopicIsNotBuriedAmongThousands(t *testing.T) {
	long.Test(t, "it fills a browser with hundreds of topics")
	b := openBrowser(t)
	b.AddTenants(2000, 400)
	b.Must(b.Client.Pause(t.Context(), "tenant.01777"))
	b.Add("tenant.01777", "", slices.Repeat([]string{"x"}, 900)...)

	b.open("/")
	b.waitForAll(states, "Paused", "Dead letters")
	b.waitForText(".findings .name", "tenant.01777")
	b.waitForText("tbody .name", "tenant.01777")
	b.waitForAll(".chips a", "All 2,000", "Problems 401", "Paused 1", "Dead letters 400", "Idle 1,599")

	b.follow(".findings .others")
	b.follow(`[rel="next"]`)
	b.waitForText(".pager small", "51–100 of 400")
	b.submit(`[name="filter"]`, "TENANT.*399")
	b.waitForAll("tbody .name", "tenant.00399")

	b.open("/topic?topic=tenant.01777")
	b.waitForText(".tiles dd", "900")
}

func TestAllStuckKeysAreCountedListedAndRetried(t *testing.T) {
	long.Test(t, "a browser is slow")
	b := openBrowser(t)
	var keys []string
	for i := range 35 {
		keys = append(keys, fmt.Sprint("customer-", i))
	}
	b.AddStuckKeys("orders", "refused", keys...)
	b.open("/")
	b.waitForPart(".findings .summary", "35 keys are stuck")
	b.follow(".findings .name")
	b.follow("#all-keys")
	b.waitForAll(".stuck .lead", keys...)
	b.follow("#retry-all")
	b.waitForText("#notice", "Retrying 35 messages now.")
	b.waitForText("h1", "35 stuck keys")
}

func TestOnAPhoneEachListStartsOnTheFirstScreen(t *testing.T) {
	long.Test(t, "it fills a browser with hundreds of topics")
	b := openBrowser(t)
	longest := strings.Repeat("W", 255)
	b.AddTenants(400, 400)
	b.AddArchived(longest, longest, "x")
	b.AddStuck(longest, longest, "refused")
	b.AddManyDead(longest, 2)

	b.usePhone()
	inLong := "?topic=" + url.QueryEscape(longest)
	for _, path := range []string{
		"/", "/?state=dead_letters", "/dead", "/dead" + inLong, "/topic" + inLong, "/stuck" + inLong,
		"/messages" + inLong + "&key=" + longest, "/archive" + inLong, "/search?q=" + longest,
	} {
		b.open(path)
		if bottom := evaluate[float64](b, `document.querySelector("tbody .lead").getBoundingClientRect().bottom`); bottom > 740 {
			t.Errorf("on %.30s the first row's name ends %.0f px down", path, bottom)
		}
	}
}
