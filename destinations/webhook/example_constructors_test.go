package webhook_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/webhook"
)

// flushOnce stands in for the outbox. The package's example shows a whole program.
func flushOnce(flusher pgoutbox.Flusher, msg *pgoutbox.Message) {
	if err := flusher.Flush(flushContext{context.Background()}, []*pgoutbox.Message{msg}); err != nil {
		fmt.Println(err)
	}
}

// Every message goes to one URL, as a CloudEvent whose type comes from a header.
func ExampleNew() {
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		fmt.Println(r.Method, r.URL, r.Header.Get("Ce-Type"))
	}))
	defer receiver.Close()

	flusher, err := webhook.New(nil, receiver.URL+"/hooks",
		webhook.WithCloudEvents("/shop", "order"), webhook.WithCloudEventsTypeHeader("type"))
	if err != nil {
		log.Fatal(err)
	}

	// A service gives the flusher to its outbox, which then does this for each message.
	flushOnce(flusher, &pgoutbox.Message{Headers: map[string]string{"type": "order.paid"}})
	flushOnce(flusher, &pgoutbox.Message{})
	// Output:
	// POST /hooks order.paid
	// POST /hooks order
}

// Each key has a path of its own. Escaping keeps a key within its one segment.
func ExampleNewRouted() {
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		fmt.Println(r.Method, r.URL)
	}))
	defer receiver.Close()

	flusher, err := webhook.NewRouted(nil, receiver.URL+"/hooks?v=2", func(msg *pgoutbox.Message) (string, error) {
		if msg.Key == "" {
			return "", pgoutbox.Permanent(errors.New("the message has no key"))
		}
		return "accounts/" + url.PathEscape(msg.Key), nil
	})
	if err != nil {
		log.Fatal(err)
	}

	// A service gives the flusher to its outbox, which then does this for each message.
	flushOnce(flusher, &pgoutbox.Message{Key: "acme"})
	flushOnce(flusher, &pgoutbox.Message{Key: "a/b?c"})
	// Output:
	// POST /hooks/accounts/acme?v=2
	// POST /hooks/accounts/a%2Fb%3Fc?v=2
}

// A message's key names its customer, who has registered a URL and a token.
func ExampleNewPerCustomer() {
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		fmt.Println(r.Method, r.URL, r.Header.Get("Authorization"))
	}))
	defer receiver.Close()

	endpoints := map[string]webhook.Endpoint{"acme": {
		URL:     receiver.URL + "/acme",
		Secrets: []string{"whsec_b25seSBmb3IgdGhpcyBleGFtcGxlLCBub3QgeW91cnM="},
		Headers: map[string]string{"Authorization": "Bearer acme-token"},
	}}
	lookup := func(_ context.Context, msg *pgoutbox.Message) (webhook.Endpoint, error) {
		endpoint, ok := endpoints[msg.Key]
		if !ok {
			return endpoint, pgoutbox.Permanent(errors.New("no such customer"))
		}
		return endpoint, nil
	}
	// The receiver above is on loopback, which is refused by default. Leave this out in production.
	flusher, err := webhook.NewPerCustomer(lookup, webhook.WithAllowedNetworks(netip.MustParsePrefix("127.0.0.1/32")))
	if err != nil {
		log.Fatal(err)
	}

	// A service gives the flusher to its outbox, which then does this for each message.
	flushOnce(flusher, &pgoutbox.Message{Key: "acme"})
	// Output:
	// POST /acme Bearer acme-token
}
