package dashboard

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/triage"
)

const topicsPerPage = 50

// anyProblem can stand in the place of a state in the overview's filter.
const anyProblem = "problems"

type overviewPage struct {
	frame
	// Summary is nil when the list is filtered or past its first page, so that the list is on top.
	Summary *summary
	// Filter and State are the filter's fields, and Advice is what to do about that state.
	Filter, State, Advice string
	Chips                 []chip
	Topics                []topicRow
	Pager                 pager
}

type summary struct {
	Total  pgoutbox.TopicStats
	Charts []chart
	Groups []group
}

// chip is one of a row of links that filter a list.
type chip struct {
	Label, Count, Link string
	Tone               tone
	Chosen             bool
}

type topicRow struct {
	pgoutbox.TopicStats
	// Status is its worst finding. Asked is the one that the list is filtered by, if it is.
	Status finding
	Asked  *finding
	Trend  plot
}

func (h *Handler) serveOverview(w http.ResponseWriter, r *http.Request) error {
	filter, state, err := parseTopicFilter(r.URL.Query())
	if err != nil {
		return err
	}
	pageNumber, err := parsePageNumber(r.URL.Query())
	if err != nil {
		return err
	}
	stats, err := h.sampler.read(r.Context())
	if err != nil {
		return err
	}
	var server pgoutbox.TopicStats
	if len(stats.topics) > 0 {
		server = stats.topics[0]
	}
	page := overviewPage{frame: h.frame(r, "Overview", "overview", server), Filter: filter.Name, State: state}
	page.Live = true
	if filter.Name == "" && state == "" && pageNumber == 1 {
		page.Summary = &summary{total(stats.topics), charts(stats.history, allTopics), page.groupProblems(stats.topics)}
	}

	named := pick(stats.topics, triage.Filter{Name: filter.Name})
	page.Chips = page.stateChips(named)
	var shown []*pgoutbox.TopicStats
	shown, page.Pager = page.cut(slices.DeleteFunc(named, func(t *pgoutbox.TopicStats) bool { return !filter.Matches(*t) }), pageNumber)
	for _, t := range shown {
		row := topicRow{TopicStats: *t, Status: page.finding(t.Topic, t.Findings[0]), Trend: sparkline(stats.history, oneTopic(t.Topic))}
		if filter.Problems {
			row.Asked = &row.Status
		} else if found, ok := findingIn(*t, filter.States...); ok {
			row.Asked, page.Advice = new(page.finding(t.Topic, found)), found.Advice
		}
		page.Topics = append(page.Topics, row)
	}
	return render(w, http.StatusOK, "overview", page)
}

// parseTopicFilter also returns the chosen state, spelled as the chips spell it.
func parseTopicFilter(query url.Values) (filter triage.Filter, state string, err error) {
	filter.Name = strings.TrimSpace(query.Get("filter"))
	switch state = strings.ToLower(strings.TrimSpace(query.Get("state"))); state {
	case "":
	case anyProblem:
		filter.Problems = true
	default:
		parsed, err := triage.ParseState(state)
		if err != nil {
			return filter, "", badRequest(err.Error() + ".")
		}
		filter.States, state = []pgoutbox.TopicState{parsed}, string(parsed)
	}
	return filter, state, nil
}

func parsePageNumber(query url.Values) (int, error) {
	if !query.Has("page") {
		return 1, nil
	}
	n, err := strconv.Atoi(strings.TrimSpace(query.Get("page")))
	if err != nil || n < 1 {
		return 0, badRequest(fmt.Sprintf("%q is not a page number.", query.Get("page")))
	}
	return n, nil
}

// pick keeps the topics' order. It returns pointers, because thousands may match on every refresh.
func pick(topics []pgoutbox.TopicStats, filter triage.Filter) (picked []*pgoutbox.TopicStats) {
	for i := range topics {
		if filter.Matches(topics[i]) {
			picked = append(picked, &topics[i])
		}
	}
	return picked
}

func total(topics []pgoutbox.TopicStats) (all pgoutbox.TopicStats) {
	for _, t := range topics {
		all.Ready, all.Delayed, all.Retrying = sum(all.Ready, t.Ready), sum(all.Delayed, t.Delayed), sum(all.Retrying, t.Retrying)
		all.HeldBack, all.Dead, all.Snoozed = sum(all.HeldBack, t.HeldBack), sum(all.Dead, t.Dead), sum(all.Snoozed, t.Snoozed)
		all.Detached += t.Detached
	}
	return all
}

// stateChips counts the topics in each state. A topic with several findings counts in each of theirs.
func (p overviewPage) stateChips(topics []*pgoutbox.TopicStats) []chip {
	counts := map[pgoutbox.TopicState]int64{}
	worst := map[pgoutbox.TopicState]pgoutbox.Finding{}
	var problems int64
	for _, t := range topics {
		if (triage.Filter{Problems: true}).Matches(*t) {
			problems++
		}
		for _, found := range t.Findings {
			if counts[found.State]++; found.Severity >= worst[found.State].Severity {
				worst[found.State] = found
			}
		}
	}
	var chips []chip
	add := func(label, state string, n int64, t tone) {
		if n > 0 || state == p.State || state == "" {
			chips = append(chips, chip{label, number(n), link("", "filter", p.Filter, "state", state), t, state == p.State})
		}
	}
	add("All", "", int64(len(topics)), "")
	add("Problems", anyProblem, problems, "")
	for _, state := range triage.States() {
		add(triage.Label(state), string(state), counts[state], toneOf(worst[state]))
	}
	return chips
}

// cut returns one page of the topics. A list shrinks as its problems are mended,
// so a page past the end gives the last one.
func (p overviewPage) cut(topics []*pgoutbox.TopicStats, pageNumber int) ([]*pgoutbox.TopicStats, pager) {
	last := max(1, (len(topics)+topicsPerPage-1)/topicsPerPage)
	pageNumber = min(pageNumber, last)
	from, to := (pageNumber-1)*topicsPerPage, min(pageNumber*topicsPerPage, len(topics))
	links := pager{Place: fmt.Sprintf("%s–%s of %s", number(int64(from+1)), number(int64(to)), number(int64(len(topics))))}
	if pageNumber > 1 {
		links.Previous = p.Here("page", strconv.Itoa(pageNumber-1))
	}
	if pageNumber < last {
		links.Next = p.Here("page", strconv.Itoa(pageNumber+1))
	}
	return topics[from:to], links
}
