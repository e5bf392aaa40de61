package config

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/webhook"
	"github.com/pgoutbox/pgoutbox/internal/support/humantext"
)

// Delivery says how a route's messages are claimed, retried and kept.
type Delivery struct {
	Concurrency  int
	Exclusive    bool
	BatchSize    int
	PollInterval time.Duration
	FlushTimeout time.Duration
	FairKeys     bool
	// RateLimit is in messages a second. It is 0 if not given, and negative if turned off.
	RateLimit float64
	RateBurst int
	Retry     pgoutbox.RetryPolicy
	// retryGiven says that the user set the attempts or a delay.
	retryGiven bool

	// These are for webhook routes, and others ignore them. They are here, and not
	// in [WebhookOptions], so that flags and the file's defaults can set them.
	detachAfter *time.Duration          // nil if not given, and 0 if turned off
	statuses    map[int]webhook.Outcome // shared between routes, so never changed in place

	// These are stored in the database, and nil leaves them as they are.
	TTL                *time.Duration
	Archive            *time.Duration
	DeadLetterOnExpiry *bool
}

var defaultDelivery = Delivery{
	Concurrency:  1,
	PollInterval: 5 * time.Second,
	FlushTimeout: 5 * time.Minute,
	Retry:        pgoutbox.RetryPolicy{MaxAttempts: 10, BaseDelay: time.Second, MaxDelay: 5 * time.Minute},
}

const (
	defaultOutageGrace = 72 * time.Hour
	defaultDetachAfter = time.Second
)

func defaultBatchSize(kind Kind) int {
	if kind == Webhook {
		// A request per message is slow, and a flush should fit in the shutdown timeout.
		return 100
	}
	return 1000
}

// Setting is one field of [Delivery], as the file and the command line spell it.
type Setting struct {
	Flag   string
	Usage  string
	Switch bool // the flag needs no value
	// Repeatable says that the flag may be given several times, each an [Override].
	Repeatable bool

	key string
	set func(d *Delivery, text string) error
	// read takes the place of set in the file, for a key that holds more than one value.
	read func(d *Delivery, v value)
}

// Override is the value that a flag gave to a setting.
type Override struct {
	Setting Setting
	Value   string
}

// MaxConcurrency bounds the flushes of a route, and the requests of a flush.
const MaxConcurrency = 256

// Settings lists them all. A dot in a key nests it in the file.
var Settings = []Setting{
	{
		key: "concurrency", Flag: "concurrency", Usage: "`number` of flushes at a time per route (default 1)",
		set: func(d *Delivery, s string) (err error) {
			d.Concurrency, err = parseCount(s, MaxConcurrency)
			return err
		},
	},
	{
		key: "exclusive", Flag: "exclusive", Switch: true, Usage: "let one relay deliver each topic, in order, while the others stand by",
		set: func(d *Delivery, s string) (err error) { d.Exclusive, err = parseBool(s); return err },
	},
	{
		key: "batch_size", Flag: "batch-size", Usage: "largest `number` of messages in a flush (default 1000; 100 for a webhook)",
		set: func(d *Delivery, s string) (err error) { d.BatchSize, err = parseCount(s, math.MaxInt32); return err },
	},
	{
		key: "poll_interval", Flag: "poll-interval", Usage: "`duration` between polls when no wake-up comes (default 5s)",
		set: func(d *Delivery, s string) (err error) { d.PollInterval, err = humantext.ParseDuration(s); return err },
	},
	{
		key: "flush_timeout", Flag: "flush-timeout", Usage: "longest `duration` of a flush (default 5m)",
		set: func(d *Delivery, s string) (err error) { d.FlushTimeout, err = humantext.ParseDuration(s); return err },
	},
	{
		key: "fair_keys", Flag: "fair-keys", Switch: true, Usage: "share each batch among keys, so that a burst on one does not delay the rest",
		set: func(d *Delivery, s string) (err error) { d.FairKeys, err = parseBool(s); return err },
	},
	{
		key: "rate_limit", Flag: "rate-limit", Usage: "largest `number` of messages a second per route, or \"off\" (default off)",
		set: func(d *Delivery, s string) (err error) { d.RateLimit, err = parseRate(s); return err },
	},
	{
		key: "rate_burst", Flag: "rate-burst", Usage: "largest `number` of messages at once under --rate-limit (default a second's worth)",
		set: func(d *Delivery, s string) (err error) { d.RateBurst, err = parseCount(s, math.MaxInt32); return err },
	},
	{
		key: "retry.max_attempts", Flag: "max-attempts", Usage: "`number` of attempts before a message is dead-lettered, or \"unlimited\" (default 10)",
		set: func(d *Delivery, s string) (err error) {
			d.retryGiven = true
			d.Retry.MaxAttempts, err = parseAttempts(s)
			return err
		},
	},
	{
		key: "retry.base_delay", Flag: "retry-base-delay", Usage: "`duration` before the first retry (default 1s)",
		set: func(d *Delivery, s string) (err error) {
			d.retryGiven = true
			d.Retry.BaseDelay, err = humantext.ParseDuration(s)
			return err
		},
	},
	{
		key: "retry.max_delay", Flag: "retry-max-delay", Usage: "longest `duration` between retries (default 5m)",
		set: func(d *Delivery, s string) (err error) {
			d.retryGiven = true
			d.Retry.MaxDelay, err = humantext.ParseDuration(s)
			return err
		},
	},
	{
		key: "retry.outage_grace", Flag: "retry-outage-grace",
		Usage: "`duration` for which an outage makes one dead letter at most, or \"off\" (default 72h; off if the attempts or a delay are set)",
		set: func(d *Delivery, s string) error {
			grace, err := parseDurationOr(s, "off", -1)
			if err == nil {
				d.Retry.OutageGrace = *grace
			}
			return err
		},
	},
	{
		key: "ttl", Flag: "ttl", Usage: "`duration` after which an undelivered message expires, or \"never\"",
		set: func(d *Delivery, s string) (err error) { d.TTL, err = parseDurationOr(s, "never", -1); return err },
	},
	{
		key: "dead_letter_on_expiry", Flag: "dead-letter-on-expiry", Switch: true, Usage: "keep expired messages as dead letters",
		set: func(d *Delivery, s string) error {
			on, err := parseBool(s)
			d.DeadLetterOnExpiry = &on
			return err
		},
	},
	{
		key: "archive", Flag: "archive", Usage: "`duration` to keep delivered messages for replay, or \"off\"",
		set: func(d *Delivery, s string) (err error) { d.Archive, err = parseDurationOr(s, "off", 0); return err },
	},
	{
		key: "webhook.detach_after", Flag: "webhook-detach-after",
		Usage: "`duration` after which a slow request holds back only its own key, or \"off\" (default 1s)",
		set:   func(d *Delivery, s string) (err error) { d.detachAfter, err = parseDurationOr(s, "off", 0); return err },
	},
	{
		key: "webhook.statuses", Flag: "webhook-status", Repeatable: true,
		Usage: "treat a status as delivered, failed, permanent, unavailable or snooze, given as `STATUS=OUTCOME`; can be repeated",
		set:   (*Delivery).setStatusFlag, read: (*Delivery).readStatuses,
	},
}

// complete fills in the defaults that depend on the destination or on other settings.
func (d *Delivery) complete(kind Kind) {
	d.BatchSize = cmp.Or(d.BatchSize, defaultBatchSize(kind))
	if d.RateLimit > 0 {
		d.RateBurst = cmp.Or(d.RateBurst, int(math.Ceil(d.RateLimit)))
	}
	// As in the library, whoever chose the attempts or a delay gets just what they chose.
	if !d.retryGiven {
		d.Retry.OutageGrace = cmp.Or(d.Retry.OutageGrace, defaultOutageGrace)
	}
}

func (d Delivery) check() error {
	if d.Retry.BaseDelay > d.Retry.MaxDelay {
		return fmt.Errorf("the retry's base delay (%s) is longer than its max delay (%s)",
			humantext.FormatDuration(d.Retry.BaseDelay), humantext.FormatDuration(d.Retry.MaxDelay))
	}
	if d.RateBurst > 0 && d.RateLimit == 0 {
		return errors.New(`a rate burst needs a rate limit: set "rate_limit" or --rate-limit`)
	}
	return nil
}

func parseCount(text string, limit int) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 || n > limit {
		return 0, fmt.Errorf("want a whole number from 1 to %d, in plain digits", limit)
	}
	return n, nil
}

func parseAttempts(text string) (int, error) {
	if strings.EqualFold(text, "unlimited") {
		return -1, nil
	}
	n, err := parseCount(text, math.MaxInt32)
	if err != nil {
		return 0, fmt.Errorf(`%w, or "unlimited"`, err)
	}
	return n, nil
}

// decimal leaves out what ParseFloat would also take, such as NaN and 0x10.
var decimal = regexp.MustCompile(`^[0-9]{1,9}(\.[0-9]{1,9})?$`)

func parseRate(text string) (float64, error) {
	if strings.EqualFold(text, "off") {
		return -1, nil
	}
	rate, err := strconv.ParseFloat(text, 64)
	if err != nil || rate == 0 || !decimal.MatchString(text) {
		return 0, errors.New(`want a number of messages a second above 0, such as 100 or 0.5, or "off"`)
	}
	return rate, nil
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, errors.New("want true or false")
}

func parseDurationOr(text, word string, meaning time.Duration) (*time.Duration, error) {
	if strings.EqualFold(text, word) {
		return &meaning, nil
	}
	d, err := humantext.ParseDuration(text)
	if err != nil {
		return nil, fmt.Errorf("%w, or %q", err, word)
	}
	return &d, nil
}
