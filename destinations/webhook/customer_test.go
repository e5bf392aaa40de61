package webhook_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/webhook"
	"github.com/pgoutbox/pgoutbox/internal/verdict"
)

var onLoopback = webhook.WithAllowedNetworks(netip.MustParsePrefix("127.0.0.1/32"))

// directory has the endpoint for each value of the header "to".
type directory map[string]webhook.Endpoint

func (d directory) lookup(_ context.Context, msg *pgoutbox.Message) (webhook.Endpoint, error) {
	return d[msg.Headers["to"]], nil
}

func (d directory) flusher(t *testing.T, opts ...webhook.Option) *webhook.Flusher {
	t.Helper()
	f, err := webhook.NewPerCustomer(d.lookup, opts...)
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func TestLoopbackIsRefusedUnlessAllowed(t *testing.T) {
	var connections atomic.Int32
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			connections.Add(1)
		}
	}
	server.Start()
	defer server.Close()
	customers := directory{"ann": {URL: server.URL + secretPath}}

	err := post(t, customers.flusher(t), addressed(1, "ann"))[0]
	if err == nil || verdict.Of(err) != (verdict.Verdict{}) || !strings.Contains(err.Error(), "not public") {
		t.Errorf("error = %v, want a failed attempt for an address that is not public", err)
	}
	if err := post(t, customers.flusher(t, onLoopback), addressed(1, "ann"))[0]; err != nil {
		t.Error(err)
	}
	if n := connections.Load(); n != 1 {
		t.Errorf("%d connections, want only that of the flusher that is allowed", n)
	}
}

func TestACustomersRedirectIsNotFollowed(t *testing.T) {
	elsewhere := listen(t, func(http.ResponseWriter, *http.Request) { t.Error("the redirect was followed") })
	customers := directory{"ann": {URL: listen(t, http.RedirectHandler(elsewhere, http.StatusTemporaryRedirect).ServeHTTP)}}
	if err := post(t, customers.flusher(t, onLoopback), addressed(1, "ann"))[0]; err == nil || !strings.Contains(err.Error(), "307") {
		t.Errorf("error = %v", err)
	}
}

func TestTLSRoots(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()
	customers := directory{"ann": {URL: server.URL + secretPath}}
	if err := post(t, customers.flusher(t, onLoopback), addressed(1, "ann"))[0]; !verdict.Of(err).Snoozed {
		t.Errorf("with an unknown certificate: error %v, want a snooze", err)
	}

	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	trusting := webhook.WithTLSConfig(&tls.Config{RootCAs: roots})
	if err := post(t, customers.flusher(t, onLoopback, trusting), addressed(1, "ann"))[0]; err != nil {
		t.Error(err)
	}
	if err := post(t, customers.flusher(t, trusting), addressed(1, "ann"))[0]; err == nil || !strings.Contains(err.Error(), "not public") {
		t.Errorf("with loopback not allowed: error %v", err)
	}
}

func TestACustomersHeadersAreItsOwn(t *testing.T) {
	received := make(chan http.Header, 1)
	server := listen(t, func(_ http.ResponseWriter, r *http.Request) { received <- r.Header })
	f := directory{
		"ann": {URL: server, Headers: map[string]string{"authorization": "ann's", "X-Team": "ann's"}},
		"bob": {URL: server},
	}.flusher(t, onLoopback, webhook.WithHeader("Authorization", "common"))

	for _, want := range []struct{ to, authorization, team string }{{"ann", "ann's", "ann's"}, {"bob", "common", "the message's"}} {
		msg := addressed(1, want.to)
		msg.Headers["x-team"] = "the message's"
		if err := post(t, f, msg)[0]; err != nil {
			t.Fatal(err)
		}
		if h := <-received; strings.Join(h["Authorization"], ",") != want.authorization || strings.Join(h["X-Team"], ",") != want.team {
			t.Errorf("got %q, want %+v", h, want)
		}
	}
}

func TestAnEndpointThatCannotBeUsedCostsAnAttempt(t *testing.T) {
	server := listen(t, func(http.ResponseWriter, *http.Request) { t.Error("it was sent") })
	for cause, endpoints := range map[string][]webhook.Endpoint{
		"URL":     {{}, {URL: "s3cret"}, {URL: server + "/s3cret%"}, {URL: strings.Replace(server, "http", "ftp", 1)}},
		"Secrets": {{URL: server, Secrets: []string{"s3cret!"}}, {URL: server, Secrets: []string{""}}},
		"Headers": {{URL: server, Headers: map[string]string{"Host": "s3cret"}}, {URL: server, Headers: map[string]string{"A": "s3cret\r\nB: c"}}},
	} {
		for _, endpoint := range endpoints {
			err := post(t, directory{"ann": endpoint}.flusher(t, onLoopback), addressed(1, "ann"))[0]
			if err == nil || verdict.Of(err) != (verdict.Verdict{}) || !strings.Contains(err.Error(), cause) {
				t.Errorf("%+v: error %v, want a plain one that mentions %s", endpoint, err, cause)
			}
		}
	}
}

func TestAnErrorOfTheLookupKeepsItsMeaning(t *testing.T) {
	cause := errors.New("no such customer")
	for want, marked := range markedErrors(cause) {
		f, err := webhook.NewPerCustomer(func(context.Context, *pgoutbox.Message) (webhook.Endpoint, error) {
			return webhook.Endpoint{}, marked
		})
		if err != nil {
			t.Fatal(err)
		}
		if err := post(t, f, message(1))[0]; !errors.Is(err, cause) || verdict.Of(err) != want {
			t.Errorf("%+v from %v, want %+v", verdict.Of(err), err, want)
		}
	}
}

func TestALookupThatHangsTimesOut(t *testing.T) {
	f, err := webhook.NewPerCustomer(func(ctx context.Context, _ *pgoutbox.Message) (webhook.Endpoint, error) {
		<-ctx.Done()
		return webhook.Endpoint{}, ctx.Err()
	}, webhook.WithTimeout(time.Millisecond))
	if err != nil {
		t.Fatal(err)
	}
	if err := post(t, f, message(1))[0]; !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("error = %v, want a timeout", err)
	}
}

func TestWhichMessagesShareAnEndpoint(t *testing.T) {
	server := listen(t, answerWithPath)
	throttled, secret := server+"/429", []string{strings.Repeat("a", 32)}
	for name, tc := range map[string]struct {
		first, second webhook.Endpoint
		shared        bool
	}{
		"all equal":     {webhook.Endpoint{URL: throttled, Secrets: secret}, webhook.Endpoint{URL: throttled, Secrets: secret}, true},
		"one ID":        {webhook.Endpoint{URL: throttled, ID: "ann"}, webhook.Endpoint{URL: throttled + "?n=2", ID: "ann"}, true},
		"two IDs":       {webhook.Endpoint{URL: throttled, ID: "ann"}, webhook.Endpoint{URL: throttled, ID: "bob"}, false},
		"other URLs":    {webhook.Endpoint{URL: throttled}, webhook.Endpoint{URL: throttled + "?n=2"}, false},
		"other secrets": {webhook.Endpoint{URL: throttled}, webhook.Endpoint{URL: throttled, Secrets: secret}, false},
		"other headers": {webhook.Endpoint{URL: throttled}, webhook.Endpoint{URL: throttled, Headers: map[string]string{"Token": "b"}}, false},
	} {
		f := directory{"first": tc.first, "second": tc.second}.flusher(t, onLoopback, webhook.WithConcurrency(1))
		err := post(t, f, addressed(1, "first"), addressed(2, "second"))[1]
		if !verdict.Of(err).Snoozed || strings.Contains(err.Error(), "not sent") != tc.shared {
			t.Errorf("%s: the second got %v", name, err)
		}
	}
}

func TestACancelledFlushIsNoOutageAndCostsNoAttempt(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	f := directory{"ann": {URL: listen(t, func(http.ResponseWriter, *http.Request) {
		cancel()
		<-t.Context().Done()
	})}}.flusher(t, onLoopback)
	failed, _ := verdict.Failed(f.Flush(flushContext{ctx}, []*pgoutbox.Message{addressed(1, "ann")}))
	if got := verdict.Of(failed[1]); got != (verdict.Verdict{Untried: true}) {
		t.Errorf("%+v from %v, want it untried", got, failed[1])
	}
}

// After a 101, net/http hands the connection over as the body, and no longer watches the request's context.
func TestAnEndpointThatSwitchesProtocolsDoesNotHangItsRequest(t *testing.T) {
	hungUp := make(chan struct{})
	customers := directory{"ann": {URL: listen(t, func(w http.ResponseWriter, _ *http.Request) {
		defer close(hungUp)
		conn, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		defer func() { _ = conn.Close() }()
		_ = conn.SetDeadline(time.Now().Add(20 * time.Second))
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
		if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Error("the flusher kept the connection long past its timeout")
		}
	})}}
	err := post(t, customers.flusher(t, onLoopback, webhook.WithTimeout(5*time.Second)), addressed(1, "ann"))[0]
	if err == nil || verdict.Of(err) != (verdict.Verdict{}) || !strings.Contains(err.Error(), "101") {
		t.Errorf("error = %v, want a failed attempt with the status", err)
	}
	<-hungUp
}

// An HTTP/2 server says how large a request's headers may be, and the client does not send a larger one.
func TestHeadersAboveTheServersLimitFailOnlyTheirMessage(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	server.EnableHTTP2, server.Config.MaxHeaderBytes = true, 8<<10
	server.StartTLS()
	defer server.Close()
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	routed, err := webhook.NewRouted(server.Client(), server.URL, func(*pgoutbox.Message) (string, error) { return "ann", nil })
	if err != nil {
		t.Fatal(err)
	}
	perCustomer := directory{"ann": {URL: server.URL}}.flusher(t, onLoopback, webhook.WithTLSConfig(&tls.Config{RootCAs: roots}))

	for name, f := range map[string]*webhook.Flusher{"NewRouted": routed, "NewPerCustomer": perCustomer} {
		large := addressed(2, "ann")
		large.Headers["note"] = strings.Repeat("n", 10<<10)
		if err := post(t, f, addressed(1, "ann"))[0]; err != nil { // The client learns the limit.
			t.Fatal(err)
		}
		if err := post(t, f, large)[0]; err == nil || verdict.Of(err) != (verdict.Verdict{}) {
			t.Errorf("%s: %+v from %v, want a failed attempt", name, verdict.Of(err), err)
		}
		if err := post(t, f, addressed(3, "ann"))[0]; err != nil {
			t.Errorf("%s: the next message: %v", name, err)
		}
	}
}
