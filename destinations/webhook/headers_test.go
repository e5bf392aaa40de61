package webhook_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/pgoutbox/pgoutbox/destinations/webhook"
	"github.com/pgoutbox/pgoutbox/internal/verdict"
)

func TestTypesFromAMessagesHeaders(t *testing.T) {
	for _, tc := range []struct {
		headers                map[string]string
		fixedType              string
		contentType, eventType string
	}{
		{map[string]string{"content-type": `text/csv; charset="utf-8"`, "type": "order.paid"}, "order", `text/csv; charset="utf-8"`, "order.paid"},
		{map[string]string{"type": "é\r\nCe-Id: 1"}, "", "text/plain", "%C3%A9%0D%0ACe-Id:%201"},
		{map[string]string{"content-type": "", "type": ""}, "order", "text/plain", "order"},
		{map[string]string{"Content-Type": "text/csv", "Type": "other"}, "order", "text/plain", "order"},
		{nil, "", "text/plain", "orders"},
	} {
		received := make(chan http.Header, 1)
		f, _ := serve(t, func(_ http.ResponseWriter, r *http.Request) { received <- r.Header },
			webhook.WithCloudEventsTypeHeader("type"), webhook.WithCloudEvents("/shop", tc.fixedType),
			webhook.WithContentTypeHeader("content-type"), webhook.WithContentType("text/plain"))
		msg := message(1)
		msg.Headers = tc.headers
		if err := post(t, f, msg)[0]; err != nil {
			t.Fatal(err)
		}
		h := <-received
		if contentType, eventType := strings.Join(h["Content-Type"], ","), strings.Join(h["Ce-Type"], ","); contentType != tc.contentType || eventType != tc.eventType {
			t.Errorf("%q gave %q and %q, want %q and %q", tc.headers, contentType, eventType, tc.contentType, tc.eventType)
		}
	}
}

func TestAContentTypeThatIsNoMediaTypeIsNotSent(t *testing.T) {
	f, _ := serve(t, func(_ http.ResponseWriter, r *http.Request) { t.Errorf("a request with %q", r.Header) },
		webhook.WithContentTypeHeader("format"))
	for _, value := range []string{"json", "text/", "a/b/c", "text/plain\r\n", "text/plain;\r\n a=b", `text/plain; a="é"`, strings.Repeat("x", 9999)} {
		msg := message(1)
		msg.Headers = map[string]string{"format": value}
		err := post(t, f, msg)[0]
		if !verdict.Of(err).Permanent || !strings.Contains(err.Error(), `"format"`) || len(err.Error()) > 300 {
			t.Errorf("%.20q: error %v", value, err)
		}
	}
}
