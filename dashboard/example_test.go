package dashboard_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/dashboard"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// The dashboard is mounted on your own server, under a path of your choice, and asks for a token.
func Example() {
	ctx, stop := context.WithCancel(context.Background())
	pool := examplePool(ctx)
	defer pool.Close()
	defer stop()
	outbox, err := pgoutbox.New(ctx, pool)
	check(err)
	defer func() { check(outbox.Close(ctx)) }()

	const token = "read-this-from-a-secret"
	pages, err := dashboard.New(outbox, dashboard.WithToken(token), dashboard.WithSlog(slog.Default()))
	check(err)
	go pages.Record(ctx) // For the charts. It returns when ctx ends.
	mux := http.NewServeMux()
	mux.Handle("/admin/outbox/", pages)

	// A service would now give mux to its http.Server. A browser asks for the token as a password.
	for _, password := range []string{"a guess", token} {
		request, response := httptest.NewRequest(http.MethodGet, "/admin/outbox/", nil), httptest.NewRecorder()
		request.SetBasicAuth("", password)
		mux.ServeHTTP(response, request)
		fmt.Println(http.StatusText(response.Code))
	}
	// Output:
	// Unauthorized
	// OK
}

// examplePool connects to a throwaway PostgreSQL. Use your own pool.
func examplePool(ctx context.Context) *pgxpool.Pool {
	server, err := pgtest.Shared()
	check(err)
	pool, err := pgxpool.New(ctx, server.URL())
	check(err)
	return pool
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
