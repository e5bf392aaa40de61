package browser_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// lockLastLetter stops an action on all dead letters in its last step.
const lockLastLetter = "SELECT FROM outbox.dead WHERE id = (SELECT max(id) FROM outbox.dead) FOR UPDATE"

func TestDeadLetteringAStuckMessageKeepsItsError(t *testing.T) {
	long.Test(t, "a browser is slow")
	b := openBrowser(t)
	b.AddStuck("orders", "customer-7", "no such currency")
	b.open("/topic?topic=orders")
	b.follow(".stuck button + button")
	b.follow("#confirm")
	b.follow(`.title [href^="./dead"]`)
	b.follow("a.letter")
	b.waitForPart("#error", "dead-lettered from the dashboard")
	b.waitForPart("#error", "no such currency")
}

// watchActions serves the dashboard, and passes on each confirmed action as it arrives.
func (b *browser) watchActions() <-chan *http.Request {
	arrived, pages := make(chan *http.Request, 10), b.dashboard()
	b.serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("confirmed") {
			arrived <- r
		}
		pages.ServeHTTP(w, r)
	}))
	return arrived
}

func TestADoubleClickGivesTheTrueCount(t *testing.T) {
	long.Test(t, "a browser is slow")
	for name, c := range map[string]struct {
		// again is the second click.
		again    string
		requests int
	}{
		"stopped by the page":     {`document.getElementById("confirm").click()`, 1},
		"let through by the page": {`document.querySelector(".dialog").submit()`, 2},
	} {
		t.Run(name, func(t *testing.T) {
			b := openBrowser(t)
			b.AddManyDead("orders", 2500)
			arrived := b.watchActions()
			b.open("/dead?topic=orders")
			b.follow("#redrive-all")
			b.waitForText("h1", "Redrive 2,500 dead letters?")

			// A page that is being left answers the test no more, so it makes the second click by itself.
			_, release := b.Hold(lockLastLetter)
			go func() {
				defer release()
				for range c.requests {
					select {
					case <-arrived:
					case <-t.Context().Done():
					}
				}
			}()
			clicks := chromedp.Evaluate[chromedp.Void](`document.getElementById("confirm").click();
				sessionStorage.disabled = document.getElementById("confirm").disabled;
				void setTimeout(() => ` + c.again + `, 300)`)
			_, err := chromedp.Run(b.ctx, chromedp.WaitEvent(page.LoadEventFired, func(page.EventLoadEventFired) bool { return true }, clicks))
			b.Must(err)

			b.waitForPart("#notice", "Redrove 2,500 messages.")
			if disabled := evaluate[string](b, "sessionStorage.disabled"); disabled != "true" || len(arrived) > 0 {
				t.Errorf("the button was disabled: %s, and %d more requests came", disabled, len(arrived))
			}
			if log := b.log.String(); strings.Count(log, "\n") != 1 || !strings.Contains(log, `"messages":2500`) {
				t.Errorf("logged:\n%s", log)
			}
		})
	}
}

func TestClosingTheTabDoesNotCutAnActionShort(t *testing.T) {
	long.Test(t, "a browser is slow")
	b := openBrowser(t)
	b.AddManyDead("orders", 2500)
	arrived := b.watchActions()
	b.open("/dead?topic=orders")
	b.follow("#delete-all")
	blocks, release := b.Hold(lockLastLetter)
	b.do(chromedp.Evaluate[chromedp.Void](`void setTimeout(() => document.getElementById("confirm").click())`))
	pgtest.Eventually(t, "the action is under way", blocks)

	b.closeTab()
	<-(<-arrived).Context().Done()
	release()
	pgtest.Eventually(t, "the action is logged", func() bool { return b.log.String() != "" })
	if left := b.Stats("orders").Dead.N; left != 0 || !strings.Contains(b.log.String(), `"messages":2500`) {
		t.Errorf("%d are left, and it logged:\n%s", left, b.log.String())
	}
}

// threeStuckKeys opens their topic's page, and returns a function that clears the first row.
func (b *browser) threeStuckKeys() (clearFirst func()) {
	for _, key := range []string{"a", "b", "c"} {
		b.AddStuck("orders", key, "refused")
	}
	b.open("/topic?topic=orders")
	b.waitForAll(".stuck .lead", "a", "b", "c")
	return func() {
		b.Must(b.Client.DeleteMessage(b.Context(), "orders", b.Stats("orders").StuckKeys[0].MessageID))
	}
}

func TestAFocusedButtonKeepsItsKey(t *testing.T) {
	b := openBrowser(t)
	clearFirst := b.threeStuckKeys()
	b.do(chromedp.Focus(chromedp.CSS(".stuck tr:nth-child(2) button + button")))
	clearFirst()
	b.waitForAll(".stuck .lead", "b", "c")
	b.navigateBy(chromedp.KeyEvent(kb.Enter))
	b.waitForText("#key", "b")
}

func TestAButtonUnderTheMouseStaysThere(t *testing.T) {
	long.Test(t, "a browser is slow")
	b := openBrowser(t)
	clearFirst := b.threeStuckKeys()
	x, y := b.pointAt(".stuck tr:nth-child(2) button")
	clearFirst()
	b.waitForText("#live", "Frozen")
	b.navigateBy(chromedp.MouseClickXY(x, y))
	b.waitForText("#notice", "Key b: Retrying 1 message now.")
}

func TestAButtonThatHasJustMovedTakesNoTap(t *testing.T) {
	long.Test(t, "a browser is slow")
	b := openBrowser(t)
	clearFirst := b.threeStuckKeys()
	// A finger gives no warning. This notes what it would hit at the moment of the update.
	b.do(chromedp.Evaluate[chromedp.Void](`{
		const { x, y } = document.querySelector(".stuck tr:nth-child(2) button").getBoundingClientRect();
		const rows = document.querySelector(".stuck tbody");
		new MutationObserver(() => (window.hit ??= document.elementFromPoint(x + 9, y + 9).nodeName)).observe(rows, { childList: true });
	}`))
	clearFirst()
	b.waitForAll(".stuck .lead", "b", "c")
	if hit := evaluate[string](b, "hit"); hit != "FORM" {
		t.Errorf("a tap would have hit a %s, and not the form behind the button", hit)
	}
}

func TestPausingAMistypedTopicWarnsAndResumingLeavesNothing(t *testing.T) {
	long.Test(t, "a browser is slow")
	b := openBrowser(t)
	b.Add("orders", "", "a")
	b.open("/topic?topic=ordres")
	b.waitForPart("#unknown", "check its spelling")
	b.follow(`[data-id="pause"]`)
	b.waitForPart("#notice.warn", "nothing else is known of this topic")
	b.follow(`[data-id="resume"]`)
	b.follow(".brand")
	b.waitForAll("tbody .name", "orders")
}
