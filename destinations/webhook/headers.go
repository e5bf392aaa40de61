package webhook

import (
	"cmp"
	"fmt"
	"mime"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/internal/header"
)

var (
	// protocolHeaders belong to HTTP or to the flusher.
	protocolHeaders = []string{
		"host", "content-", "transfer-encoding", "connection", "keep-alive", "te", "trailer", "upgrade",
		"http2-settings", "expect", "accept-encoding", "webhook-", "ce-",
	}
	// trustedHeaders say who sends a request and how to route it. The flusher's
	// owner may set them; a message may not.
	trustedHeaders = []string{
		"authorization", "cookie", "user-agent", "proxy", "proxy-", "via", "forwarded", "x-forwarded-", "x-real-ip",
		"x-http-method", "x-http-method-override", "x-method-override", "x-original-url", "x-rewrite-url", "svix-",
	}
)

// credentials are what the sender puts on a request, and no message can change.
type credentials struct {
	keys  [][]byte // to sign with
	fixed http.Header
	// rules escape a message's header that has a reserved name, or the name of a fixed one.
	rules header.Rules
}

func (c *credentials) clone() credentials {
	own := credentials{keys: slices.Clone(c.keys), fixed: c.fixed.Clone(), rules: c.rules}
	own.rules.Reserved = slices.Clip(c.rules.Reserved) // Adding to it then makes a copy.
	return own
}

func (c *credentials) addSecret(secret string) error {
	key, err := parseSecret(secret)
	if err != nil {
		return err
	}
	c.keys = append(c.keys, key)
	return nil
}

func (c *credentials) setHeader(name, value string) error {
	// The value is often a secret, so no error quotes it.
	if !header.IsText(name, value) {
		return fmt.Errorf("%q needs a plain name, and a value of printable ASCII with no space at either end", name)
	}
	if (header.Rules{Reserved: protocolHeaders}).Reserves(name) {
		return fmt.Errorf("%q is set by the flusher or by HTTP", name)
	}
	c.fixed.Set(name, value)
	c.rules.Reserved = append(c.rules.Reserved, header.Fold(name))
	return nil
}

// headers returns those of the request for msg. After an error, it can never be sent.
func (f *Flusher) headers(c credentials, msg *pgoutbox.Message, now time.Time) (http.Header, error) {
	h := c.fixed.Clone()
	if contentType := ownHeader(msg, f.contentTypeHeader); contentType != "" {
		if !isMediaType(contentType) {
			return nil, fmt.Errorf("the header %q holds %.64q, which is not a media type", f.contentTypeHeader, contentType)
		}
		h.Set("Content-Type", contentType)
	}
	for name, value := range c.rules.Encode(msg.Headers) {
		h.Add(name, value)
	}
	h.Set(header.Topic, c.rules.Escape(msg.Topic))
	if msg.Key != "" {
		h.Set(header.Key, c.rules.Escape(msg.Key))
	}

	id, timestamp := msg.EventID.String(), strconv.FormatInt(now.Unix(), 10)
	h.Set("Webhook-Id", id)
	h.Set("Webhook-Timestamp", timestamp)
	if len(c.keys) > 0 {
		h.Set("Webhook-Signature", sign(c.keys, id, timestamp, msg.Payload))
	}

	if f.eventSource != "" {
		h.Set("Ce-Specversion", "1.0")
		h.Set("Ce-Id", id)
		h.Set("Ce-Source", c.rules.Escape(f.eventSource))
		h.Set("Ce-Type", c.rules.Escape(cmp.Or(ownHeader(msg, f.eventTypeHeader), f.eventType, msg.Topic)))
		h.Set("Ce-Time", msg.InsertedAt.Time.UTC().Format(time.RFC3339Nano))
		if msg.Key != "" {
			h.Set("Ce-Partitionkey", c.rules.Escape(msg.Key))
		}
	}

	// An empty entry is not sent. It lets net/http repeat the request when a
	// kept connection turns out to have been closed.
	if _, set := h["Idempotency-Key"]; !set {
		h["Idempotency-Key"] = nil
	}
	return h, nil
}

// ownHeader returns the header of msg that an option has named, or "" if it has named none.
func ownHeader(msg *pgoutbox.Message, name string) string {
	if name == "" {
		return ""
	}
	return msg.Headers[name]
}

func isMediaType(value string) bool {
	// The parser also takes a single word, as in Content-Disposition.
	mediaType, _, err := mime.ParseMediaType(value)
	return err == nil && strings.Contains(mediaType, "/") && header.IsText("Content-Type", value)
}
