package dashboard

import (
	"errors"
	"net/http"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgoutbox/pgoutbox"
)

// refusal is an error as the reader is told of it.
type refusal struct {
	status int
	reason string
}

func (r *refusal) Error() string { return r.reason }

func badRequest(reason string) error { return &refusal{http.StatusBadRequest, reason} }

var errGone = &refusal{http.StatusNotFound, "The message is no longer here. It may have been delivered, moved or deleted."}

// refusalOf tells a request that is wrong or not allowed from a database that is in trouble.
// Only the second is a 503, since only there may the same request work a moment later.
func refusalOf(err error) *refusal {
	const readOnlyTransaction, insufficientPrivilege = "25006", "42501"
	var code string
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		code = pgErr.Code
	}
	switch refused, ok := errors.AsType[*refusal](err); {
	case ok:
		return refused
	case errors.Is(err, pgoutbox.ErrMessageNotFound):
		return errGone
	case errors.Is(err, pgoutbox.ErrInvalidTopic), errors.Is(err, pgoutbox.ErrInvalidOption), errors.Is(err, pgoutbox.ErrEmptyFilter):
		return &refusal{http.StatusBadRequest, err.Error()}
	case errors.Is(err, pgoutbox.ErrExclusiveLeaseHeld):
		return &refusal{http.StatusConflict, "A live client holds the topic's lease, and would only make it exclusive again. Stop that client first."}
	case code == readOnlyTransaction:
		return &refusal{http.StatusConflict, "The database takes no changes: it is a standby, or is set to be read-only. Use the primary."}
	case code == insufficientPrivilege:
		return &refusal{http.StatusForbidden, "The dashboard's database role may not do that: " + err.Error()}
	default:
		return &refusal{http.StatusServiceUnavailable, err.Error()}
	}
}

type failurePage struct {
	frame
	Reason string
	// Back is the page that the reader came from, and Search looks for a message that has moved on.
	Back, Search string
}

func (h *Handler) fail(w http.ResponseWriter, r *http.Request, err error) {
	refused := refusalOf(err)
	// An action logs its own failure, and returns it as a refusal.
	if _, logged := errors.AsType[*refusal](err); !logged && refused.status >= http.StatusInternalServerError && r.Context().Err() == nil {
		h.log.Error().Err(err).Str("path", r.URL.Path).Msg("dashboard request failed")
	}
	page := failurePage{frame: h.frame(r, http.StatusText(refused.status), "", pgoutbox.TopicStats{}), Reason: refused.reason}
	if back, ok := h.backFrom(r.URL.Query()); ok {
		page.Back = back.with()
	}
	if event := r.URL.Query().Get(string(byEvent)); refused == errGone && event != "" {
		page.Search = link("search", string(byEvent), event)
	}
	if render(w, refused.status, "failure", page) != nil {
		http.Error(w, refused.reason, refused.status)
	}
}
