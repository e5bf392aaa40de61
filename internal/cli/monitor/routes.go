package monitor

import (
	"html/template"
	"io"
	"net/http"
	"strconv"
)

func (m *Monitor) dashboardRoutes() http.Handler {
	mux := m.probeRoutes(m.gate.Allows)
	mux.Handle("GET /metrics", m.gate.Protect(m.metrics))
	mux.Handle("/sources/{number}/", m.gate.Protect(http.HandlerFunc(m.serveSource)))
	mux.Handle("/", m.gate.Protect(http.HandlerFunc(m.serveRoot)))
	return mux
}

// metricsRoutes shows nobody why it is not ready, since a destination's error can quote a payload.
func (m *Monitor) metricsRoutes() http.Handler {
	mux := m.probeRoutes(func(*http.Request) bool { return false })
	mux.Handle("GET /metrics", m.metrics)
	return mux
}

func (m *Monitor) probeRoutes(maySeeReasons func(*http.Request) bool) *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) { m.serveReadiness(w, r, maySeeReasons(r)) })
	return mux
}

func (m *Monitor) serveSource(w http.ResponseWriter, r *http.Request) {
	if number, err := strconv.Atoi(r.PathValue("number")); err == nil {
		for _, s := range m.currentSources() {
			if s.Number == number {
				s.dashboard.ServeHTTP(w, r)
				return
			}
		}
	}
	http.NotFound(w, r)
}

// sourceList borrows the first dashboard's styles.
var sourceList = template.Must(template.New("").Parse(`{{$first := (index . 0).Number}}<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Databases · pgoutbox</title>
<link rel="icon" href="sources/{{$first}}/icon.svg">
<link rel="stylesheet" href="sources/{{$first}}/base.css">
<link rel="stylesheet" href="sources/{{$first}}/parts.css">
<header class="bar"><div><span class="brand"><img src="sources/{{$first}}/icon.svg" alt="">pgoutbox</span></div></header>
<main class="narrow">
<h1>Databases</h1>
<ul class="card list">{{range .}}
<li><a class="name" href="sources/{{.Number}}/">{{.Name}}</a></li>{{end}}
</ul>
</main>
</html>`))

func (m *Monitor) serveRoot(w http.ResponseWriter, r *http.Request) {
	switch sources, onlyOneEver := m.currentSources(), m.namesEverAdded() == 1; {
	case len(sources) == 0:
		http.Error(w, "No database is connected yet.", http.StatusServiceUnavailable)
	case onlyOneEver: // Once there has been another, a page left open here could be the other's.
		sources[0].dashboard.ServeHTTP(w, r)
	case r.URL.Path == "/":
		w.Header().Set("Content-Security-Policy", "default-src 'none'; style-src 'self'; img-src 'self'; frame-ancestors 'none'")
		_ = sourceList.Execute(w, sources) // Fails only when the browser has gone.
	default:
		http.NotFound(w, r)
	}
}
