// Package dashboard is a set of web pages for an outbox. They show what is waiting, what
// is stuck and why, and where an event is. They also have the actions that get a topic
// moving again, such as retrying a key or sending dead letters again. A topic's state
// there is the one that [pgoutbox.Client.Stats] reports.
//
// Mount a [Handler] on your own server:
//
//	pages, err := dashboard.New(outbox, dashboard.WithToken(token))
//	if err != nil {
//		return err
//	}
//	mux.Handle("/admin/outbox/", pages)
//
// It works under any path that ends in a slash, with or without [http.StripPrefix], and
// serves its own scripts and styles. Run [Handler.Record] beside it, so that the charts
// have a history. The command "pgoutbox serve" serves the same pages with no Go to
// write.
//
// # Access
//
// The pages show payloads and can delete messages, so by default they answer only
// requests from this machine. [WithToken] admits anyone who has a token, and
// [WithAuthorizer] leaves the decision to your own login. [WithReadOnly] turns the
// actions off.
package dashboard

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"

	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/support/access"
	"github.com/pgoutbox/pgoutbox/internal/support/toslog"
)

// Option configures [New].
type Option func(*Handler) error

// WithToken admits requests from any address if they carry the token, as a
// bearer token or as the password of basic authentication. It needs at least 16
// bytes of printable ASCII. Serve over TLS wherever the network is not trusted.
func WithToken(token string) Option {
	return func(h *Handler) error {
		if err := access.CheckToken(token); err != nil {
			return fmt.Errorf("WithToken: %w", err)
		}
		h.gate.Token = token
		return nil
	}
}

// WithAuthorizer leaves it to the application who may use the dashboard: a
// request passes if allow returns true. It replaces the check for local requests,
// and cannot be combined with [WithToken]. Cross-site changes are still refused.
func WithAuthorizer(allow func(*http.Request) bool) Option {
	return func(h *Handler) error {
		if allow == nil {
			return errors.New("WithAuthorizer: the function is nil")
		}
		h.authorizer = allow
		return nil
	}
}

// WithReadOnly hides every action, and refuses them. By default anyone who may see the
// dashboard may also change things. The pages still show payloads.
func WithReadOnly() Option {
	return func(h *Handler) error { h.readOnly = true; return nil }
}

// WithName shows a name on every page, such as "production". By default there is none.
// Set it if people use the dashboards of several outboxes.
func WithName(name string) Option {
	return func(h *Handler) error { h.name = name; return nil }
}

// WithLogger logs each change that is made through the dashboard, with its count
// even if it failed part of the way, and each other failure. The default is silent.
func WithLogger(logger zerolog.Logger) Option {
	return func(h *Handler) error { h.log = logger; return nil }
}

// WithSlog is [WithLogger] for a log/slog logger.
func WithSlog(logger *slog.Logger) Option {
	return func(h *Handler) error {
		h.log = toslog.Logger(logger)
		if logger == nil {
			return errors.New("WithSlog: the logger is nil")
		}
		return nil
	}
}

// Handler serves the dashboard of one client.
type Handler struct {
	client     *pgoutbox.Client
	name       string
	readOnly   bool
	log        zerolog.Logger
	gate       access.Gate
	authorizer func(*http.Request) bool
	sampler    *sampler
	runs       runs
	guarded    http.Handler
}

// New returns the dashboard of client. It starts nothing; see [Handler.Record].
func New(client *pgoutbox.Client, opts ...Option) (*Handler, error) {
	if client == nil {
		return nil, errors.New("dashboard: New needs a client")
	}
	h := &Handler{client: client, log: zerolog.Nop(), sampler: newSampler(client)}
	for _, opt := range opts {
		if err := opt(h); err != nil {
			return nil, fmt.Errorf("%w: %w", pgoutbox.ErrInvalidOption, err)
		}
	}
	if h.authorizer != nil && h.gate.Token != "" {
		return nil, fmt.Errorf("%w: WithToken and WithAuthorizer cannot be combined", pgoutbox.ErrInvalidOption)
	}
	h.guarded = http.NewCrossOriginProtection().Handler(http.HandlerFunc(h.route))
	if h.authorizer == nil {
		h.guarded = h.gate.Protect(h.guarded)
	}
	return h, nil
}

// Record reads the statistics every 10 seconds until ctx ends, so that the
// charts show the last half hour as soon as a page is opened. Without it they
// show only the time during which someone had a page open.
func (h *Handler) Record(ctx context.Context) { h.sampler.record(ctx, h.log) }

const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// ServeHTTP serves the pages, their assets and their actions.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Security-Policy", contentSecurityPolicy)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Referrer-Policy", "same-origin")
	w.Header().Set("Cache-Control", "no-store")
	if h.authorizer != nil && !h.authorizer(r) {
		http.Error(w, "You may not use this dashboard.", http.StatusForbidden)
		return
	}
	h.guarded.ServeHTTP(w, r)
}

// route looks only at the path's last segment. All pages are siblings that link
// to each other relatively, so no prefix needs to be known; and topics travel in
// the query, where nothing cleans up a "/" or a "..".
func (h *Handler) route(w http.ResponseWriter, r *http.Request) {
	if asked, _, _ := strings.Cut(r.RequestURI, "?"); r.URL.Path == "" && !strings.HasSuffix(asked, "/") {
		redirect(w, "./"+lastSegment(asked)+"/")
		return
	}
	name := lastSegment(r.URL.Path)
	serve, method := h.endpointAt(name)
	switch {
	case serve == nil:
		h.fail(w, r, &refusal{http.StatusNotFound, "There is no such page."})
	case r.Method != method && (r.Method != http.MethodHead || method != http.MethodGet):
		w.Header().Set("Allow", method)
		h.fail(w, r, &refusal{http.StatusMethodNotAllowed, "This address takes only " + method + " requests."})
	default:
		if err := serve(w, r); err != nil {
			h.fail(w, r, err)
		}
	}
}

type endpoint func(http.ResponseWriter, *http.Request) error

func (h *Handler) endpointAt(name string) (serve endpoint, method string) {
	if serve = h.pageAt(name); serve != nil {
		return serve, http.MethodGet
	}
	if file, ok := assets[name]; ok {
		return file.serve, http.MethodGet
	}
	if _, ok := actions[name]; ok {
		return func(w http.ResponseWriter, r *http.Request) error { return h.serveAction(w, r, name) }, http.MethodPost
	}
	return nil, ""
}

// pageAt returns nil if no page has that name.
func (h *Handler) pageAt(name string) endpoint {
	switch name {
	case "":
		return h.serveOverview
	case "topic":
		return h.serveTopic
	case "stuck":
		return h.serveStuckKeys
	case "messages":
		return h.servePendingList
	case "dead":
		return h.serveDeadList
	case "archive":
		return h.serveArchiveList
	case "search":
		return h.serveSearch
	case "message":
		return h.servePending
	case "letter":
		return h.serveLetter
	case "archived":
		return h.serveArchived
	default:
		return nil
	}
}
