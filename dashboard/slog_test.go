package dashboard_test

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/pgoutbox/pgoutbox/dashboard"
	"github.com/pgoutbox/pgoutbox/internal/testenv/scene"
)

func TestChangesAreLoggedToSlog(t *testing.T) {
	t.Parallel()
	outbox := scene.New(t)
	var log strings.Builder
	anyone := dashboard.WithAuthorizer(func(*http.Request) bool { return true })
	handler, err := dashboard.New(outbox.Client, anyone, dashboard.WithSlog(slog.New(slog.NewTextHandler(&log, nil))))
	outbox.Must(err)
	handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/pause?topic=orders", nil))
	if got := log.String(); !strings.Contains(got, "pause") || !strings.Contains(got, "topic=orders") {
		t.Errorf("logged %q", got)
	}
	if _, err := dashboard.New(outbox.Client, dashboard.WithSlog(nil)); err == nil {
		t.Error("a nil logger was accepted")
	}
}
