package dashboard

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pgoutbox/pgoutbox"
)

// searchFor is how long one request may search. Only some searches have an index,
// and behind a large backlog the others could keep the reader waiting for minutes.
const searchFor = 3 * time.Second

// searchPage is a list that comes from Find.
type searchPage struct {
	listPage
	// Typed, By and State are the form's fields.
	Typed, State string
	By           kind
	// Others lead to what else the typed text may mean.
	Others []chip
	// Problem says why the text could not be searched for.
	Problem string
	// GoOn is set if the search ran out of time, having read Scanned messages.
	GoOn    string
	Scanned int64
	// Continued says that this is not the search's first page.
	Continued bool
}

func (h *Handler) newSearchPage(r *http.Request, title string, asked target) (*searchPage, error) {
	list, err := h.newListPage(r, title, "", asked)
	return &searchPage{listPage: list, Continued: r.URL.Query().Get("cursor") != ""}, err
}

// Kinds returns the choices of the form.
func (*searchPage) Kinds() []kind { return kinds }

// CanErase reports whether to offer that.
func (p *searchPage) CanErase() bool { return p.Editable && p.asked.canErase() }

// Replay returns the address that replays all the archived messages that match, or "" if
// there is none. A replay is of one topic, so those on this page must share theirs.
func (p *searchPage) Replay() string {
	replayed := p.asked
	replayed.topic = ""
	for _, m := range p.Rows {
		if m.State == pgoutbox.StateArchived {
			if replayed.topic = cmp.Or(replayed.topic, m.Topic); replayed.topic != m.Topic {
				return ""
			}
		}
	}
	if !p.Editable || replayed.topic == "" || !replayed.canReplay() {
		return ""
	}
	return p.Action("replay", replayed.pairs()...)
}

// serveSearch takes a search in two forms. A person's has the typed text in "q", and perhaps
// its kind in "by". A link has the criteria themselves, which are taken exactly.
func (h *Handler) serveSearch(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	if query.Has("q") {
		query.Set("topic", strings.TrimSpace(query.Get("topic")))
	}
	asked, err := parseFilter(query)
	if err != nil {
		return err
	}
	page, err := h.newSearchPage(r, "Search", asked)
	if err != nil {
		return err
	}
	page.OwnSearch, page.ShowState, page.ShowTopic, page.When = true, true, true, "Since"
	if err := page.readForm(query); err != nil {
		return err
	}

	var tries []criteria
	if asked.criteria != (criteria{}) {
		tries = []criteria{asked.criteria}
	} else if strings.TrimSpace(page.Typed) != "" {
		if tries, err = meanings(page.Typed, page.By); err != nil {
			return page.refuse(w, err)
		}
	}
	if len(tries) > 0 {
		if err := page.search(r.Context(), h.client, tries, places[page.State].states); err != nil {
			return err
		}
		// A key can look like a broken id too, so this is said only once the search has found none.
		if err := checkIfMeantAsID(page.Typed); err != nil && page.By == "" && len(page.Rows) == 0 && page.GoOn == "" {
			return page.refuse(w, err)
		}
		page.Others = page.otherMeanings()
	}
	return render(w, http.StatusOK, "search", page)
}

func (p *searchPage) readForm(query url.Values) error {
	p.Typed, p.By, p.State = query.Get("q"), kind(query.Get("by")), query.Get("state")
	if len(p.Terms) > 0 {
		p.Typed, p.By = p.Terms[0].Text, p.Terms[0].Kind
	}
	if p.By != "" && !slices.Contains(kinds, p.By) {
		return badRequest(fmt.Sprintf("%q is nothing to search by. Give event, key, header or error.", p.By))
	}
	if _, ok := places[p.State]; !ok && p.State != "" {
		return badRequest(fmt.Sprintf("%q is not a state to search in. Give pending, dead or archived.", p.State))
	}
	return nil
}

// refuse shows the form again, so that the text can be corrected.
func (p *searchPage) refuse(w http.ResponseWriter, reason error) error {
	p.Problem, p.Terms, p.asked = reason.Error(), nil, target{}
	return render(w, http.StatusBadRequest, "search", p)
}

// search fills the page from the first of tries that finds something, or runs out of time.
// If none does, the page is left at the first.
func (p *searchPage) search(ctx context.Context, client *pgoutbox.Client, tries []criteria, states []pgoutbox.MessageState) error {
	limited, cancel := context.WithTimeout(ctx, searchFor)
	defer cancel()
	scannedBefore, _ := strconv.ParseInt(p.here.query.Get("scanned"), 10, 64) // It is only shown.
	for _, try := range tries {
		p.asked.criteria, p.Scanned = try, scannedBefore
		filter := p.asked.findFilter()
		filter.States, filter.After, filter.Limit = states, p.here.query.Get("cursor"), pageSize+1
		reached := filter.After
		filter.Progress = func(scanned int64, cursor string) { p.Scanned, reached = scannedBefore+scanned, cursor }

		found, err := client.Find(limited, filter)
		outOfTime := err != nil && limited.Err() != nil && ctx.Err() == nil
		if err != nil && !outOfTime {
			return err
		}
		if len(found) == 0 && !outOfTime {
			continue
		}
		// From here on the page's links name the criteria, so that later pages and actions keep this meaning.
		p.Terms = try.terms()
		p.here = p.here.changed(append(p.asked.pairs(), "q", "", "by", "", "scanned", "")...)
		p.Rows, p.Pager = firstPage(p.frame, found, pageSize, "cursor", func(m *pgoutbox.FoundMessage) string { return m.Cursor })
		if outOfTime && p.Pager.Next == "" {
			p.GoOn = p.Here("cursor", reached, "scanned", digits(p.Scanned))
		}
		return nil
	}
	p.asked.criteria, p.Terms = tries[0], tries[0].terms()
	if p.Continued {
		p.Pager.First = p.Here("cursor", "", "scanned", "")
	}
	return nil
}

// otherMeanings returns a link for each other kind of search that the text is good for.
// It returns none if they have all been tried in vain.
func (p *searchPage) otherMeanings() (others []chip) {
	if p.By == "" && len(p.Rows) == 0 && p.GoOn == "" {
		return nil
	}
	for _, k := range kinds {
		if _, err := meanings(p.Typed, k); err == nil && p.asked.text(k) == "" {
			others = append(others, chip{Label: k.Label(), Link: link("search", "q", p.Typed, "by", string(k), "topic", p.Topic, "state", p.State)})
		}
	}
	return others
}
