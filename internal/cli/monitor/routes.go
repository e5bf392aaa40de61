package monitor

import (
	"html/template"
	"io"
	"net/http"
	"strconv"
)

func (m *Monitor) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	mux.HandleFunc("GET /readyz", m.serveReadiness)
	mux.Handle("GET /metrics", m.gate.Protect(m.metrics))
	mux.Handle("/sources/{index}/", m.gate.Protect(http.HandlerFunc(m.serveSource)))
	mux.Handle("/", m.gate.Protect(http.HandlerFunc(m.serveRoot)))
	return mux
}

func (m *Monitor) serveSource(w http.ResponseWriter, r *http.Request) {
	sources := m.currentSources()
	index, err := strconv.Atoi(r.PathValue("index"))
	if err != nil || index < 0 || index >= len(sources) {
		http.NotFound(w, r)
		return
	}
	sources[index].dashboard.ServeHTTP(w, r)
}

// sourceList borrows the first dashboard's styles.
var sourceList = template.Must(template.New("").Parse(`<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Databases · pgoutbox</title>
<link rel="icon" href="sources/0/icon.svg">
<link rel="stylesheet" href="sources/0/base.css">
<link rel="stylesheet" href="sources/0/parts.css">
<header class="bar"><div><span class="brand"><img src="sources/0/icon.svg" alt="">pgoutbox</span></div></header>
<main class="narrow">
<h1>Databases</h1>
<ul class="card list">{{range $index, $source := .}}
<li><a class="name" href="sources/{{$index}}/">{{$source.Name}}</a></li>{{end}}
</ul>
</main>
</html>`))

func (m *Monitor) serveRoot(w http.ResponseWriter, r *http.Request) {
	switch sources := m.currentSources(); {
	case len(sources) == 0:
		http.Error(w, "No database is connected yet.", http.StatusServiceUnavailable)
	case len(sources) == 1:
		sources[0].dashboard.ServeHTTP(w, r)
	case r.URL.Path == "/":
		w.Header().Set("Content-Security-Policy", "default-src 'none'; style-src 'self'; img-src 'self'; frame-ancestors 'none'")
		_ = sourceList.Execute(w, sources) // Fails only when the browser has gone.
	default:
		http.NotFound(w, r)
	}
}
