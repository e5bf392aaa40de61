package dashboard

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"github.com/pgoutbox/pgoutbox"
)

// pageSize is small because every row is read with its whole payload.
const pageSize = 25

// listPage is one page of messages. Every list shows them as a search finds them.
type listPage struct {
	frame
	Topic string
	Terms []term
	Rows  []*pgoutbox.FoundMessage
	Pager pager
	// ShowState and ShowTopic add those columns. When is the heading of the times.
	ShowState, ShowTopic bool
	When                 string

	asked target
}

func (h *Handler) newListPage(r *http.Request, title, tab string, asked target) (listPage, error) {
	server, err := readServer(r.Context(), h.client)
	return listPage{frame: h.frame(r, title, tab, server), Topic: asked.topic, Terms: asked.terms(), asked: asked}, err
}

// ActionOnAll returns the address of an action on all that the list's filter matches.
func (p listPage) ActionOnAll(name string) string { return p.Action(name, p.asked.pairs()...) }

// HasDead reports whether a dead letter is on this page.
func (p listPage) HasDead() bool {
	return slices.ContainsFunc(p.Rows, func(m *pgoutbox.FoundMessage) bool { return m.State == pgoutbox.StateDead })
}

// Open returns the address of a message's own page, whose actions lead back to this list.
func (p listPage) Open(m *pgoutbox.FoundMessage) string { return messageLink(m, "back", p.Here()) }

// SameKey returns the address of the list that has the messages of this one's topic, key and state.
func (p listPage) SameKey(m *pgoutbox.FoundMessage) string {
	return link(placeOf(m).List, "topic", m.Topic, "key", m.Key)
}

// TimeOf returns when a message came to be where it is.
func (p listPage) TimeOf(m *pgoutbox.FoundMessage) moment {
	times := []time.Time{m.DeadAt, m.DeliveredAt, m.InsertedAt.Time}
	return p.At(slices.MaxFunc(times, time.Time.Compare))
}

func idOf(m *pgoutbox.FoundMessage) string { return digits(m.ID) }

func fromPending(m *pgoutbox.PendingMessage) *pgoutbox.FoundMessage {
	return &pgoutbox.FoundMessage{Message: m.Message, State: m.State, DueAt: m.DueAt, LastError: m.LastError}
}

func fromDead(m *pgoutbox.DeadMessage) *pgoutbox.FoundMessage {
	return &pgoutbox.FoundMessage{Message: m.Message, State: pgoutbox.StateDead, DeadAt: m.DeadAt, LastError: m.LastError}
}

func (h *Handler) servePendingList(w http.ResponseWriter, r *http.Request) error {
	asked, err := parseTarget(r.URL.Query(), needsTopic)
	if err != nil {
		return err
	}
	asked.criteria = criteria{key: asked.key} // Peek picks by nothing else.
	page, err := h.newListPage(r, "Pending messages", "overview", asked)
	if err != nil {
		return err
	}
	pending, err := h.client.Peek(r.Context(), pgoutbox.PeekFilter{Topic: asked.topic, Key: asked.key, AfterID: asked.after, Limit: pageSize + 1})
	if err != nil {
		return err
	}
	for _, m := range pending {
		page.Rows = append(page.Rows, fromPending(m))
	}
	page.Rows, page.Pager = firstPage(page.frame, page.Rows, pageSize, "after", idOf)
	page.ShowState, page.When = true, "Added"
	return render(w, http.StatusOK, "messages", page)
}

type deadPage struct {
	listPage
	OldestFirst bool
	// Chips lead to the topics with the most dead letters. MoreTopics counts the others that have some.
	Chips      []chip
	MoreTopics int64
}

func (h *Handler) serveDeadList(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	asked, err := parseTarget(query, 0)
	if err != nil {
		return err
	}
	// "after" has always meant the letters with higher ids, so the newest first are paged by "below".
	page := deadPage{OldestFirst: query.Get("order") == "oldest" || query.Has("after")}
	filter, field := asked.deadFilter(), "after"
	filter.AfterID, filter.Limit = asked.after, pageSize+1
	if !page.OldestFirst {
		filter.NewestFirst, field = true, "below"
		if query.Has(field) {
			if filter.AfterID, err = parseID(query.Get(field)); err != nil {
				return err
			}
		}
	}
	if page.listPage, err = h.newListPage(r, "Dead letters", "dead", asked); err != nil {
		return err
	}
	if page.OldestFirst {
		page.here.query.Set("order", "oldest")
	}
	letters, err := h.client.ListDead(r.Context(), filter)
	if err != nil {
		return err
	}
	all, err := h.sampler.read(r.Context())
	if err != nil {
		return err
	}
	for _, m := range letters {
		page.Rows = append(page.Rows, fromDead(m))
	}
	page.Rows, page.Pager = firstPage(page.frame, page.Rows, pageSize, field, idOf)
	page.Chips, page.MoreTopics = deadTopicChips(all.topics, asked.topic)
	page.ShowTopic, page.When = asked.topic == "", "Died"
	return render(w, http.StatusOK, "dead", page)
}

// deadTopicChips returns a chip for the chosen topic, and for the few with the most dead letters.
func deadTopicChips(topics []pgoutbox.TopicStats, chosen string) (chips []chip, more int64) {
	const few = 5
	var withDead []*pgoutbox.TopicStats
	chosenChip := chip{Label: chosen, Count: "0", Link: link("dead", "topic", chosen), Chosen: true}
	for i, t := range topics {
		if t.Topic == chosen {
			chosenChip.Count = count(t.Dead)
		} else if t.Dead.N > 0 {
			withDead = append(withDead, &topics[i])
		}
	}
	slices.SortFunc(withDead, func(a, b *pgoutbox.TopicStats) int {
		return cmp.Or(cmp.Compare(b.Dead.N, a.Dead.N), cmp.Compare(a.Topic, b.Topic))
	})
	chips = []chip{{Label: "All topics", Link: link("dead"), Chosen: chosen == ""}}
	if chosen != "" {
		chips = append(chips, chosenChip)
	}
	for _, t := range withDead[:min(few, len(withDead))] {
		chips = append(chips, chip{Label: t.Topic, Count: count(t.Dead), Link: link("dead", "topic", t.Topic)})
	}
	return chips, int64(max(0, len(withDead)-few))
}

func (h *Handler) serveArchiveList(w http.ResponseWriter, r *http.Request) error {
	asked, err := parseFilter(r.URL.Query())
	if err != nil {
		return err
	}
	if asked.topic == "" {
		return errNoTopic
	}
	page, err := h.newSearchPage(r, "Archive", asked)
	if err != nil {
		return err
	}
	if err := page.search(r.Context(), h.client, []criteria{asked.criteria}, places["archived"].states); err != nil {
		return err
	}
	page.Tab, page.When = "overview", "Delivered"
	return render(w, http.StatusOK, "archive", page)
}
