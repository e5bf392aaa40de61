package brokers

import (
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/pgoutbox/pgoutbox/internal/testenv/localproc"
)

// WebhookSecret is the secret that [HTTP] checks signatures with.
const WebhookSecret = "whsec_b25seSBmb3IgdGVzdHMgb24gbG9vcGJhY2shIQ=="

// HTTP receives webhooks. It answers 404 for a path that was not declared, 413 for a body above
// [MaxMessageSize], and 401 unless the Standard Webhooks library accepts the signature.
type HTTP struct {
	port     int
	verifier *standardwebhooks.Webhook
	server   *http.Server

	mu       sync.Mutex
	received map[string][]request
}

type request struct {
	body    []byte
	headers map[string]string
}

// StartHTTP starts a receiver.
func StartHTTP(t testing.TB) *HTTP {
	t.Helper()
	verifier, err := standardwebhooks.NewWebhook(WebhookSecret)
	check(t, err)
	h := &HTTP{port: freePort(t), verifier: verifier, received: map[string][]request{}}
	h.Start(t)
	t.Cleanup(h.Stop)
	return h
}

// Addr returns the receiver's host and port.
func (h *HTTP) Addr() string { return localproc.Addr(h.port) }

// Start starts a stopped receiver.
func (h *HTTP) Start(t testing.TB) {
	t.Helper()
	var listener net.Listener
	whenPortIsFree(t, func() (err error) {
		listener, err = net.Listen("tcp", h.Addr())
		return err
	})
	server := &http.Server{Handler: http.HandlerFunc(h.receive), ReadHeaderTimeout: patience}
	h.server = server
	go func() { _ = server.Serve(listener) }()
}

// Stop closes the receiver and its connections.
func (h *HTTP) Stop() { _ = h.server.Close() }

// Declare makes the path /name accept requests.
func (h *HTTP) Declare(_ testing.TB, name string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.received["/"+name] = nil
}

// Delete makes the path /name refuse requests, and forgets those it accepted.
func (h *HTTP) Delete(_ testing.TB, name string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.received, "/"+name)
}

// Read returns the requests that /name accepted.
func (h *HTTP) Read(t testing.TB, name string) []Record {
	t.Helper()
	h.mu.Lock()
	defer h.mu.Unlock()
	var records []Record
	for _, r := range h.received["/"+name] {
		records = append(records, textRecord(t, r.headers["webhook-id"], r.body, r.headers))
	}
	return records
}

func (h *HTTP) receive(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if len(body) > MaxMessageSize {
		w.WriteHeader(http.StatusRequestEntityTooLarge)
		return
	}
	if err := errors.Join(err, h.verifier.Verify(body, r.Header)); err != nil {
		http.Error(w, err.Error(), http.StatusUnauthorized)
		return
	}
	headers := map[string]string{}
	for name, values := range r.Header {
		headers[strings.ToLower(name)] = strings.Join(values, ",")
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	earlier, declared := h.received[r.URL.Path]
	if !declared {
		http.NotFound(w, r)
		return
	}
	h.received[r.URL.Path] = append(earlier, request{body, headers})
	w.WriteHeader(http.StatusNoContent)
}
