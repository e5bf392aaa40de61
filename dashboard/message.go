package dashboard

import (
	"context"
	"fmt"
	"net/http"

	"github.com/google/uuid"

	"github.com/pgoutbox/pgoutbox"
)

// place is where a message can be kept.
type place struct {
	Label string
	// List is the page that lists the messages there, and page is the one that shows one of them.
	List, page string
	states     []pgoutbox.MessageState
}

// places has them by the name that a search's filter gives them.
var places = map[string]place{
	"pending": {"Pending", "messages", "message", []pgoutbox.MessageState{
		pgoutbox.StateReady, pgoutbox.StateDelayed, pgoutbox.StateRetrying, pgoutbox.StateHeldBack,
	}},
	"dead":     {"Dead letters", "dead", "letter", []pgoutbox.MessageState{pgoutbox.StateDead}},
	"archived": {"Archive", "archive", "archived", []pgoutbox.MessageState{pgoutbox.StateArchived}},
}

func placeOf(m *pgoutbox.FoundMessage) place {
	if p, ok := places[string(m.State)]; ok {
		return p
	}
	return places["pending"]
}

// messageLink returns the address of a message's own page. It has the event id, by which
// an archived message is looked up, and one that has moved on can be searched for.
func messageLink(m *pgoutbox.FoundMessage, pairs ...string) string {
	return link(placeOf(m).page, append(pairs, "topic", m.Topic, "id", idOf(m), "event", m.EventID.String())...)
}

type messagePage struct {
	frame
	Message  *pgoutbox.FoundMessage
	Place    place
	Payload  payloadView
	Download string
}

// peekOne returns the first of the target's ids, if it is still pending.
func peekOne(ctx context.Context, client *pgoutbox.Client, t target) (*pgoutbox.FoundMessage, error) {
	found, err := client.Peek(ctx, pgoutbox.PeekFilter{Topic: t.topic, AfterID: t.ids[0] - 1, Limit: 1})
	if err != nil {
		return nil, err
	}
	if len(found) == 0 || found[0].ID != t.ids[0] {
		return nil, errGone
	}
	return fromPending(found[0]), nil
}

func (h *Handler) servePending(w http.ResponseWriter, r *http.Request) error {
	asked, err := parseTarget(r.URL.Query(), needsTopic|needsIDs)
	if err != nil {
		return err
	}
	found, err := peekOne(r.Context(), h.client, asked)
	if err != nil {
		return err
	}
	return h.showMessage(w, r, found)
}

func (h *Handler) serveLetter(w http.ResponseWriter, r *http.Request) error {
	asked, err := parseTarget(r.URL.Query(), needsIDs)
	if err != nil {
		return err
	}
	found, err := h.client.ListDead(r.Context(), pgoutbox.DeadFilter{IDs: asked.ids[:1]})
	if err != nil {
		return err
	}
	if len(found) == 0 {
		return errGone
	}
	return h.showMessage(w, r, fromDead(found[0]))
}

// serveArchived looks through the event's archived copies, since the archive has no index of ids.
func (h *Handler) serveArchived(w http.ResponseWriter, r *http.Request) error {
	asked, err := parseTarget(r.URL.Query(), needsTopic|needsIDs)
	if err != nil {
		return err
	}
	if asked.event == uuid.Nil {
		return badRequest("The request names no event id.")
	}
	filter := pgoutbox.FindFilter{Topic: asked.topic, EventID: asked.event, States: places["archived"].states, Limit: pageSize}
	for {
		copies, err := h.client.Find(r.Context(), filter)
		for _, m := range copies {
			if filter.After = m.Cursor; m.ID == asked.ids[0] {
				return h.showMessage(w, r, m)
			}
		}
		if err != nil {
			return err
		}
		if len(copies) < filter.Limit {
			return errGone
		}
	}
}

// showMessage serves the page or, when asked, the payload's exact bytes as a file.
func (h *Handler) showMessage(w http.ResponseWriter, r *http.Request, m *pgoutbox.FoundMessage) error {
	if r.URL.Query().Has("download") {
		w.Header().Set("Content-Type", "application/octet-stream")
		w.Header().Set("Content-Disposition", fmt.Sprintf(`attachment; filename="message-%d.bin"`, m.ID))
		_, _ = w.Write(m.Payload) // Fails only when the browser has gone.
		return nil
	}
	server, err := readServer(r.Context(), h.client)
	if err != nil {
		return err
	}
	title, tab := "Message ", "overview"
	if m.State == pgoutbox.StateDead {
		title, tab = "Dead letter ", "dead"
	}
	page := messagePage{h.frame(r, title+idOf(m), tab, server), m, placeOf(m), viewPayload(m.Payload), messageLink(m, "download", "1")}
	return render(w, http.StatusOK, "message", page)
}
