package config

import (
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pgoutbox/pgoutbox/destinations/webhook"
	"github.com/pgoutbox/pgoutbox/internal/support/humantext"
)

// WebhookOptions describes a webhook route's requests.
type WebhookOptions struct {
	// URL has no user name or password: those are among the Options.
	URL     string
	Options []webhook.Option

	signed bool
	// pathConcurrency is 0 if not given.
	pathConcurrency int
	headers         []string
	notes           details
}

// The webhook package's errors start with the name of a Go function, which means nothing in a config.
var optionName = regexp.MustCompile(`^webhook: (invalid option: )?With\w+:? `)

// add checks options the way that the flusher will, which contacts nobody.
func (w *WebhookOptions) add(options ...webhook.Option) error {
	if _, err := webhook.New(nil, w.URL, options...); err != nil {
		return errors.New(optionName.ReplaceAllString(err.Error(), ""))
	}
	w.Options = append(w.Options, options...)
	return nil
}

func (w *WebhookOptions) addSecret(secret string) error {
	w.signed = true
	return w.add(webhook.WithSecret(secret))
}

func (w *WebhookOptions) addHeader(name, content string) error {
	if !headerName.MatchString(name) {
		return fmt.Errorf("%s is not a header name", quoteKey(name))
	}
	if name = http.CanonicalHeaderKey(name); slices.Contains(w.headers, name) {
		return fmt.Errorf("the %s header is given twice", name)
	}
	w.headers = append(w.headers, name)
	return w.add(webhook.WithHeader(name, content))
}

var headerName = regexp.MustCompile(`^[A-Za-z0-9._-]+$`)

// read reads a route's "webhook" key, which also holds some settings of its [Delivery].
func (w *WebhookOptions) read(v value, d *Delivery) {
	known := deliveryFields(d, "webhook.")
	maps.Copy(known, fields{
		"secret": list(text(w.addSecret)),
		"headers": func(v value) {
			keys, values := v.entries()
			for _, key := range keys {
				name := key.node.Value
				text(func(s string) error { return w.addHeader(name, s) })(values[name])
			}
		},
		"content_type": text(func(s string) error {
			w.notes.add(true, "content_type %s", s)
			return w.add(webhook.WithContentType(s))
		}),
		"content_type_header": text(func(s string) error {
			w.notes.add(true, "content_type from the header %q", s)
			return w.add(webhook.WithContentTypeHeader(s))
		}),
		"timeout": text(func(s string) error {
			timeout, err := humantext.ParseDuration(s)
			if err != nil {
				return err
			}
			w.notes.add(true, "timeout %s", humantext.FormatDuration(timeout))
			return w.add(webhook.WithTimeout(timeout))
		}),
		"concurrency": text(func(s string) error {
			n, err := parseCount(s, MaxConcurrency)
			if err != nil {
				return err
			}
			w.notes.add(true, "%d requests at a time", n)
			return w.add(webhook.WithConcurrency(n))
		}),
		"path_concurrency": text(func(s string) error {
			n, err := parseCount(s, MaxConcurrency)
			w.pathConcurrency = n
			w.notes.add(true, "%d requests at a time for each path", n)
			return err
		}),
		"cloud_events": w.readCloudEvents,
	})
	v.read(known)
}

var (
	statusCode = regexp.MustCompile(`^[2-5][0-9][0-9]$`)
	outcomes   = []webhook.Outcome{webhook.Delivered, webhook.Failed, webhook.Permanent, webhook.Unavailable, webhook.Snooze}
)

// setStatus changes the meaning of one status, and keeps those set before it.
func (d *Delivery) setStatus(status, meaning string) error {
	code, err := strconv.Atoi(status)
	if err != nil || !statusCode.MatchString(status) {
		return errors.New("want one status from 200 to 599, such as 429")
	}
	outcome := webhook.Outcome(strings.ToLower(meaning))
	if !slices.Contains(outcomes, outcome) {
		return errors.New("want one of: delivered, failed, permanent, unavailable, snooze")
	}
	statuses := map[int]webhook.Outcome{}
	maps.Copy(statuses, d.statuses)
	statuses[code] = outcome
	d.statuses = statuses
	return nil
}

func (d *Delivery) setStatusFlag(arg string) error {
	if strings.Count(arg, "=") != 1 {
		return errors.New("want STATUS=OUTCOME, such as 429=snooze; repeat the flag for each status")
	}
	status, meaning, _ := strings.Cut(arg, "=")
	return d.setStatus(strings.TrimSpace(status), strings.TrimSpace(meaning))
}

func (d *Delivery) readStatuses(v value) {
	keys, values := v.entries()
	for _, key := range keys {
		status := key.node.Value
		text(func(s string) error { return d.setStatus(status, s) })(values[status])
	}
}

// addSettings turns the webhook settings of a route's [Delivery] into options.
// They were checked as they were read.
func (w *WebhookOptions) addSettings(d Delivery) {
	detachAfter := defaultDetachAfter
	if d.detachAfter != nil {
		detachAfter = *d.detachAfter
	}
	if d.Exclusive {
		detachAfter = 0
	}
	if detachAfter > 0 {
		w.Options = append(w.Options, webhook.WithDetachAfter(detachAfter))
	}
	w.notes.add(d.detachAfter != nil, "detach_after %s", durationOr(detachAfter, "off"))

	var described []string
	for _, status := range slices.Sorted(maps.Keys(d.statuses)) {
		w.Options = append(w.Options, webhook.WithStatus(status, d.statuses[status]))
		described = append(described, fmt.Sprintf("%d=%s", status, d.statuses[status]))
	}
	w.notes.add(described != nil, "statuses %s", strings.Join(described, " "))
}

func (w *WebhookOptions) readCloudEvents(v value) {
	var source, eventType, typeHeader string
	if !v.read(fields{"source": textInto(&source), "type": textInto(&eventType), "type_header": textInto(&typeHeader)}, "source") {
		return
	}
	w.notes.add(true, "CloudEvents from %s", source)
	if inBraces.MatchString(eventType) {
		v.loader.warn(v.place(), `"type" is sent as it is written, braces too; to take it from a header, use "type_header"`)
	}
	options := []webhook.Option{webhook.WithCloudEvents(source, eventType)}
	if typeHeader != "" {
		w.notes.add(true, "type from the header %q", typeHeader)
		options = append(options, webhook.WithCloudEventsTypeHeader(typeHeader))
	}
	if err := w.add(options...); err != nil {
		v.fail(err)
	}
}

// completeWebhook adds what may come from outside the route's "webhook" key.
func (l *loader) completeWebhook(route *Route) {
	d := &route.Destination
	d.Webhook.addSettings(route.Delivery)
	if n := d.Webhook.pathConcurrency; n > 0 && d.Template == nil {
		l.fail(route.place, errors.New(`"path_concurrency" is for a route with a "target"`))
	} else if n > 0 {
		d.Webhook.Options = append(d.Webhook.Options, webhook.WithEndpointConcurrency(n))
	}
	if secret, _ := l.src.LookupEnv(WebhookSecretEnv); secret != "" && !d.Webhook.signed {
		if err := d.Webhook.addSecret(secret); err != nil {
			l.fail(WebhookSecretEnv, err)
		}
	}
	if d.Username+d.Password != "" {
		basic := base64.StdEncoding.EncodeToString([]byte(d.Username + ":" + d.Password))
		if err := d.Webhook.addHeader("Authorization", "Basic "+basic); err != nil {
			l.fail(route.place, fmt.Errorf("%w: a username and password set it too", err))
		}
	}
}
