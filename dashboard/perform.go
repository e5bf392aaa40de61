package dashboard

import (
	"context"
	"crypto/rand"
	"net/http"
	"slices"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/triage"
)

const (
	maxFormBytes = 64 << 10
	// actionTimeout ends an action on a database that has stopped answering. Nothing else does.
	actionTimeout = time.Hour
)

func (h *Handler) serveAction(w http.ResponseWriter, r *http.Request, name string) error {
	if h.readOnly {
		return &refusal{http.StatusForbidden, "This dashboard is read-only."}
	}
	r.Body = http.MaxBytesReader(w, r.Body, maxFormBytes)
	if err := r.ParseForm(); err != nil {
		return badRequest("The form could not be read: " + err.Error())
	}
	act := actions[name]
	asked, err := parseTarget(r.Form, act.needs)
	if err != nil {
		return err
	}
	from, after := h.wayBack(r, act, asked)
	if act.ask != nil && r.Form.Get("confirmed") != "yes" {
		return h.askFirst(w, r, name, asked, from)
	}

	request := name + "?" + r.Form.Encode()
	result := h.runs.once(request, asked.topic, r.Form.Has("once"), func() outcome { return h.perform(r, name, asked) })
	if result.err != nil {
		return result.refusal()
	}
	redirect(w, after.with(result.pairs()...))
	return nil
}

// wayBack returns the page that an action was started from, and the page to show after it.
func (h *Handler) wayBack(r *http.Request, act action, asked target) (from, after address) {
	usual := address{page: act.back}.changed("topic", asked.topic)
	switch act.back {
	case "topic":
	case "messages":
		usual = usual.changed("key", asked.key)
	default:
		usual = usual.changed(asked.pairs()...)
	}
	from, ok := h.backFrom(r.Form)
	switch {
	case !ok:
		return usual, usual
	case !act.removes || from.page != places["pending"].page && from.page != places["dead"].page:
		return from, from
	}
	// It was started on the page of the message that it removes. That page knows the list that led to it.
	if list, ok := h.backFrom(from.query); ok {
		return from, list
	}
	return from, usual
}

type confirmPage struct {
	frame
	question
	Topic, Confirm, Cancel string
	Terms                  []term
	IDs                    []int64
}

func (h *Handler) askFirst(w http.ResponseWriter, r *http.Request, name string, asked target, from address) error {
	q, err := actions[name].ask(r.Context(), h.client, &asked)
	if err != nil {
		return err
	}
	// In the address, not in fields: a browser rewrites the line breaks in those.
	confirm := address{name, r.Form}.changed("confirmed", "yes", "once", rand.Text())
	if !asked.until.IsZero() {
		confirm = confirm.changed("until", asked.until.UTC().Format(time.RFC3339Nano))
	}
	return render(w, http.StatusOK, "confirm", confirmPage{
		frame: h.frame(r, q.Ask, "", pgoutbox.TopicStats{}), question: q,
		Topic: asked.topic, Terms: asked.terms(), IDs: asked.ids, Confirm: confirm.with(), Cancel: from.with(),
	})
}

// perform runs an action and logs it. Large actions commit in steps, so it goes on when
// the browser has gone: stopping would leave it half done, with nobody there to be told.
func (h *Handler) perform(r *http.Request, name string, asked target) outcome {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), actionTimeout)
	defer cancel()
	result := outcome{action: name, note: h.noteBefore(ctx, name, asked)}
	if name == "retry" {
		result.key = asked.key
	}
	result.n, result.err = actions[name].run(ctx, h.client, asked)
	h.sampler.changes.Add(1)
	h.logAction(r, asked, result)
	if result.note == "" && result.err == nil && actions[name].sends {
		result.note = h.noteHindrance(ctx, asked.topic)
	}
	return result
}

func (h *Handler) logAction(r *http.Request, asked target, result outcome) {
	line, message := h.log.Info(), "changed through the dashboard"
	if result.err != nil {
		line, message = h.log.Error().Err(result.err), "a change through the dashboard failed"
	}
	for _, t := range asked.terms() {
		// A key or a header can name a customer, who must not live on in the log after being erased.
		if result.action == "erase" && t.Kind != byEvent {
			t.Text = "(erased)"
		}
		line = line.Str("by_"+string(t.Kind), t.Text)
	}
	line.Str("action", result.action).Str("topic", asked.topic).Ints64("ids", asked.ids).Int64("messages", result.n).
		Str("from", r.RemoteAddr).Msg(message)
}

// noteBefore finds what only the time before a pause or a resume can tell. A note
// is a courtesy, so here and in noteHindrance a failure to read just leaves it out.
func (h *Handler) noteBefore(ctx context.Context, name string, asked target) note {
	if !slices.Contains([]string{"pause", "resume"}, name) {
		return ""
	}
	stats, err := readTopic(ctx, h.client, asked.topic)
	switch {
	case err != nil:
		return ""
	case name == "resume" && !stats.Paused:
		return noteWasRunning
	case stats.Paused && name == "pause":
		return noteWasPaused
	case !triage.IsUnknown(stats, nil): // Then a pause, which may be urgent, need not wait for the list of all topics.
		return ""
	}
	if all, err := h.sampler.read(ctx); err == nil && triage.IsUnknown(stats, all.topics) {
		return noteUnknown
	}
	return ""
}

// noteHindrance finds what keeps the topic's messages from being delivered, however due they are.
func (h *Handler) noteHindrance(ctx context.Context, topic string) note {
	if topic == "" {
		return ""
	}
	stats, err := readTopic(ctx, h.client, topic)
	if err != nil {
		return ""
	}
	found, _ := findingIn(stats, pgoutbox.TopicPaused, pgoutbox.TopicNoConsumer, pgoutbox.TopicNoHolder)
	return note(found.State)
}
