package dashboard

import (
	"net/http"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/triage"
)

const keysPerPage = 50

// keysPage has a table of a topic's stuck and snoozed keys.
type keysPage struct {
	frame
	Stats pgoutbox.TopicStats
	Keys  []pgoutbox.StuckKey
	Pager pager
}

type topicPage struct {
	keysPage
	// Findings has the worst first, and is never empty.
	Findings []finding
	// Unknown says that nothing is known of the topic, as when its name is mistyped.
	Unknown bool
	Charts  []chart
}

// MoreKeys reports whether there may be keys that the statistics had no room to list.
func (p topicPage) MoreKeys() bool {
	return p.Stats.Stuck.Capped || p.Stats.Stuck.N+p.Stats.Snoozed.N > int64(len(p.Keys))
}

func (h *Handler) serveTopic(w http.ResponseWriter, r *http.Request) error {
	asked, err := parseTarget(r.URL.Query(), needsTopic)
	if err != nil {
		return err
	}
	all, err := h.sampler.read(r.Context())
	if err != nil {
		return err
	}
	stats, err := readTopic(r.Context(), h.client, asked.topic)
	if err != nil {
		return err
	}
	page := topicPage{
		keysPage: keysPage{frame: h.frame(r, stats.Topic, "overview", stats), Stats: stats, Keys: stats.StuckKeys},
		Unknown:  triage.IsUnknown(stats, all.topics), Charts: charts(all.history, oneTopic(stats.Topic)),
	}
	page.Live = true
	for _, found := range stats.Findings {
		page.Findings = append(page.Findings, page.finding(stats.Topic, found))
	}
	return render(w, http.StatusOK, "topic", page)
}

func (h *Handler) serveStuckKeys(w http.ResponseWriter, r *http.Request) error {
	asked, err := parseTarget(r.URL.Query(), needsTopic)
	if err != nil {
		return err
	}
	stats, err := readTopic(r.Context(), h.client, asked.topic)
	if err != nil {
		return err
	}
	keys, err := h.client.ListStuckKeys(r.Context(), pgoutbox.StuckFilter{Topic: asked.topic, AfterID: asked.after, Limit: keysPerPage + 1})
	if err != nil {
		return err
	}
	page := keysPage{frame: h.frame(r, "Stuck keys", "overview", stats), Stats: stats}
	page.Live = true
	page.Keys, page.Pager = firstPage(page.frame, keys, keysPerPage, "after", func(k pgoutbox.StuckKey) string { return digits(k.MessageID) })
	return render(w, http.StatusOK, "stuck", page)
}
