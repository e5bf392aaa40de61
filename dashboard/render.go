package dashboard

import (
	"bytes"
	"embed"
	"fmt"
	"html/template"
	"net/http"
	"sync"

	"github.com/pgoutbox/pgoutbox/internal/support/humantext"
)

//go:embed templates
var templateFiles embed.FS

var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		"link": link,
		"id":   digits,
		// Escaping leaves direction overrides and other invisible characters to
		// act on the text around them; these two spell them out.
		"line":     humantext.Line,
		"lines":    humantext.Block,
		"excerpt":  excerpt,
		"preview":  preview,
		"number":   number,
		"count":    count,
		"duration": duration,
		"counted":  counted,
		"exactly":  exactly,
		"setting":  humantext.FormatDuration,
		"size":     size,
	}).ParseFS(templateFiles, "templates/*.html"))
})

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
