package conformance_test

import (
	"context"
	"encoding/base64"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/webhook"
	"github.com/pgoutbox/pgoutbox/e2e/internal/brokers"
)

var onLoopback = webhook.WithAllowedNetworks(netip.MustParsePrefix("127.0.0.1/32"))

func webhookFlusher(t *testing.T, addr, name string, opts ...webhook.Option) pgoutbox.Flusher {
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 8}}
	t.Cleanup(client.CloseIdleConnections)
	return must(webhook.New(client, "http://"+addr+"/"+name, opts...))(t)
}

func TestWebhook(t *testing.T) {
	t.Parallel()
	receiver := brokers.StartHTTP(t)
	right := webhook.WithSecret(brokers.WebhookSecret)

	t.Run("the receiver needs one right signature", func(t *testing.T) {
		name := newName()
		receiver.Declare(t, name)
		wrong := webhook.WithSecret("whsec_" + base64.StdEncoding.EncodeToString(randomBytes(32)))
		wantVerdicts(t, flush(t.Context(), webhookFlusher(t, receiver.Addr(), name), messages("a1")), "U")
		wantVerdicts(t, flush(t.Context(), webhookFlusher(t, receiver.Addr(), name, wrong), messages("a2")), "U")
		deliver(t, webhookFlusher(t, receiver.Addr(), name, wrong, right), messages("a3"))
		deliver(t, webhookFlusher(t, receiver.Addr(), name, right, wrong), messages("a4"))
		wantStored(t, receiver.Read(t, name), "a3", "a4")
	})

	t.Run("each customer's request is signed with its own secrets", func(t *testing.T) {
		name := newName()
		receiver.Declare(t, name)
		wrong := "whsec_" + base64.StdEncoding.EncodeToString(randomBytes(32))
		secrets := map[string][]string{"a": {wrong, brokers.WebhookSecret}, "b": {wrong}, "c": nil}
		f := must(webhook.NewPerCustomer(func(_ context.Context, msg *pgoutbox.Message) (webhook.Endpoint, error) {
			return webhook.Endpoint{URL: "http://" + receiver.Addr() + "/" + name, Secrets: secrets[msg.Key]}, nil
		}, onLoopback, right))(t)
		wantVerdicts(t, flush(t.Context(), f, messages("a1", "b2", "c3")), ".S.")
		wantStored(t, receiver.Read(t, name), "a1", "c3")
	})

	destination{
		Broker: receiver,
		connect: func(t *testing.T, addr, name string, timeout time.Duration) pgoutbox.Flusher {
			return webhookFlusher(t, addr, name, right, webhook.WithTimeout(timeout))
		},
	}.conform(t)
}

func TestWebhookTypeOfAFanOutCopy(t *testing.T) {
	t.Parallel()
	const partner = "orders.partner"
	received := make(chan string, 2)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		received <- r.Header.Get("Ce-Type") + " as " + r.Header.Get("Content-Type")
	}))
	defer server.Close()
	o := newOutbox(t, nil, 1)
	o.AddFlusher(topic, o.FanOut(partner))
	o.AddFlusher(partner, must(webhook.New(server.Client(), server.URL, webhook.WithCloudEvents("/shop", "order"),
		webhook.WithCloudEventsTypeHeader("type"), webhook.WithContentTypeHeader("format")))(t))

	check(t, pgx.BeginFunc(t.Context(), o.pool, func(tx pgx.Tx) error {
		return o.AddMessages(t.Context(), tx, topic, []pgoutbox.MessageOpts{
			{Key: "a", Payload: []byte("1,2"), Headers: map[string]string{"type": "order.paid", "format": "text/csv"}},
			{Key: "a", Payload: []byte("{}")},
		})
	}))
	o.drainConcurrently(t, topic, partner)

	for _, want := range []string{"order.paid as text/csv", "order as application/json"} {
		if got := <-received; got != want {
			t.Errorf("received %s, want %s", got, want)
		}
	}
}
