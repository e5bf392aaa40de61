package config

import (
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox/internal/support/humantext"
)

// String describes what is in force, with no secret in it.
func (c *Config) String() string {
	var out strings.Builder
	if changed := c.Process.changedFrom(DefaultProcess); len(changed) > 0 {
		fmt.Fprintf(&out, "relay: %s\n", strings.Join(changed, ", "))
	}
	for _, db := range c.Databases {
		fmt.Fprintf(&out, "database %s: %s, schema %s\n", db.Name, describeServer(db.Pool), db.Schema)
		if db.WakeUps.Off {
			out.WriteString("  no wake-ups\n")
		} else if db.WakeUps.Pool != nil {
			fmt.Fprintf(&out, "  wake-ups from %s\n", describeServer(db.WakeUps.Pool))
		}
	}
	for _, r := range c.Routes {
		kind := "route"
		if r.IsPattern {
			kind = "route of pattern"
		}
		fmt.Fprintf(&out, "%s %q: %s\n", kind, r.Topic, r.Destination)
		for _, details := range [][]string{r.Destination.details(), r.Delivery.claims(), r.Delivery.failures()} {
			if len(details) > 0 {
				fmt.Fprintf(&out, "  %s\n", strings.Join(details, ", "))
			}
		}
		if r.databases != nil {
			fmt.Fprintf(&out, "  only on %s\n", strings.Join(r.databases, ", "))
		}
	}
	return out.String()
}

func describeServer(pool *pgxpool.Config) string {
	conn := pool.ConnConfig
	return fmt.Sprintf("%s, dbname %q, user %q", net.JoinHostPort(conn.Host, strconv.Itoa(int(conn.Port))), conn.Database, conn.User)
}

type details []string

func (d *details) add(when bool, format string, args ...any) {
	if when {
		*d = append(*d, fmt.Sprintf(format, args...))
	}
}

func (d Destination) details() details {
	var out details
	out.add(d.Username+d.Password+d.Token+d.CredentialsFile != "", "with credentials")
	out.add(d.SASL != "", "SASL %s", d.SASL)
	if d.TLS != nil {
		out.add(d.TLS.RootCAs != nil, "own CA")
		out.add(d.TLS.Certificates != nil, "client certificate")
		out.add(d.TLS.InsecureSkipVerify, "server's certificate NOT verified")
	}
	out.add(d.Kind == RabbitMQ, "virtual host %q, exchange %q", d.VirtualHost, d.Exchange)
	out.add(d.Kind == Redis, "database %d", d.RedisDB)
	out.add(d.MaxLen > 0, "maxlen %d", d.MaxLen)
	out.add(d.Kind == Webhook && !d.Webhook.signed, "not signed")
	out.add(d.Webhook.signed, "signed")
	out.add(d.Webhook.headers != nil, "headers %s", strings.Join(d.Webhook.headers, " "))
	return append(out, d.Webhook.notes...)
}

func (d Delivery) claims() details {
	var out details
	out.add(d.Exclusive, "exclusive")
	out.add(true, "concurrency %d, batch_size %d, poll_interval %s, flush_timeout %s", d.Concurrency, d.BatchSize,
		humantext.FormatDuration(d.PollInterval), humantext.FormatDuration(d.FlushTimeout))
	if d.Archive != nil {
		out.add(true, "archive %s", durationOr(*d.Archive, "off"))
	}
	out.add(d.FairKeys, "fair_keys")
	out.add(d.RateLimit > 0, "rate_limit %s a second, rate_burst %d", strconv.FormatFloat(d.RateLimit, 'f', -1, 64), d.RateBurst)
	return out
}

func (d Delivery) failures() details {
	var out details
	out.add(d.Retry.MaxAttempts > 0, "max_attempts %d", d.Retry.MaxAttempts)
	out.add(d.Retry.MaxAttempts < 0, "max_attempts unlimited")
	out.add(true, "base_delay %s, max_delay %s", humantext.FormatDuration(d.Retry.BaseDelay), humantext.FormatDuration(d.Retry.MaxDelay))
	if d.TTL != nil {
		out.add(true, "ttl %s", durationOr(*d.TTL, "never"))
	}
	if d.DeadLetterOnExpiry != nil {
		out.add(true, "dead_letter_on_expiry %t", *d.DeadLetterOnExpiry)
	}
	out.add(d.Retry.OutageGrace != 0, "outage_grace %s", durationOr(d.Retry.OutageGrace, "off"))
	return out
}

func durationOr(d time.Duration, word string) string {
	if d <= 0 {
		return word
	}
	return humantext.FormatDuration(d)
}
