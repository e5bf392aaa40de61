package dashboard

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"html/template"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/support/humantext"
)

//go:embed templates
var templateFiles embed.FS

var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		"link": link,
		"id":   func(id int64) string { return strconv.FormatInt(id, 10) },
		// Escaping leaves direction overrides and other invisible characters to
		// act on the text around them; these two spell them out.
		"line":     humantext.Line,
		"lines":    humantext.Block,
		"excerpt":  excerpt,
		"preview":  preview,
		"number":   number,
		"count":    count,
		"duration": duration,
		"relative": relative,
		"stamp":    stamp,
		"size":     size,
	}).ParseFS(templateFiles, "templates/*.html"))
})

// frame is what every page has around its content.
type frame struct {
	Title, Tab   string
	Live         bool
	Name, Notice string
	Editable     bool
}

func (h *Handler) frame(r *http.Request, title, tab string) frame {
	return frame{Title: title, Tab: tab, Name: h.name, Notice: notice(r.URL.Query()), Editable: !h.readOnly}
}

// render buffers the page, so that a failure never shows as half of one.
func render[Page any](w http.ResponseWriter, status int, name string, page Page) error {
	var body bytes.Buffer
	if err := templates().ExecuteTemplate(&body, name+".html", page); err != nil {
		return fmt.Errorf("render the %s page: %w", name, err)
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = body.WriteTo(w) // Fails only when the browser has gone.
	return nil
}

// refusal is an error in the request, as opposed to one in the database.
type refusal struct {
	status int
	reason string
}

func (r *refusal) Error() string { return r.reason }

func badRequest(reason string) error { return &refusal{http.StatusBadRequest, reason} }

var errGone = &refusal{http.StatusNotFound, "The message is no longer here. It may have been delivered, moved or deleted."}

type failurePage struct {
	frame
	Reason string
}

func (h *Handler) fail(w http.ResponseWriter, r *http.Request, err error) {
	refused, ok := errors.AsType[*refusal](err)
	switch {
	case ok:
	case errors.Is(err, pgoutbox.ErrMessageNotFound):
		refused = errGone
	case errors.Is(err, pgoutbox.ErrInvalidTopic), errors.Is(err, pgoutbox.ErrInvalidOption):
		refused = &refusal{http.StatusBadRequest, err.Error()}
	default:
		refused = &refusal{http.StatusServiceUnavailable, err.Error()}
		if r.Context().Err() == nil {
			h.log.Error().Err(err).Str("path", r.URL.Path).Msg("dashboard request failed")
		}
	}
	page := failurePage{frame: h.frame(r, http.StatusText(refused.status), ""), Reason: refused.reason}
	if render(w, refused.status, "failure", page) != nil {
		http.Error(w, refused.reason, refused.status)
	}
}

var (
	//go:embed assets/base.css
	baseCSS []byte
	//go:embed assets/parts.css
	partsCSS []byte
	//go:embed assets/live.js
	liveJS []byte
	//go:embed assets/icon.svg
	iconSVG []byte
)

type asset struct {
	contentType string
	content     []byte
}

var assets = map[string]asset{
	"base.css":  {"text/css; charset=utf-8", baseCSS},
	"parts.css": {"text/css; charset=utf-8", partsCSS},
	"live.js":   {"text/javascript; charset=utf-8", liveJS},
	"icon.svg":  {"image/svg+xml", iconSVG},
}

func (a asset) serve(w http.ResponseWriter, r *http.Request) error {
	w.Header().Set("Content-Type", a.contentType)
	w.Header().Set("Cache-Control", "private, no-cache")
	w.Header().Set("ETag", fmt.Sprintf(`"%.8x"`, sha256.Sum256(a.content)))
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(a.content))
	return nil
}
